"""The controlled test of rivalry between two conditions.

1. Keep the features that fire often, without looking at the conditions, and centre them within group.
2. A condition's excess is its 5th-percentile correlation, less that of the same rows with each feature
   shuffled within group. Firing rates move both alike, so they cancel.
3. The gap is the certain condition's excess less the uncertain one's: positive is the paper's direction.
4. Permute the conditions within groups. The same permutations serve each layer, and the largest
   standardised gap over layers corrects for testing several.
5. With several SAE seeds the gap is their mean, and their spread widens its interval, as in `seeds`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from scipy import sparse

from rivalry.errors import RivalryError
from rivalry.progress import Advance, silent
from rivalry.stats.arrays import Array, is_accelerator, map_on_cores, take, to_device
from rivalry.stats.groups import centre_within, codes, evenly_split
from rivalry.stats.measures import as_matrix, low_tails, pair_places
from rivalry.stats.seeds import seed_margins, seed_variance
from rivalry.stats.streams import random_stream

LEVEL = 0.05
POWER = 0.8
LEAST_FIRING = 0.05
MOST_FEATURES = 500
_VALUES_ON_A_CPU, _VALUES_ON_A_GPU = 2**18, 2**26  # at once; a CPU is fastest on what fits its cache


@dataclass(frozen=True)
class Comparison:
    """The test at one layer. A gap above zero means more rivalry among the uncertain prompts."""

    gap: float
    p_value: float
    """Two-sided. This and the interval are corrected over the layers that were tested together."""
    low: float
    high: float
    z: float
    detectable_gap: float
    """The smallest true gap that would be significant with 80% power."""
    uncertain_excess: float
    certain_excess: float
    features: int


def common_features(activations: Any) -> np.ndarray:
    """The dense columns of the features that fire on at least 5% of the prompts, the 500 commonest at most."""
    rates = np.asarray((activations != 0).sum(axis=0)) / activations.shape[0]
    commonest = np.argsort(-rates, kind="stable")[:MOST_FEATURES]
    columns = activations[:, np.sort(commonest[rates[commonest] >= LEAST_FIRING])]
    return columns.toarray() if sparse.issparse(columns) else columns


def compare_rivalry(
    activations: Any, uncertain: Any, groups: Any = None, permutations: int = 999, seed: int = 0
) -> Comparison:
    """Whether the `uncertain` rows of activations [prompts, features] have more rivalry than the others.

    Each group gives both conditions equally many rows, and its spare ones are left out at random:
    a percentile of correlations depends on how many rows it has, and on which groups they are from.
    """
    matrix = as_matrix(activations, "activations")
    labels = np.array(uncertain.tolist() if hasattr(uncertain, "tolist") else uncertain)
    if labels.shape != (len(matrix),) or not len(labels) or not np.isin(labels, (0, 1)).all():
        raise RivalryError(f"uncertain must be {len(matrix)} true or false values, one for each prompt.")
    labels, groups = labels.astype(bool), codes(groups, len(matrix))
    rows = evenly_split(labels, groups, random_stream(seed, "even split"))
    if len(rows) < 6:
        raise RivalryError("Each condition needs at least 3 prompts from groups that hold both conditions.")
    features = common_features(matrix[rows])
    if features.shape[1] < 2:
        raise RivalryError("Fewer than two features fire on 5% of the prompts, so there are no pairs.")
    return permuted_excesses([[features]], labels[rows], groups[rows], permutations, seed).compare()[0]


@dataclass(frozen=True)
class Excesses:
    """The excesses as observed, and then under each permutation."""

    values: np.ndarray
    """[SAE seeds, layers, uncertain and certain, 1 + permutations]"""
    features: list[int]
    """Each layer's count, in the first seed."""

    @property
    def gaps(self) -> np.ndarray:
        """[SAE seeds, layers, 1 + permutations]"""
        return self.values[:, :, 1] - self.values[:, :, 0]

    def compare(self, corrected_as: "Excesses | None" = None) -> list[Comparison]:
        """Each layer's test of the mean gap over seeds. It is corrected over these layers, or over another test's."""
        family = corrected_as or self
        largest = np.sort(family._sizes.max(axis=0))
        picked_from = [seed_variance(gaps) for gaps in family.gaps.swapaxes(0, 1)]
        critical = len(largest) - 1 - int(LEVEL * len(largest) + 1e-9)  # a gap beyond this one has a p-value of 0.05
        results = []
        for layer, gaps in enumerate(self.gaps.swapaxes(0, 1)):
            gap, error = gaps[:, 0].mean(), max(gaps.mean(axis=0).std(), 1e-12)
            margins = np.hypot(largest * error, seed_margins(gaps, np.arange(len(largest)) / len(largest), picked_from))
            with_seeds = np.sqrt(error**2 + max(seed_variance(gaps), 0))
            uncertain, certain = self.values[:, layer, :, 0].mean(axis=0)
            results.append(
                Comparison(
                    gap=float(gap),
                    p_value=max(int((margins >= abs(gap) - 1e-9 * error).sum()), 1) / len(margins),
                    low=float(gap - margins[critical]),
                    high=float(gap + margins[critical]),
                    z=float(gap / with_seeds),
                    detectable_gap=float(margins[critical] + NormalDist().inv_cdf(POWER) * with_seeds),
                    uncertain_excess=float(uncertain),
                    certain_excess=float(certain),
                    features=self.features[layer],
                )
            )
        return results

    @property
    def _sizes(self) -> np.ndarray:
        """The observed gap is standardised as one of its permutations, which keeps the test exact."""
        gaps = self.gaps.mean(axis=0)
        return np.abs(gaps) / np.maximum(gaps.std(axis=1, keepdims=True), 1e-12)


def permuted_excesses(
    seeds: Sequence[Sequence[np.ndarray]],
    uncertain: np.ndarray,
    groups: np.ndarray,
    permutations: int,
    seed: int,
    advance: Advance = silent,
    strata: np.ndarray | None = None,
    device: str = "cpu",
) -> Excesses:
    """From each SAE seed's features at each layer. The test is valid where each group is split evenly.

    `strata` are parts of groups, each split evenly too. Conditions are then permuted within them.
    """
    layers = [matrix for matrices in seeds for matrix in matrices]
    strata = groups if strata is None else strata
    random = random_stream(seed, "excess")
    # Rows are laid out by group and stratum, uncertain ones first. A permutation refills these places with other rows.
    observed = np.lexsort((random.random(len(groups)), ~uncertain, strata, groups))
    orders = np.empty((permutations + 1, len(groups)), dtype=np.int32)
    for number in range(len(orders)):
        orders[number] = np.lexsort((random.random(len(groups)), strata, groups)) if number else observed
    places = [np.flatnonzero(uncertain[observed] == side) for side in (True, False)]
    most_values = _VALUES_ON_A_GPU if is_accelerator(device) else _VALUES_ON_A_CPU
    excesses = np.empty((len(layers), 2, len(orders)))
    for layer, matrix in enumerate(layers):
        rows = to_device(_standardised(matrix, groups), device)
        at_once = max(1, most_values // max(matrix.size, matrix.shape[1] ** 2))
        batches = np.split(orders, range(at_once, len(orders), at_once))
        for side, condition in enumerate(places):
            excess = _Excess(rows, groups[observed][condition], random, device)
            found = map_on_cores(excess, (batch[:, condition] for batch in batches), device)
            excesses[layer, side] = np.concatenate(found)
        advance(1)
    return Excesses(excesses.reshape(len(seeds), -1, 2, len(orders)), [matrix.shape[1] for matrix in seeds[0]])


def _standardised(matrix: np.ndarray, groups: np.ndarray) -> np.ndarray:
    centred = centre_within(matrix, groups)
    spread = centred.std(axis=0)
    varies = spread > 1e-9 * np.abs(matrix).max(axis=0)
    return np.ascontiguousarray(np.divide(centred, spread, out=np.zeros_like(centred), where=varies), np.float32)


class _Excess:
    """One condition's excess. Its group sizes never change, so one shuffle of places serves all permutations."""

    def __init__(self, matrix: Array, groups: np.ndarray, random: np.random.Generator, device: str) -> None:
        self._matrix, self._device, features = matrix, device, matrix.shape[1]
        rows = np.argsort(groups[:, None] + random.random((len(groups), features)), axis=0)
        self._shuffle = to_device(rows * features + np.arange(features), device)
        self._pairs = to_device(pair_places(features), device)

    def __call__(self, chosen: np.ndarray) -> np.ndarray:
        """For each permutation's rows of the matrix [permutations, rows]."""
        rows = self._matrix[to_device(chosen, self._device)]
        rows -= rows.mean(axis=1, keepdims=True)
        squares = (rows * rows).sum(axis=1, keepdims=True)
        # A constant feature correlates at zero, so every permutation has the same pairs.
        rows *= (squares > 1e-8 * rows.shape[1]) / squares.clip(min=1e-20) ** 0.5
        observed, shuffled = (
            low_tails(take(each.mT @ each, self._pairs)) for each in (rows, take(rows, self._shuffle))
        )
        return observed - shuffled


def random_dictionary(states: np.ndarray, features: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each feature, a random direction in `states` with a threshold at which it fires equally often."""
    projections = (states - states.mean(axis=0)) @ random.standard_normal(
        (states.shape[1], features.shape[1]), np.float32
    )
    silent_rows = (features == 0).sum(axis=0)
    thresholds = np.sort(projections, axis=0)[np.maximum(silent_rows - 1, 0), np.arange(features.shape[1])]
    return np.maximum(projections - thresholds, 0)
