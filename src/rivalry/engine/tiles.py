"""Which keys each of a pass's nodes sees. Neighbours share most of their ancestors, so a tile lists those once.

Three nodes whose paths are [0 1 2], [0 1 3] and [0 4] make a tile with the keys [0 1 2 3 4]. Each node keeps the
start of the path before it, and lists the rest of its own. So a key is seen from the node that lists it, until one
keeps too little:

    path     keeps    lists    sees
    0 1 2    0        0 1 2    0 1 2 . .
    0 1 3    2        3        0 1 . 3 .
    0 4      1        4        0 . . . 4

The lists are made on the host, and the masks on the device.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rivalry.engine.transfers import send
from rivalry.engine.tree import Tree

_SIZES = (1, 4, 8, 16, 32, 64, 128, 256)
_FETCH_COST = 16  # fetching one key takes about as long as scoring it against this many queries
_KEY_MULTIPLE = 16  # kernels are fastest on whole blocks
_LONG_OPENING = 256  # a shorter one is not worth leaving out of the mask
_ALL = 2**30
_LARGEST_TILE = 8  # in bundles


class Gather(NamedTuple):
    """Where a bundle finds its queries and keys, in tensors that have a row for each head of each node."""

    queries: Tensor
    """[tiles, key heads, size x heads that share each]"""
    keys: Tensor
    """[tiles, key heads, width]"""
    mask: Tensor
    """[tiles, 1, size x heads that share each, the last keys]: to add to their scores. All see the others."""


class Tiles:
    """A bundle of consecutive tiles, each with `size` nodes and `width` keys."""

    def __init__(self, tree: Tree, slots: np.ndarray, nodes: np.ndarray, kept: np.ndarray, places: slice, size: int):
        """`nodes` and `kept` are the whole pass's, and `places` says which of them are in this bundle."""
        self.places, nodes, kept = places, nodes[places], kept[places]
        depths = np.take(tree.depths, nodes)
        counts = depths + 1 - kept * (np.arange(len(nodes)) % size > 0)
        starts = np.cumsum(counts) - counts
        listers = np.repeat(np.arange(len(nodes)), counts)
        behind = (starts + counts - 1)[listers] - np.arange(len(listers))
        tiles, columns = listers // size, np.arange(len(listers)) - starts[listers - listers % size]
        # Each key's slot, depth and lister. Padding has a lister past the tile's end, so that no node sees it.
        self._keys = np.zeros((3, tiles[-1] + 1, _whole_blocks(columns.max() + 1)), dtype=np.int64)
        self._keys[2] = size
        found = slots[tree.ancestors(nodes[listers], behind)]
        self._keys[:, tiles, columns] = found, depths[listers] - behind, listers % size
        # Each node's place, depth and kept keys. The last node is repeated to fill its tile, and keeps all.
        filled = np.arange(len(nodes) + -len(nodes) % size).reshape(-1, size)
        real = np.minimum(filled, len(nodes) - 1)
        keeps = np.where(filled == real, kept[real], depths[real] + 1)
        self._nodes = np.stack([places.start + real, depths[real], keeps])
        self._seen_by_all = int(keeps[:, 1:].min(initial=depths.min())) // _LONG_OPENING * _LONG_OPENING
        self._made: dict[tuple, Gather] = {}

    def gather(self, heads: int, key_heads: int, window: int | None, like: Tensor) -> Gather:
        kind = (heads, key_heads, window, like.dtype, like.device)
        if kind not in self._made:
            device, sharing = like.device, heads // key_heads
            keys = send(self._keys, device)[:, :, None]
            _, key_depths, listers = keys[..., 0 if window else self._seen_by_all :]
            places, depths, kept = send(self._nodes, device)[..., None]
            # [tiles, node, lister]: how much of the lister's path is left at the node.
            turns = torch.arange(places.shape[1] + 1, device=device)
            since = turns[:-1, None] - turns
            left = torch.where(since > 0, kept, _ALL).cummin(1).values * (since >= 0)
            seen = key_depths.int() < left.int().gather(2, listers.expand(-1, len(since), -1))
            if window:
                seen &= depths - key_depths < window
            mask = torch.where(seen, like.new_zeros(()), -torch.inf)[:, :, None].expand(-1, -1, sharing, -1)
            head_numbers = torch.arange(heads, device=device)
            self._made[kind] = Gather(
                (places[:, None] * heads + head_numbers.view(key_heads, 1, sharing)).flatten(2),
                keys[0] * key_heads + head_numbers[:key_heads, None],
                mask.flatten(1, 2)[:, None],
            )
        return self._made[kind]


def cut_into_tiles(tree: Tree, slots: np.ndarray, nodes: np.ndarray, most_scores: int) -> list[Tiles]:
    """Tiles of the cheapest size, in bundles of about `most_scores` attention scores for each head."""
    kept, all_keys = tree.shared_lengths(nodes, np.roll(nodes, 1)), np.take(tree.depths, nodes) + 1

    def widths(size: int) -> np.ndarray:
        firsts = np.arange(0, len(nodes), size)
        return _whole_blocks(np.add.reduceat(all_keys - kept, firsts) + kept[firsts])

    fitting = [size for size in _SIZES if size == 1 or size * all_keys.max() <= _LARGEST_TILE * most_scores]
    size = min(fitting, key=lambda size: widths(size).sum() * (size + _FETCH_COST))
    bundles, start, rest = [], 0, widths(size)
    while len(rest):
        padded = np.maximum.accumulate(rest) * np.arange(1, len(rest) + 1)
        # A bundle is as wide as its widest tile, so it ends where that would waste more than a new one costs.
        fits = np.maximum(padded, 16 * (padded - rest.cumsum())) * (size + _FETCH_COST) <= most_scores
        count = max(1, int(fits.sum()))
        bundles.append(Tiles(tree, slots, nodes, kept, slice(start, start + count * size), size))
        start, rest = start + count * size, rest[count:]
    return bundles


def _whole_blocks(keys: np.ndarray) -> np.ndarray:
    return keys + -keys % _KEY_MULTIPLE
