"""Bootstrap intervals. Resamples are weights on the rows, so paired figures can share them."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np

DRAWS = 1999
_DRAWS_AT_ONCE = 100


class Estimate(TypedDict):
    """A figure with its 95% interval and p-value."""

    effect: float
    low: float
    high: float
    p_value: float


def resamples(rows: int, random: np.random.Generator, draws: int = DRAWS) -> np.ndarray:
    """[draws, rows]: how often each row is drawn."""
    return random.multinomial(rows, np.full(rows, 1 / rows), draws).astype(np.float32)


def over_clusters(
    statistic: Callable[[np.ndarray], np.ndarray], clusters: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """A statistic of weights [draws, rows] for each resample, where the rows of one cluster are drawn together."""
    distinct, places = np.unique(clusters, return_inverse=True)
    sizes = (min(_DRAWS_AT_ONCE, DRAWS - start) for start in range(0, DRAWS, _DRAWS_AT_ONCE))
    return np.concatenate([statistic(resamples(len(distinct), random, size)[:, places]) for size in sizes])


def estimate(effect: float | np.ndarray, draws: np.ndarray, null: float = 0.0) -> Estimate:
    """A 95% percentile interval, and the two-sided p-value against `null` that goes with it."""
    draws = draws[~np.isnan(draws)]
    if not len(draws):
        return Estimate(effect=float(effect), low=np.nan, high=np.nan, p_value=np.nan)
    low, high = np.percentile(draws, [2.5, 97.5])
    beyond = min((draws <= null).sum(), (draws >= null).sum())
    p_value = min(1.0, 2 * (beyond + 1) / (len(draws) + 1))
    return Estimate(effect=float(effect), low=float(low), high=float(high), p_value=float(p_value))


def mean(values: np.ndarray, random: np.random.Generator) -> Estimate:
    """The mean of independent values."""
    return estimate(values.mean(), resamples(len(values), random) @ values / len(values))
