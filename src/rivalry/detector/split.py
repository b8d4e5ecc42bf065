"""Which questions fit a detector, which set its error budget, and which are held out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rivalry.questions.keys import normalise
from rivalry.questions.table import Question
from rivalry.store.digests import digest

FITTING, BUDGET, HELD_OUT = "fitting", "budget", "held out"
_FIFTHS = np.array([HELD_OUT, BUDGET, FITTING, FITTING, FITTING])
_FEWEST_SUBJECTS = 30


@dataclass(frozen=True)
class Split:
    """Each question's part, and its subject as a code. A question with no subject is one of its own."""

    by: Literal["subject", "question"]
    parts: np.ndarray
    subjects: np.ndarray

    def rows(self, part: str) -> np.ndarray:
        """The places of a part's questions."""
        return np.flatnonzero(self.parts == part)

    def keeping(self, rows: np.ndarray) -> "Split":
        """The split of some of the questions."""
        return Split(self.by, self.parts[rows], self.subjects[rows])


def split_by_subject(questions: Sequence[Question], seed: int) -> Split:
    """A subject stays in one part, where the file names enough subjects."""
    subjects = [normalise(question.subject) for question in questions]
    by_subject = len(set(subjects)) >= _FEWEST_SUBJECTS
    units = [(by_subject and subject) or question.key for subject, question in zip(subjects, questions, strict=True)]
    fifths = [int(digest(seed, "fifth", unit), 16) % 5 for unit in units]
    codes = {unit: code for code, unit in enumerate(sorted(set(units)))}
    return Split("subject" if by_subject else "question", _FIFTHS[fifths], np.array([codes[unit] for unit in units]))
