"""Groups of questions, and conditions that are balanced within them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from rivalry.errors import RivalryError

RARE_BELOW = 20
POOLED = "(rare groups)"
_STRATUM = 30


def codes(groups: Any, count: int) -> np.ndarray:
    """Groups of any kind as 0, 1, 2, ... With none, all `count` rows form one."""
    if groups is None:
        return np.zeros(count, dtype=np.int64)
    labels = groups.tolist() if hasattr(groups, "tolist") else list(groups)
    if len(labels) != count:
        raise RivalryError(f"There are {len(labels)} groups for {count} prompts.")
    return np.unique([str(label) for label in labels], return_inverse=True)[1]


def pool_rare(groups: Sequence[str]) -> list[str]:
    sizes = Counter(groups)
    return [group if sizes[group] >= RARE_BELOW else POOLED for group in groups]


def centre_within(matrix: np.ndarray, groups: np.ndarray) -> np.ndarray:
    centred = matrix.astype(np.float64)
    for group in np.unique(groups):
        centred[groups == group] -= centred[groups == group].mean(axis=0)
    return centred


def balanced_thirds(
    scores: np.ndarray, groups: np.ndarray, lengths: np.ndarray, share: float = 1 / 3
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's side (1 high, -1 low, 0 neither) and its stratum: about 30 rows of one group and like length.

    Each stratum gives both sides equally many rows, and never two of equal score. Ties go by row order.
    """
    sides, strata = np.zeros((2, len(scores)), dtype=np.int64)
    stratum = 0
    for group in np.unique(groups):
        members = np.flatnonzero((groups == group) & ~np.isnan(scores))
        members = members[np.argsort(lengths[members], kind="stable")]
        for rows in np.array_split(members, max(1, len(members) // _STRATUM)):
            rows = np.sort(rows)
            ranked = rows[np.argsort(scores[rows], kind="stable")]
            count = int(share * len(rows) + 1e-9)
            low, high = ranked[:count], ranked[::-1][:count]
            apart = scores[high] > scores[low]
            sides[low[apart]], sides[high[apart]] = -1, 1
            strata[rows] = stratum
            stratum += 1
    return sides, strata
