"""An answer's states at several sites as one vector, and the arithmetic that the detector's probes share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rivalry.answering.tracing import PLACES
from rivalry.detector.short.evidence import Evidence
from rivalry.stats.measures import unit

Arrays = dict[str, np.ndarray]
FOLDS = 4
_ROWS_AT_ONCE = 1024


def scaling_at(evidence: Evidence, places: Sequence[str], shares: Sequence[float], depths: Sequence[float]) -> Arrays:
    """What `joined` needs for `places`, at the layers nearest to `shares` of the depth. `depths` has each layer's."""
    layers = sorted({int(np.abs(np.subtract(depths, share)).argmin()) for share in shares})
    sites = [(PLACES.index(place), layer) for place in places for layer in layers]
    states = (evidence.directions(*site).astype(np.float32) for site in sites)
    means, spreads = zip(*((each.mean(axis=0), spread_of(each)) for each in states), strict=True)
    return {"sites": np.array(sites), "means": np.array(means), "spreads": np.array(spreads)}


def joined(evidence: Evidence, scaling: Arrays) -> np.ndarray:
    """[answers, sites * width], at length 1. Each site is standardised, and counts the same."""
    parts = zip(scaling["sites"], scaling["means"], scaling["spreads"], strict=True)
    return unit(np.hstack([unit((evidence.directions(*site) - mean) / spread) for site, mean, spread in parts]))


def spread_of(matrix: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, or 1 where it hardly varies."""
    spread = matrix.std(axis=0)
    return np.where(spread > 1e-3, spread, 1)


def blocks(count: int, start: int = 0) -> list[slice]:
    """Rows, in blocks that keep memory small."""
    return [slice(first, first + _ROWS_AT_ONCE) for first in range(start, count, _ROWS_AT_ONCE)]


def logistic(penalty: float) -> Any:
    """A logistic regression, not yet fitted. Only a fit pays for importing scikit-learn."""
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(alpha=penalty, max_iter=2000, tol=1e-5)
