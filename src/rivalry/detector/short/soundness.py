"""Whether a question has a right answer at all.

A model gives the capital of East Kenya as surely as Kenya's, but halfway through it the two questions differ.
A linear probe there tells invented questions from real ones, however those are worded.
"""

from collections.abc import Sequence

import numpy as np

from rivalry.detector.short.evidence import Evidence
from rivalry.detector.short.states import FOLDS, Arrays, blocks, joined, logistic, scaling_at

_PLACES = ("question end", "prompt end", "answer end")
_DEPTHS = (0.55, 0.67)
_PENALTY = 1 / 60
_FEWEST = 20
_PRIOR_ODDS = 0.2
"""That a question is invented."""
_SPARED_SHARE = 0.8


def fit_soundness(
    real: Evidence, invented: Evidence, subjects: np.ndarray, depths: Sequence[float]
) -> tuple[Arrays, list[Arrays]]:
    """The probe, and for each fold one that has not seen its subjects. `subjects` has the real rows' first.

    With too few inventions to learn from, the probes are empty.
    """
    is_invented, folds = np.arange(len(subjects)) >= len(real), subjects % FOLDS
    if (
        min(len(real), len(invented)) < _FEWEST
        or min(len(set(folds[side])) for side in (is_invented, ~is_invented)) < 2
    ):
        return {}, [{}] * FOLDS
    scaling = scaling_at(real.plus(invented), _PLACES, _DEPTHS, depths)
    states = joined(real.plus(invented), scaling)
    fits = [logistic(_PENALTY).fit(states, is_invented, folds != left_out) for left_out in range(FOLDS + 1)]
    to_prior = np.log(_PRIOR_ODDS * len(real) / len(invented))
    unseen = np.choose(folds, [each.decision_function(states) for each in fits[:FOLDS]]) + to_prior
    # Most real questions lose nothing, even on a file whose inventions can't be told from them.
    shared = scaling | {"usual_odds": np.exp(np.quantile(unseen[~is_invented], [_SPARED_SHARE]))}
    *by_fold, whole = (shared | {"weights": each.coef_[0], "bias": each.intercept_ + to_prior} for each in fits)
    return whole, by_fold


def discounted(probabilities: np.ndarray, evidence: Evidence, arrays: Arrays) -> np.ndarray:
    """Each probability, with the chance that its question is invented.

    For each right answer there are 1 / p real questions like this one. The probe's odds add the invented ones.
    """
    if not arrays or not evidence:
        return probabilities
    scores = [joined(evidence.rows(rows), arrays) @ arrays["weights"] for rows in blocks(len(evidence))]
    odds = np.maximum(np.exp(np.concatenate(scores) + arrays["bias"]) - arrays["usual_odds"], 0)
    return probabilities / (1 + probabilities * odds)
