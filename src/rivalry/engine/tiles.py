"""Which keys each of a pass's nodes sees. Neighbours share most of their ancestors, so a tile lists those once.

Three nodes whose paths are [0 1 2], [0 1 3] and [0 4] make a tile with the keys [0 1 2 3 4]. A path lists only the
keys in which it differs from the path before it, and finds the others where that one did:

    paths     new keys    columns seen
    0 1 2     0 1 2       1 2 3
    0 1 3     . . 3       1 2 4
    0 4       . 4         1 5
"""

import numpy as np
import torch
from torch import Tensor

_SIZES = (1, 4, 16, 64, 256)
_FETCH_COST = 16  # fetching one key takes about as long as scoring it against this many queries
_KEY_MULTIPLE = 16  # kernels are fastest on whole blocks
_UNSEEN = 2**31 - 1


class Tiles:
    """Consecutive tiles of `size` nodes, each with `width` keys. `paths` is [nodes, longest], and holds slots."""

    def __init__(self, paths: Tensor, depths: Tensor, nodes: slice, size: int, width: int) -> None:
        self.nodes, self.size = nodes, size
        paths, depths = paths[nodes, :width], depths[nodes]
        filled = torch.arange(len(paths) + -len(paths) % size, device=paths.device).clamp(max=len(paths) - 1)
        filled = filled.view(-1, size)
        paths, distances = paths[filled], _distances(paths, depths)[filled]
        new = distances >= 0
        new[:, 1:] &= paths[:, 1:] != paths[:, :-1]
        # Each new key takes the next column, from 1. Column 0 takes whatever is not a key, and is dropped.
        columns = new.flatten(1).cumsum(1).view_as(new) * new
        self._slots = paths.new_zeros(len(paths), width + 1).scatter_(1, columns.flatten(1), paths.flatten(1))[:, 1:]
        seen = columns.cummax(1).values * (distances >= 0)
        self._distances = distances.new_full((len(paths), size, width + 1), _UNSEEN).scatter_(2, seen, distances)
        self._made: dict[tuple, tuple[Tensor, Tensor]] = {}

    def rows_and_mask(
        self, key_heads: int, sharing: int, window: int | None, dtype: torch.dtype, device: torch.device
    ) -> tuple[Tensor, Tensor]:
        """The store's rows [tiles, key heads, width], and what to add to scores [tiles, 1, size x sharing, width]."""
        kind = (key_heads, sharing, window, dtype, device)
        if kind not in self._made:
            rows = self._slots.to(device)[:, None] * key_heads + torch.arange(key_heads, device=device)[:, None]
            mask = torch.where(self._distances[..., 1:] < (window or _UNSEEN), 0.0, -torch.inf).to(device, dtype)
            self._made[kind] = rows, mask.repeat_interleave(sharing, dim=1)[:, None]
        return self._made[kind]


def cut_into_tiles(paths: Tensor, depths: Tensor, most_scores: int) -> list[Tiles]:
    """Tiles of the cheapest size, in bundles of at most `most_scores` attention scores for each head."""
    differing = (paths != paths.roll(1, dims=0)) & (_distances(paths, depths) >= 0)
    new_keys, all_keys = differing.sum(1).cpu().numpy(), depths.cpu().numpy() + 1

    def widths(size: int) -> np.ndarray:
        firsts = np.arange(0, len(paths), size)
        keys = np.add.reduceat(new_keys, firsts) - new_keys[firsts] + all_keys[firsts]
        return keys + -keys % _KEY_MULTIPLE

    size = min(_SIZES, key=lambda size: widths(size).sum() * (size + _FETCH_COST))
    bundles, start, rest = [], 0, widths(size)
    while len(rest):
        widest = np.maximum.accumulate(rest)
        count = max(1, (widest * np.arange(1, len(rest) + 1) * (size + _FETCH_COST) <= most_scores).sum())
        bundles.append(Tiles(paths, depths, slice(start, start + count * size), size, int(widest[count - 1])))
        start, rest = start + count * size, rest[count:]
    return bundles


def _distances(paths: Tensor, depths: Tensor) -> Tensor:
    """How far each entry of a path lies behind its node. Padding is negative."""
    return (depths[:, None] - torch.arange(paths.shape[1], device=paths.device)).int()
