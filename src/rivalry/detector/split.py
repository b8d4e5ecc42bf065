"""Which questions fit a detector, which set its error budget, and which are held out."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from icu4py.breakers import SentenceBreaker
from scipy.cluster.hierarchy import DisjointSet

from rivalry.questions.keys import normalise
from rivalry.questions.table import Question
from rivalry.store.digests import digest

FITTING, BUDGET, HELD_OUT = "fitting", "budget", "held out"
_FIFTHS = np.array([HELD_OUT, BUDGET, FITTING, FITTING, FITTING])
_FEWEST_SUBJECTS = 30
_PASSAGE_WORDS = 10
_MOST_SHARED = 0.2


@dataclass(frozen=True)
class Split:
    """Each question's part, and its subject as a code. A question with no subject is one of its own."""

    by: Literal["subject", "question", "passage"]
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


def split_by_passage(questions: Sequence[str], texts: Sequence[str], seed: int, held_out: float) -> Split:
    """Conversations that share a question or a passage stay in one part. `texts` has each one whole.

    A sentence that over a fifth of them have, such as one of a system prompt, ties none together. Where passages would
    still tie so many, as those of a small manual do, only questions count.
    """
    conversations = list(map(digest, texts))
    passages = {name: _passages(text) for name, text in dict(zip(conversations, texts, strict=True)).items()}
    asked = {name: normalise(question) for name, question in zip(conversations, questions, strict=True)}
    counts = Counter(key for name, keys in passages.items() for key in {*keys, asked[name]})
    common = {"", *(key for key, count in counts.items() if count > max(_MOST_SHARED * len(passages), 2))}

    def subjects_by(keys_of: dict[str, set[str]]) -> np.ndarray:
        tied = DisjointSet(keys_of)
        for name, keys in keys_of.items():
            for key in keys - common:
                tied.add(key)
                tied.merge(name, key)
        ranks = {tied[next(iter(each))]: digest(seed, min(each)) for each in tied.subsets()}
        return np.unique([ranks[tied[name]] for name in conversations], return_inverse=True)[1]

    by: Literal["passage", "question"] = "passage"
    subjects = subjects_by({name: {*keys, asked[name]} for name, keys in passages.items()})
    if np.bincount(subjects, minlength=1).max() > _MOST_SHARED * len(subjects):
        by, subjects = "question", subjects_by({name: {key} for name, key in asked.items()})
    sizes = np.bincount(subjects)
    middles = (np.cumsum(sizes) - sizes / 2) / len(subjects)
    parts = np.array([HELD_OUT, BUDGET, FITTING])[np.digitize(middles, [held_out, 2 * held_out])]
    return Split(by, parts[subjects], subjects)


def _passages(text: str) -> set[str]:
    """Each long sentence by its last words, since its start may hold a number that differs between conversations."""
    sentences = (re.findall(r"[\u2e80-\ua000]|\w+", each.casefold()) for each in SentenceBreaker(text, "en"))
    return {" ".join(words[-_PASSAGE_WORDS:]) for words in sentences if len(words) >= _PASSAGE_WORDS}
