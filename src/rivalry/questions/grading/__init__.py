"""Whether an answer is right: on whole words, and by the paper's substring rule."""

from collections.abc import Callable, Sequence

from rivalry.questions.grading.note import misgrading_note as misgrading_note
from rivalry.questions.keys import normalise

Grader = Callable[[str, str, Sequence[str]], bool | None]
"""Takes the question, the model's answer and the gold answers. None means that it can't be graded."""

_SHORT_ALIAS = 2


def grade(question: str, answer: str, gold: Sequence[str]) -> bool | None:
    """True where the answer holds a gold answer as whole words.

    An alias of one or two letters, or one that the question itself holds, turns up by accident.
    It counts only as the entire answer.
    """
    if not gold:
        return None
    said, asked = f" {normalise(answer)} ", f" {normalise(question)} "
    for alias in filter(None, map(normalise, gold)):
        accidental = (len(alias) <= _SHORT_ALIAS and alias.isalpha()) or f" {alias} " in asked
        if (said == f" {alias} ") if accidental else (f" {alias} " in said):
            return True
    return False


def same_answer(first: str, second: str, question: str = "") -> bool:
    """Whether two answers to one question say the same."""
    return normalise(first) == normalise(second)


def answer_classes(answers: Sequence[str], question: str = "") -> list[str]:
    """For each answer, a label that it shares with those that say the same."""
    return list(map(normalise, answers))


def grader_name(grader: Grader | None) -> str | None:
    return getattr(grader, "__qualname__", type(grader).__qualname__) if grader else None


def grade_by_substring(continuation: str, gold: Sequence[str]) -> bool | None:
    """The paper's rule: a gold answer anywhere in the generated text."""
    return any(answer.lower() in continuation.lower() for answer in gold) if gold else None
