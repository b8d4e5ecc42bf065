"""The paper's test of rivalry. It treats correlations as independent, and they are not: see docs/method.md."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from scipy import sparse

from rivalry.stats.measures import ACTIVE_ABOVE, pair_correlations

SAMPLED_FEATURES = 300


@dataclass(frozen=True)
class SampledPairs:
    """Each pair's two features, and their correlation."""

    first: np.ndarray
    second: np.ndarray
    correlations: np.ndarray


def sample_pairs(activations: Any, random: np.random.Generator) -> SampledPairs:
    """All pairs among 300 random features that are active on average in one condition."""
    active = np.flatnonzero(np.asarray(activations.sum(axis=0)) > ACTIVE_ABOVE * activations.shape[0])
    features = np.sort(random.permutation(active)[:SAMPLED_FEATURES])
    columns = activations[:, features]
    first, second, correlations = pair_correlations(columns.toarray() if sparse.issparse(columns) else columns)
    return SampledPairs(features[first], features[second], correlations)


def mann_whitney_p(ambiguous: SampledPairs, unambiguous: SampledPairs) -> float:
    """One-sided: that the ambiguous condition's correlations are the lower."""
    if not len(ambiguous.correlations) or not len(unambiguous.correlations):
        return np.nan
    return float(scipy.stats.mannwhitneyu(ambiguous.correlations, unambiguous.correlations, alternative="less").pvalue)
