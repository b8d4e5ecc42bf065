"""A warning for gold answers that no answer can match."""

from collections.abc import Sequence

_FEWEST_GRADED = 20
_MOST_RIGHT = 0.03
_SHOWN = 3
_WIDTH = 70


def misgrading_note(
    questions: Sequence[str], answers: Sequence[str], golds: Sequence[Sequence[str]], grades: Sequence[bool | None]
) -> str | None:
    """A few answers beside their gold answers, where at most 3% of 20 or more graded answers are right."""
    graded = [row for row, grade in enumerate(grades) if grade in (True, False)]
    wrong = [row for row in graded if not grades[row]]
    right = len(graded) - len(wrong)
    if len(graded) < _FEWEST_GRADED or right > _MOST_RIGHT * len(graded):
        return None
    lines = [
        f"{right} of {len(graded):,} answers are graded right. If these look right to you, check the gold answers. "
        "If they are cut short or are no answers, check the prompt and the answer's length."
    ]
    for row in wrong[:: len(wrong) // _SHOWN][:_SHOWN]:
        gold = ", ".join(map(_quoted, golds[row][:_SHOWN]))
        lines += [
            f"  Question: {_quoted(questions[row])}",
            f"    answer: {_quoted(answers[row])}",
            f"    gold:   {gold}",
        ]
    return "\n".join(lines)


def _quoted(text: str) -> str:
    """Both ends of a long text, with line breaks and terminal escapes spelled out."""
    half = _WIDTH // 2
    return repr(str(text) if len(text) <= _WIDTH else f"{text[:half]}…{text[-half:]}")
