"""The reworded and invented questions that a fit adds to its fitting part."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random

import numpy as np

from rivalry.detector.short.inventions import Inventor
from rivalry.detector.short.rewordings import reword
from rivalry.questions.table import Question
from rivalry.store.digests import digest

_REWORDED_SHARE, _INVENTED_SHARE = 0.43, 0.18
"""Of the fitting part. Together they add about 40% to the model's work."""
MOST_OF_A_SORT = 1500


@dataclass(frozen=True)
class Variants:
    """Changed questions, each with the row of the question that it was made from."""

    sources: np.ndarray
    fields: list[dict[str, str]]

    @property
    def texts(self) -> np.ndarray:
        """The changed questions, as an array that rows can index."""
        return np.array([each["question"] for each in self.fields], dtype=object)


def make_variants(
    questions: Sequence[Question], rows: np.ndarray, right: np.ndarray, room: np.ndarray, seed: int
) -> tuple[Variants, Variants]:
    """Rewordings of some of `rows`, and inventions from those that the model gets right, which it takes most readily.

    `room` is the tokens that each question's prompt leaves free in the model's context.
    """
    inventor = Inventor([questions[row] for row in rows])

    def changed(among: np.ndarray, change: Callable[[Question, Random], str | None]) -> Iterator[tuple[int, str]]:
        for row in _group_by_group(questions, among):
            question = questions[row]
            new = change(question, Random(digest(seed, change.__name__, question.fields)))
            if new and len(new.encode()) <= room[row]:  # a token has a byte or more
                text = new.join(question.text.rsplit(question.stem, 1))
                if text != question.text:
                    yield row, text

    def collected(found: Iterator[tuple[int, str]], share: float) -> Variants:
        texts = dict(islice(found, min(round(share * len(rows)), MOST_OF_A_SORT)))
        fields = [questions[row].fields | {"question": text} for row, text in texts.items()]
        return Variants(np.array(list(texts), dtype=int), fields)

    reworded, invented = changed(rows, reword), changed(rows[right[rows]], inventor.invent)
    return collected(reworded, _REWORDED_SHARE), collected(invented, _INVENTED_SHARE)


def _group_by_group(questions: Sequence[Question], rows: np.ndarray) -> list[int]:
    """The groups take turns, so that a small one gets as many variants as a large one."""
    seen: Counter[str] = Counter()
    turns = {}
    for row in rows.tolist():
        turns[row] = seen[questions[row].group]
        seen[questions[row].group] += 1
    return sorted(turns, key=turns.__getitem__)
