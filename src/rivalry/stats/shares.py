"""Tests and intervals for a share of rows that come in clusters, such as questions on one subject.

The rows count as fewer independent ones, by their design effect (Korn and Graubard 1998), and the binomial does the
rest. With one row a cluster, these are the exact binomial test and the Clopper-Pearson interval.
"""

import numpy as np
from scipy.special import betaincc, betaincinv


def design_effect(hits: np.ndarray, clusters: np.ndarray) -> float:
    """How many rows are worth one independent row, for the share of `hits`. `clusters` are codes from 0.

    A few large clusters make the estimate noisy, so it is raised by its standard error.
    """
    if not len(hits):
        return 1.0
    share, sizes = hits.mean(), np.bincount(clusters)
    if share in (0, 1):  # nothing shows how alike a cluster's rows are, so take the worst case
        return float(sizes @ sizes / len(hits))
    residuals = hits - share
    covariances = np.bincount(clusters, residuals) ** 2 - np.bincount(clusters, residuals**2)
    excess = covariances.sum() + np.linalg.norm(covariances)
    return float(1 + max(excess, 0) / (residuals @ residuals))


def p_value_below(limit: float, share: np.ndarray, effective_rows: np.ndarray) -> np.ndarray:
    """The chance of so low a share, were the true one `limit`. It is 1 where there are no rows."""
    hits, misses = share * effective_rows, (1 - share) * effective_rows
    return np.where(misses > 0, betaincc(hits + 1, misses, limit), 1.0)


def share_interval(hits: np.ndarray, clusters: np.ndarray) -> tuple[float, float]:
    """A 95% interval for the share of `hits`."""
    return binomial_interval(hits.mean(), len(hits) / design_effect(hits, clusters))


def binomial_interval(share: float, effective_rows: float) -> tuple[float, float]:
    """The 95% Clopper-Pearson interval."""
    found, missed = share * effective_rows, (1 - share) * effective_rows
    low = betaincinv(found, missed + 1, 0.025) if found else 0.0
    high = betaincinv(found + 1, missed, 0.975) if missed else 1.0
    return float(low), float(high)
