"""The paper's equations, as pure functions on arrays."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from rivalry.errors import RivalryError

PERCENTILE = 5
ACTIVE_ABOVE = 0.01
MOST_ACTIVE = 50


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


def low_tail(values: np.ndarray) -> float:
    """The 5th percentile, or NaN where there are no values."""
    return float(np.percentile(values, PERCENTILE)) if len(values) else math.nan


def population_rivalry(activations: Any) -> float:
    """Equation 3: the 5th percentile of the correlations between the columns of [prompts, features]."""
    return low_tail(pair_correlations(activations)[2])


def unit(vectors: np.ndarray) -> np.ndarray:
    """Each row at length one. A zero row stays zero."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(norms > 0, norms, 1)


def rivalry_axes(decoder: np.ndarray, first: Any, second: Any) -> np.ndarray:
    """Equation 4: the unit difference of each pair's decoder rows."""
    return unit(decoder[first] - decoder[second])


def prompt_rivalry(activations: Any, decoder: Any) -> np.ndarray:
    """Section 6.1: the 5th percentile of decoder cosines among each prompt's 50 most active features.

    A prompt with fewer than two active features has no pair, and scores NaN.
    """
    matrix, directions = as_matrix(activations, "activations"), as_matrix(decoder, "decoder")
    if matrix.shape[1] != len(directions):
        raise RivalryError(
            f"activations has {matrix.shape[1]} features, but decoder has {len(directions)} rows: "
            "it must be [features, d_model]."
        )
    scores = np.empty(len(matrix))
    for prompt, row in enumerate(matrix):
        active = np.flatnonzero(row > ACTIVE_ABOVE)
        strongest = active[np.argsort(-row[active], kind="stable")[:MOST_ACTIVE]]
        rows = unit(directions[strongest])
        scores[prompt] = low_tail((rows @ rows.T)[np.triu_indices(len(rows), k=1)])
    return scores


def rankable(scores: np.ndarray) -> np.ndarray:
    """Per-prompt scores with no NaN. Where there is no pair nothing competes, which is the top of the scale."""
    return np.nan_to_num(scores, nan=1.0)
