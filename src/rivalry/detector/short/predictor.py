"""What a short-answer detector makes of an answer's states. It has three parts.

`probe` gives the probability that the answer is right, if the question has a right answer. `soundness` lowers that
where the question looks invented. `familiarity` tells whether the question is on a fitted topic.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import ThreadpoolController

from rivalry.detector.short.evidence import Evidence
from rivalry.detector.short.familiarity import fit_familiarity, is_unfamiliar, is_unfamiliar_in_format_1
from rivalry.detector.short.probe import PROJECTIONS, fit_probe, probabilities
from rivalry.detector.short.signals import Texts
from rivalry.detector.short.soundness import discounted, fit_soundness
from rivalry.detector.short.states import FOLDS, Arrays
from rivalry.progress import Advance, silent

_MOST_SOUND = 2000


@dataclass(frozen=True)
class Examples:
    """Graded answers to fit on. A variant has the subject of the question that it was made from."""

    evidence: Evidence
    texts: np.ndarray
    right: np.ndarray
    subjects: np.ndarray

    def rows(self, chosen: np.ndarray) -> "Examples":
        """Some of them."""
        return Examples(self.evidence.rows(chosen), self.texts[chosen], self.right[chosen], self.subjects[chosen])

    def plus(self, other: "Examples") -> "Examples":
        """These, and then the others."""
        ours, theirs = ((each.texts, each.right, each.subjects) for each in (self, other))
        return Examples(self.evidence.plus(other.evidence), *map(np.concatenate, zip(ours, theirs, strict=True)))


@dataclass(frozen=True)
class Prediction:
    """For each answer, the probability that it is right, and whether its question is unlike the fitted ones."""

    probabilities: np.ndarray
    unfamiliar: np.ndarray

    @property
    def promised_scores(self) -> np.ndarray:
        """What the threshold for answering applies to. Nothing is promised on unfamiliar questions."""
        return np.where(self.unfamiliar, 0.0, self.probabilities)


class Predictor:
    """`arrays` are as they are stored: each name is a part's, a dot, and the array's own."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self._parts: dict[str, Arrays] = {"soundness": {}}
        for name, array in arrays.items():
            part, _, key = name.rpartition(".")
            self._parts.setdefault(part, {})[key] = array.astype(np.float32) if array.dtype == np.float16 else array
        self._format_1 = old = self._parts.get("")
        if old:  # its names are bare, and its first site tells only the topic
            self._parts["probe"] = old | {name: old[name][1:] for name in PROJECTIONS}

    # Sums depend on how threads share them, and a cluster's workers must give the scores of one process.
    @ThreadpoolController().wrap(limits=1, user_api="blas")
    def predict(self, evidence: Evidence, questions: Texts) -> Prediction:
        """A prediction for each answer of `evidence`."""
        parts, old = self._parts, self._format_1
        return Prediction(
            discounted(probabilities(evidence, questions, parts["probe"]), evidence, parts["soundness"]),
            is_unfamiliar_in_format_1(evidence, old)
            if old
            else is_unfamiliar(evidence, questions, parts["familiarity"]),
        )


def fit_predictor(
    asked: Examples, reworded: Examples, invented: Examples, depths: Sequence[float], advance: Advance = silent
) -> tuple[Predictor, np.ndarray]:
    """The predictor, and its probabilities for `asked` as if unseen. `depths` has each layer's share of the depth."""
    order = np.random.default_rng(0).permutation(len(asked.right) + len(reworded.right))
    real = asked.plus(reworded).rows(order)
    probe, unseen = fit_probe(real.evidence, real.texts, real.right, real.subjects, advance)
    unseen = unseen[np.argsort(order)][: len(asked.right)]
    # Inventions are made from questions that the model gets right. Set against others, fame would look invented.
    sound = asked.rows(np.flatnonzero(asked.right)[:_MOST_SOUND]).plus(reworded)
    whole, by_fold = fit_soundness(sound.evidence, invented.evidence, sound.plus(invented).subjects, depths)
    for fold, arrays in enumerate(by_fold):
        rows = np.flatnonzero(asked.subjects % FOLDS == fold)
        unseen[rows] = discounted(unseen[rows], asked.evidence.rows(rows), arrays)
    familiarity = fit_familiarity(real.evidence, real.texts, real.subjects, depths)
    parts = {"probe": probe, "soundness": whole, "familiarity": familiarity}
    advance(1)
    return Predictor({f"{part}.{name}": each[name] for part, each in parts.items() for name in each}), unseen
