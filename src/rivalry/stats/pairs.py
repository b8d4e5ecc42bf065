"""Rival pairs in a whole dictionary, and the non-rival pairs that serve as their controls."""

import math
from typing import Any

import numpy as np
import pandas as pd
import scipy
from scipy import sparse

from rivalry.errors import RivalryError
from rivalry.stats.arrays import Array, entries_below, is_accelerator, to_device, to_host
from rivalry.stats.groups import codes
from rivalry.stats.measures import as_sparse

_TILE = 1024
_UNRELATED_BELOW = 0.05
_SPLIT_ODDS, _SPLIT_LEVEL = 4, 0.001
_DENSE_ABOVE = 0.04
_MOST_DENSE_CELLS = 2**27


class Correlations:
    """Correlations within groups between the columns of a sparse matrix.

    With features scaled to unit length within groups, a correlation is `overlap - means . means`.
    """

    def __init__(self, activations: Any, groups: np.ndarray, device: str = "cpu") -> None:
        matrix = sparse.csc_array(activations, dtype=np.float64)
        _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        rows = np.arange(len(groups))
        means = (sparse.csr_array((sizes[groups] ** -0.5, (groups, rows))) @ matrix).toarray()
        squares = matrix.power(2).sum(axis=0)
        variation = squares - np.square(means).sum(axis=0)
        self.live = variation > 1e-10 * squares
        scale = self.live / np.sqrt(np.where(self.live, variation, 1))
        self._scaled = (matrix @ sparse.diags_array(scale)).tocsc()
        self._means = means * scale
        self.freedom = len(groups) - len(sizes) - 1
        self.rates = (matrix != 0).sum(axis=0) / len(groups)
        # A sparse product is the faster one only on a CPU, and where few entries are filled.
        cells = math.prod(matrix.shape)
        dense = cells <= _MOST_DENSE_CELLS and (is_accelerator(device) or matrix.nnz > _DENSE_ABOVE * cells)
        parts = (self._scaled.T.toarray(), self._means.T) if dense else (self._scaled.T, self._means.T)
        self._features, self._feature_means = (to_device(part, device) if dense else part for part in parts)

    def between(self, first: np.ndarray, second: np.ndarray) -> Array:
        """[first, second], on the device."""
        overlap = self._features[first] @ self._features[second].T
        overlap = overlap.toarray() if sparse.issparse(overlap) else overlap
        overlap -= self._feature_means[first] @ self._feature_means[second].T
        return overlap

    def of_pairs(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """One for each pair: NaN where either feature is constant."""
        overlap = self._scaled[:, first].multiply(self._scaled[:, second]).sum(axis=0)
        values = overlap - (self._means[:, first] * self._means[:, second]).sum(axis=0)
        return np.where(self.live[first] & self.live[second], values, np.nan)

    def most_negative(self, count: int) -> pd.DataFrame:
        """Exact. Activations that are never negative have no negative overlap, so a pair's correlation
        is at least minus the product of its means' lengths, and most tiles need no look."""
        bounds = np.linalg.norm(self._means, axis=0)
        if self._scaled.nnz and self._scaled.data.min() < 0:
            bounds = np.ones_like(bounds)
        order = np.flatnonzero(self.live)[np.argsort(-bounds[self.live], kind="stable")]
        tiles = [order[start : start + _TILE] for start in range(0, len(order), _TILE)]
        values, pairs, weakest = np.empty(0), np.empty((0, 2), dtype=np.int64), 0.0
        for place, first in enumerate(tiles):
            for second in tiles[place:]:
                if -bounds[first[0]] * bounds[second[0]] >= weakest:
                    break
                rows, columns, found = entries_below(self.between(first, second), weakest)
                new = (rows < columns) | (second is not first)
                values = np.concatenate([values, found[new]])
                pairs = np.concatenate([pairs, np.stack([first[rows[new]], second[columns[new]]], axis=1)])
                best = np.argsort(values, kind="stable")[:count]
                values, pairs = values[best], pairs[best]
                weakest = values[-1] if len(values) == count else 0.0
        return pd.DataFrame({"feature_a": pairs.min(axis=1), "feature_b": pairs.max(axis=1), "correlation": values})


def rival_pairs(activations: Any, groups: Any = None, count: int = 100) -> pd.DataFrame:
    """The `count` most negatively correlated pairs, within groups, of activations [prompts, features].

    The activations may be a SciPy sparse matrix.
    """
    matrix = as_sparse(activations, "activations")
    if count < 1:
        raise RivalryError("count must be at least 1.")
    return Correlations(matrix, codes(groups, matrix.shape[0])).most_negative(count)


def describe_pairs(pairs: pd.DataFrame, activations: Any, groups: np.ndarray, chose: np.ndarray) -> pd.DataFrame:
    """How often each side fires on the rows that `chose` the pairs, and whether each holds on the others."""
    used, places = np.unique(pairs[["feature_a", "feature_b"]].to_numpy(), return_inverse=True)
    (first, second), activations = places.T, activations[:, used]
    fires = sparse.csc_array(activations[chose] != 0)
    held_out = Correlations(activations[~chose], groups[~chose])
    again = held_out.of_pairs(first, second)
    freedom = max(held_out.freedom, 1)
    p_values = scipy.stats.t.cdf(again * np.sqrt(freedom / np.maximum(1 - again**2, 1e-12)), freedom)
    return pairs.assign(
        ungrouped_correlation=Correlations(activations[chose], np.zeros(chose.sum())).of_pairs(first, second),
        rate_a=fires[:, first].sum(axis=0) / chose.sum(),
        rate_b=fires[:, second].sum(axis=0) / chose.sum(),
        rate_together=fires[:, first].multiply(fires[:, second]).sum(axis=0) / chose.sum(),
        held_out_correlation=again,
        holds=p_values * len(pairs) <= 0.05,
    )


def disjoint(pairs: pd.DataFrame, count: int) -> pd.DataFrame:
    """The first `count` pairs such that no feature is in two."""
    used: set[int] = set()
    kept = []
    for row, pair in enumerate(zip(pairs["feature_a"], pairs["feature_b"], strict=True)):
        if used.isdisjoint(pair):
            used.update(pair)
            kept.append(row)
    return pairs.iloc[kept[:count]].reset_index(drop=True)


def is_split(activations: Any, pairs: pd.DataFrame) -> np.ndarray:
    """Whether each pair is one feature split in two: its sides fire together far more than chance, over all rows.

    That is an odds ratio of four or more, which Fisher's test finds at 0.001.
    """
    fires, rows = sparse.csc_array(activations != 0, dtype=np.int64), activations.shape[0]
    first, second = (fires[:, pairs[side].to_numpy()] for side in ("feature_a", "feature_b"))
    a, b, both = first.sum(axis=0), second.sum(axis=0), first.multiply(second).sum(axis=0)
    split = (both * rows > a * b) & (both * (rows - a - b + both) >= _SPLIT_ODDS * (a - both) * (b - both))
    split[split] = scipy.stats.hypergeom.sf(both[split] - 1, rows, a[split], b[split]) <= _SPLIT_LEVEL
    return split


def matched_controls(pairs: pd.DataFrame, correlations: Correlations) -> pd.DataFrame:
    """For each side of each pair, a stand-in: of the features that are uncorrelated with its rival, the one that
    fires most nearly as often. A pair that lacks one has no row."""
    log_rates = np.log(np.maximum(correlations.rates, 1e-12))
    sides = pairs[["feature_a", "feature_b"]].to_numpy()
    candidates = np.setdiff1d(np.flatnonzero(correlations.live), sides)
    controls, free = {}, np.ones(len(candidates), bool)
    for row, pair in enumerate(sides if len(candidates) else []):
        unrelated = np.abs(to_host(correlations.between(pair[::-1].copy(), candidates))) < _UNRELATED_BELOW
        mismatch = np.where(unrelated & free, np.abs(log_rates[candidates] - log_rates[pair, None]), np.inf)
        mismatch[1, mismatch[0].argmin()] = np.inf
        if np.isfinite(mismatch.min(axis=1)).all():
            free[mismatch.argmin(axis=1)] = False
            first, second = candidates[mismatch.argmin(axis=1), None]
            controls[row] = (*first, *second, *correlations.of_pairs(first, second))
    return pd.DataFrame.from_dict(controls, orient="index", columns=["feature_a", "feature_b", "correlation"])
