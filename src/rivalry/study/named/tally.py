"""Counting each question's answers, under names that are the same across questions."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from rivalry.questions.grading import answer_classes, core_text, grade, says_something
from rivalry.questions.table import Question

Rivals = Sequence[Sequence[str]]
"""A question's given rivals, each with all its names. It has none where a cell is blank."""
_MOST_MERGED = 500
"""Names are compared in pairs, so only the commonest answers are merged across questions."""


def rivals_of(question: Question, columns: Sequence[str] | None) -> Rivals:
    """A cell that lists several names has them on several lines."""
    rivals = [question.columns[name].splitlines() for name in columns or ()]
    return rivals if all(rivals) else []


def classify(question: str, texts: Sequence[str], rivals: Rivals) -> tuple[list[str], list[str]]:
    """A label for each text, which those that say the same share, and each rival's label.

    A text that is right by one rival alone counts as that rival. Two rivals that say the same get no labels.
    """
    labels = answer_classes([*(names[0] for names in rivals), *texts], question)
    sides, labels = labels[: len(rivals)], labels[len(rivals) :]
    if len(set(sides)) < 2:
        return labels, []
    found = dict(zip(texts, labels, strict=True))
    for text, label in found.items():
        passed = [side for side, names in zip(sides, rivals, strict=True) if grade(question, text, names)]
        found[text] = passed[0] if len(passed) == 1 and label not in sides else label
    return [found[text] for text in texts], sides


def in_place_of(said: str, question: str, other: str) -> str:
    """How a model that `said` one answer would write another: "It is Peru" and "chile" give "It is Chile"."""
    core = core_text(said, question)
    other = other.title() if other.islower() and core[:1].isupper() else other
    return said.replace(core, other, 1) if core else other


def tally(
    questions: Sequence[str],
    greedy: Sequence[str],
    samples: Sequence[Sequence[str]],
    rivals: Sequence[Rivals],
    choosing: np.ndarray,
) -> pd.DataFrame:
    """A row for each answer to each question: row, answer, text, samples, won, side.

    `answer` is its shared name, and `text` the line as the model writes it. `side` is its place in `rivals`, or -1.
    """
    records = []
    for row, (question, won, sampled, given) in enumerate(zip(questions, greedy, samples, rivals, strict=True)):
        labels, sides = classify(question, [won, *sampled], given)
        counts, lines = Counter(labels[1:]), dict(zip(labels[::-1], [won, *sampled][::-1], strict=True))
        for label in dict.fromkeys([*sides, *labels]):
            side = sides.index(label) if label in sides else -1
            text = lines.get(label) or in_place_of(won, question, given[side][0] if side >= 0 else "")
            if side >= 0 or says_something(lines[label]):
                name = given[side][0] if side >= 0 else core_text(text, question)
                records.append((row, name, text, counts[label], label == labels[0], side))
    table = pd.DataFrame(records, columns=["row", "answer", "text", "samples", "won", "side"]).astype({"row": int})
    table["answer"] = table["answer"].map(_shared_names(table["answer"], choosing[table["row"]]))
    merged = table.groupby(["row", "answer"], as_index=False, sort=False)
    table = merged.agg(text=("text", "first"), samples=("samples", "sum"), won=("won", "any"), side=("side", "max"))
    return table.astype({"row": int, "answer": str, "text": str, "samples": int, "won": bool, "side": int})


def _shared_names(names: pd.Series, choosing: np.ndarray) -> dict[str, str]:
    """For each name, the spelling that is commonest on the choosing half among those that say the same."""
    counts = Counter(names[choosing])
    ordered = sorted(set(names), key=lambda name: (-counts[name], len(name), name))
    common = [name for name in ordered if counts[name] > 1][:_MOST_MERGED]
    merged = dict(zip(common, answer_classes(common), strict=True))
    first: dict[str, str] = {}
    return {name: first.setdefault(merged.get(name) or answer_classes([name])[0], name) for name in ordered}
