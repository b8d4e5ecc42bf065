"""The paper's equations, as pure functions on arrays."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from rivalry.errors import RivalryError
from rivalry.stats.arrays import Array, neighbours_in_order, take, to_device, to_host

PERCENTILE = 5
ACTIVE_ABOVE = 0.01
MOST_ACTIVE = 50
_PROMPTS_AT_ONCE = 32


def as_matrix(values: Any, name: str) -> np.ndarray:
    """A finite two-dimensional float array, from NumPy, PyTorch, SciPy or nested lists."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.element_size() < 4 else values  # NumPy has no bfloat16
    matrix = values.toarray() if hasattr(values, "toarray") else np.asarray(values)
    if matrix.ndim != 2:
        raise RivalryError(f"{name} must have two dimensions, not the shape {matrix.shape}.")
    matrix = matrix.astype(np.result_type(matrix, np.float32), copy=False)
    if not np.isfinite(matrix).all():
        raise RivalryError(f"{name} must be finite, but there are NaN or infinite values.")
    return matrix


def as_sparse(values: Any, name: str) -> sparse.csr_array:
    """The same, where a sparse matrix is never made dense."""
    if not sparse.issparse(values):
        return sparse.csr_array(as_matrix(values, name))
    matrix = sparse.csr_array(values, copy=not getattr(values, "has_canonical_format", False))
    matrix.sum_duplicates()
    as_matrix(matrix.data[None], name)
    return matrix


def response_entropy(words: Sequence[str]) -> float:
    """Equation 2: the entropy of one question's sampled words, from 0 (all equal) to 1 (all different)."""
    if isinstance(words, str) or len(words) == 0:
        raise RivalryError("response_entropy takes a list of sampled words, with at least one in it.")
    total = len(words)
    if total == 1:
        return 0.0
    entropy = math.fsum(count * math.log(total / count) for count in Counter(words).values())
    return entropy / (total * math.log(total))


def pair_correlations(activations: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both columns and the Pearson correlation of each pair. A constant feature has none, and is left out."""
    matrix = as_matrix(activations, "activations").astype(np.float64)
    varying = np.flatnonzero((matrix != matrix[:1]).any(axis=0))
    first, second = np.triu_indices(len(varying), k=1)
    if len(varying) < 2:
        return first, second, np.empty(0)
    return varying[first], varying[second], np.atleast_2d(np.corrcoef(matrix[:, varying].T))[first, second]


def pair_places(count: int) -> np.ndarray:
    """The flat places of a square matrix's upper triangle."""
    return np.ravel_multi_index(np.triu_indices(count, k=1), (count, count))


def low_tails(rows: Array) -> np.ndarray:
    """Each row's 5th percentile, as np.percentile gives it. The rows may be reordered."""
    place, fraction = divmod((rows.shape[1] - 1) * PERCENTILE / 100, 1)
    below, above = neighbours_in_order(rows, int(place))
    return to_host(below + fraction * (above - below))


def low_tail(values: np.ndarray) -> float:
    """The 5th percentile, or NaN where there are no values."""
    return float(low_tails(values[None].copy())[0]) if len(values) else math.nan


def population_rivalry(activations: Any) -> float:
    """Equation 3: the 5th percentile of the correlations between the columns of [prompts, features]."""
    return low_tail(pair_correlations(activations)[2])


def unit(vectors: np.ndarray) -> np.ndarray:
    """Each row at length one. A zero row stays zero."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(norms > 0, norms, 1)


def rivalry_axes(decoder: np.ndarray, first: Any, second: Any) -> np.ndarray:
    """Equation 4: the unit difference of each pair's decoder rows, which the paper takes to be of unit length."""
    return unit(unit(decoder[first]) - unit(decoder[second]))


def feature_sizes(activations: sparse.csr_array, decoder: np.ndarray) -> sparse.csr_array:
    """Each activation times the length of its decoder row. An SAE can trade one for the other, but not change this."""
    lengths = np.linalg.norm(decoder, axis=1)[activations.indices]
    return sparse.csr_array((activations.data * lengths, activations.indices, activations.indptr), activations.shape)


def prompt_rivalry(activations: Any, decoder: Any, device: str = "cpu") -> np.ndarray:
    """Section 6.1: the 5th percentile of decoder cosines among each prompt's 50 most active features.

    A feature counts by its activation times the length of its decoder row, which in the paper's SAEs is 1.
    A prompt with fewer than two active features has no pair, and scores NaN.
    """
    matrix, directions = as_sparse(activations, "activations"), as_matrix(decoder, "decoder")
    if matrix.shape[1] != len(directions):
        raise RivalryError(
            f"activations has {matrix.shape[1]} features, but decoder has {len(directions)} rows: "
            "it must be [features, d_model]."
        )
    sizes = feature_sizes(matrix, directions)
    rows = (slice(*bounds) for bounds in pairwise(sizes.indptr))
    strongest = [sizes.indices[row][_strongest(sizes.data[row])] for row in rows]
    counts = np.array([len(features) for features in strongest])
    directions, scores = to_device(unit(directions), device), np.full(len(counts), np.nan)
    for count in np.unique(counts[counts > 1]).tolist():
        prompts = np.flatnonzero(counts == count)
        for some in np.split(prompts, range(_PROMPTS_AT_ONCE, len(prompts), _PROMPTS_AT_ONCE)):
            chosen = directions[np.stack([strongest[prompt] for prompt in some])]
            scores[some] = low_tails(take(chosen @ chosen.mT, to_device(pair_places(count), device)))
    return scores


def _strongest(values: np.ndarray) -> np.ndarray:
    """The places of the 50 largest that are active. A tie goes to the earlier one."""
    least = np.partition(values, -MOST_ACTIVE)[-MOST_ACTIVE] if len(values) > MOST_ACTIVE else 0
    places = np.flatnonzero((values >= least) & (values > ACTIVE_ABOVE))
    return places[np.argsort(-values[places], kind="stable")[:MOST_ACTIVE]]


def rankable(scores: np.ndarray) -> np.ndarray:
    """Per-prompt scores with no NaN. Where there is no pair nothing competes, which is the top of the scale."""
    return np.nan_to_num(scores, nan=1.0)
