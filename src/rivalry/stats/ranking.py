"""How well a score ranks and calibrates."""

from typing import Any

import numpy as np
import pandas as pd

_FOLDS = 10
_REPEATS = 10
_BINS = 10


def auroc(
    scores: np.ndarray, labels: np.ndarray, groups: np.ndarray | None = None, weights: np.ndarray | None = None
) -> np.ndarray:
    """The chance that a true row outscores a false one of its own group, ties counting half.

    `weights` [draws, rows] gives one figure for each resample. With no such pair of rows the figure is NaN.
    """
    counts = np.ones((1, len(scores))) if weights is None else weights
    groups = np.zeros(len(scores)) if groups is None else groups
    wins, pairs = np.zeros((2, len(counts)))
    for group in np.unique(groups):
        true, false = (np.flatnonzero((groups == group) & (labels == side)) for side in (True, False))
        false = false[np.argsort(scores[false])]
        below = np.pad(counts[:, false].cumsum(axis=1), ((0, 0), (1, 0)))
        under, not_over = (np.searchsorted(scores[false], scores[true], side) for side in ("left", "right"))
        wins += (counts[:, true] * (below[:, under] + below[:, not_over])).sum(axis=1) / 2
        pairs += counts[:, true].sum(axis=1) * below[:, -1]
    result = np.divide(wins, pairs, out=np.full(len(counts), np.nan), where=pairs > 0)
    return result[0] if weights is None else result


def roc_table(signals: dict[str, np.ndarray], labels: np.ndarray) -> pd.DataFrame:
    """The points of each signal's ROC curve."""
    from sklearn.metrics import roc_curve

    curves = {name: roc_curve(labels, scores) for name, scores in signals.items()}
    parts = [
        pd.DataFrame({"signal": name, "false_positive_rate": false, "true_positive_rate": true})
        for name, (false, true, _) in curves.items()
    ]
    return pd.concat(parts, ignore_index=True)


def group_means(groups: np.ndarray, values: np.ndarray, fitted_on: np.ndarray) -> np.ndarray:
    """For every row, the mean value of its group among the rows `fitted_on`, drawn a little to their overall mean."""
    count = groups.max() + 1
    totals = np.bincount(groups[fitted_on], values[fitted_on], count) + values[fitted_on].mean()
    return (totals / (np.bincount(groups[fitted_on], minlength=count) + 1))[groups]


def predictability(groups: np.ndarray, sides: np.ndarray, scores: np.ndarray) -> float:
    """How well its group alone tells a row's side (1 or -1; 0 is neither), as an AUROC of at least 0.5.

    A row is predicted by its group's mean, over other rows, of the `scores` that decided the sides.
    """
    random, figures, used = np.random.default_rng(0), [], sides != 0
    for _ in range(_REPEATS):
        folds, predicted = random.permutation(len(sides)) % _FOLDS, np.empty(len(sides))
        for fold in np.unique(folds):
            predicted[folds == fold] = group_means(groups, scores, (folds != fold) & ~np.isnan(scores))[folds == fold]
        figures.append(auroc(predicted[used], sides[used] > 0, folds[used]))  # different fits can't be ranked together
    return float(np.fmax(np.mean(figures), 0.5))


def calibration_error(probabilities: np.ndarray, correct: np.ndarray, weights: np.ndarray | None = None) -> Any:
    """Expected calibration error, over ten bins of equal width. `weights` [draws, rows] gives one for each resample."""
    bins = np.minimum((probabilities * _BINS).astype(int), _BINS - 1)
    counts = np.ones(len(correct)) if weights is None else weights
    return np.abs(counts @ (np.eye(_BINS)[bins] * (probabilities - correct)[:, None])).sum(-1) / counts.sum(-1)
