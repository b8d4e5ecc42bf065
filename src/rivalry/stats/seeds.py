"""How far the luck of a few SAE seeds may move an effect.

Resampling the questions shows how far seeds would differ by chance. What is left of their spread is their own. It
rests on few seeds, so its margin comes from Student's t.

Holding questions out does not guard against lucky SAEs: those that win a layer the choice also flatter it on the
held-out questions. So a picked layer's margin also covers the luckiest of all the layers (Šidák 1967). That needs a
better estimate than a few seeds give, so it pools the layers' spreads.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit


def seed_variance(figures: np.ndarray) -> float:
    """What seeds add to the variance of their mean, from [seeds, 1 + draws]: each one's figure, then its resamples.

    By chance it may be negative, which is kept so that a mean over layers has no bias.
    """
    figures = figures[~np.isnan(figures[:, 0])]
    draws = figures[:, 1:][:, ~np.isnan(figures[:, 1:]).any(axis=0)]
    if min(draws.shape) < 2:
        return 0.0
    from_questions = (draws - draws.mean(axis=1, keepdims=True)).var(axis=0, ddof=1).mean()
    return float(figures[:, 0].var(ddof=1) - from_questions) / len(figures)


def seed_margins(figures: np.ndarray, coverage: np.ndarray, picked_from: Sequence[float] = ()) -> np.ndarray:
    """The seeds' margin at each two-sided `coverage`. `picked_from` has the `seed_variance` of each candidate layer."""
    if (freedom := len(figures) - 1) < 1:
        return np.zeros_like(coverage)
    own = _margins(seed_variance(figures), freedom, coverage)
    if (layers := len(picked_from)) < 2 or sum(picked_from) <= 0:
        return own
    # A few layers' seeds may differ far more than the others'. So only those count as evidence (Satterthwaite 1946),
    # and the layer's own margin stays as a floor.
    variances = np.clip(picked_from, 0, None)
    pooled_freedom = freedom * variances.sum() ** 2 / (variances @ variances)
    return np.maximum(own, _margins(sum(picked_from) / layers, pooled_freedom, coverage ** (1 / layers)))


def _margins(variance: float, freedom: float, coverage: np.ndarray) -> np.ndarray:
    return np.sqrt(max(variance, 0)) * stdtrit(freedom, (1 + coverage) / 2)
