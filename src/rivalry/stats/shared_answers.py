"""Means over contests that share answers, and so are not independent.

All contests between Oregon and anything rise and fall with Oregon's features. So the variance is a jackknife that
leaves out one answer at a time, with every contest that has it in any role. It is never less than that of
independent contests, and the degrees of freedom follow the number of answers, not of contests.
"""

from typing import TypedDict

import numpy as np
from scipy import special

from rivalry.stats.bootstrap import Estimate
from rivalry.stats.shares import binomial_interval

_IN_NEARLY_ALL = 0.8


class Share(TypedDict):
    """A share, with its 95% interval."""

    effect: float
    low: float
    high: float


def can_test(answers: np.ndarray) -> bool:
    """Not where nearly all contests are between the same two or three answers. One lucky axis would decide them all."""
    codes, _, varies = _tallied(answers)
    return bool(varies[codes].any(axis=1).mean() >= _IN_NEARLY_ALL)


def _tallied(answers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Their codes, each one's contests, and whether it varies. One that is in nearly all is part of what is measured."""
    codes = np.unique(answers.astype(str), return_inverse=True)[1].reshape(answers.shape)
    sizes = np.bincount(codes.ravel())
    return codes, sizes, sizes <= _IN_NEARLY_ALL * len(answers)


def _variance(values: np.ndarray, answers: np.ndarray) -> tuple[float, float]:
    """Of the mean of `values` [SAE seeds, contests], and its degrees of freedom."""
    by_seed, (count, roles) = values.mean(axis=1), answers.shape
    residuals = values.mean(axis=0) - values.mean()
    codes, sizes, varies = _tallied(answers)
    sums = np.bincount(codes.ravel(), residuals.repeat(roles))
    squares = (residuals / max(count - 1, 1)) ** 2
    # The sums count a contest's own square once for each of its answers, and it should count once.
    shared = np.square(sums[varies] / (count - sizes[varies])).sum() - squares @ (varies[codes].sum(axis=1) - 1)
    variance = max(shared, squares.sum(), 1 / count**2)  # the last is that of one contest going the other way
    units = sizes[varies].sum() ** 2 / (sizes[varies] ** 2).sum() if varies.any() else count
    freedom = max(min(units, count) - 1, 1)
    if len(by_seed) == 1:
        return variance, freedom
    between = by_seed.var(ddof=1) / len(by_seed)
    return variance + between, (variance + between) ** 2 / (variance**2 / freedom + between**2 / (len(by_seed) - 1))


def difference(first: np.ndarray, second: np.ndarray, answers: np.ndarray) -> Estimate:
    """The difference of two shares of the same contests, with a 95% interval and a two-sided p-value.

    `first` and `second` are [SAE seeds, contests], and `answers` is [contests, roles]. Without `can_test`, only
    the effect is a number.
    """
    values = first.astype(float) - second
    effect, (variance, freedom) = float(values.mean()), _variance(values, answers)
    if not can_test(answers):
        return Estimate(effect=effect, low=np.nan, high=np.nan, p_value=np.nan)
    margin = float(special.stdtrit(freedom, 0.975) * variance**0.5)
    p_value = float(2 * special.stdtr(freedom, -abs(effect) / variance**0.5))
    return Estimate(effect=effect, low=max(effect - margin, -1.0), high=min(effect + margin, 1.0), p_value=p_value)


def share(hits: np.ndarray, answers: np.ndarray) -> Share:
    """The share of `hits` [SAE seeds, contests]."""
    effect, (variance, freedom) = float(hits.mean()), _variance(hits.astype(float), answers)
    rows = freedom + 1  # where all went one way, nothing shows how alike an answer's contests are
    if 0 < effect < 1:
        widening = (special.stdtrit(freedom, 0.975) / special.ndtri(0.975)) ** 2
        rows = max(effect * (1 - effect) / variance / widening, rows)
    low, high = binomial_interval(effect, min(rows, len(answers)))
    return {"effect": effect, "low": low, "high": high}
