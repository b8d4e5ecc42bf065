"""Groups of questions, and conditions that are balanced within them."""

from typing import Any

import numpy as np

from rivalry.errors import RivalryError

_STRATUM = 6


def codes(groups: Any, count: int) -> np.ndarray:
    """Groups of any kind as 0, 1, 2, ... With none, all `count` rows form one."""
    if groups is None:
        return np.zeros(count, dtype=np.int64)
    labels = groups.tolist() if hasattr(groups, "tolist") else list(groups)
    if len(labels) != count:
        raise RivalryError(f"There are {len(labels)} groups for {count} prompts.")
    return np.unique([str(label) for label in labels], return_inverse=True)[1]


def pool_rare(groups: np.ndarray, fewest: int) -> np.ndarray:
    """The same codes, but with one for all the groups of under `fewest` rows."""
    return np.unique(np.where(np.bincount(groups)[groups] >= fewest, groups, -1), return_inverse=True)[1]


def evenly_split(labels: np.ndarray, groups: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The most rows that give each group as many true labels as false ones."""
    kept = []
    for group in np.unique(groups):
        sides = [random.permutation(np.flatnonzero((groups == group) & (labels == side))) for side in (True, False)]
        kept += [rows[: min(map(len, sides))] for rows in sides]
    return np.sort(np.concatenate(kept))


def centre_within(matrix: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each row less the mean of its group."""
    centred = matrix.astype(np.float64)
    for group in np.unique(groups):
        centred[groups == group] -= centred[groups == group].mean(axis=0)
    return centred


def balanced_thirds(
    scores: np.ndarray, groups: np.ndarray, lengths: np.ndarray, share: float = 1 / 3
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's side (1 high, -1 low, 0 neither) and its stratum: about six rows of one group and like length.

    Each stratum gives both sides equally many rows, and never two of equal score. Ties go by row order.
    Strata are small because a difference in length that is left within them passes for one in rivalry.
    """
    sides, strata = np.zeros((2, len(scores)), dtype=np.int64)
    stratum = 0
    for group in np.unique(groups):
        members = np.flatnonzero((groups == group) & ~np.isnan(scores))
        members = members[np.argsort(lengths[members], kind="stable")]
        for rows in np.split(members, range(_STRATUM, len(members) - _STRATUM // 2 + 1, _STRATUM)):
            rows = np.sort(rows)
            ranked = rows[np.argsort(scores[rows], kind="stable")]
            count = int(share * len(rows) + 1e-9)
            low, high = ranked[:count], ranked[::-1][:count]
            apart = scores[high] > scores[low]
            sides[low[apart]], sides[high[apart]] = -1, 1
            strata[rows] = stratum
            stratum += 1
    return sides, strata
