"""Attention over a token tree, plugged into transformers' own model classes.

One mask over the whole tree would cost nodes x nodes, though a node sees only its ancestors. Here the new
nodes are cut into tiles of neighbours, and each tile attends to the ancestors of its own nodes alone.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AttentionInterface

from rivalry.engine.network import Network, replaced
from rivalry.engine.tree import Rows

_NAME = "rivalry_tree"
_TILE_SIZES = (1, 4, 16, 64, 256)
_FETCH_COST = 16  # fetching one key takes about as long as scoring it against this many queries


class KeyValues:
    """The keys and values of every computed node, for each attention module."""

    def __init__(self) -> None:
        self.keys: dict[nn.Module, Rows] = defaultdict(Rows)
        self.values: dict[nn.Module, Rows] = defaultdict(Rows)


class TreePass:
    """One forward pass. Each row of `paths` holds the slots that a new node sees, and ends with its own."""

    def __init__(self, network: Network, store: KeyValues, paths: np.ndarray) -> None:
        self.store = store
        self.calls = 0
        self._network = network
        self._slots = network.tensor(paths[:, -1].copy())
        self._total = int(paths.max()) + 1
        self._tile = min(_TILE_SIZES, key=lambda size: _cost(paths, size))
        seen, visible = _tile_keys(paths, self._tile)
        self._seen = network.tensor(seen)
        self._mask = torch.where(network.tensor(visible), 0.0, -torch.inf).to(network.dtype)[:, None]

    @contextmanager
    def active(self) -> Iterator[None]:
        previous = _current.set(self)
        try:
            with replaced(self._network.config, "_attn_implementation", _NAME):
                yield
        finally:
            _current.reset(previous)

    def attend(
        self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float, cap: float | None
    ) -> Tensor:
        self.calls += 1
        keys, values = self._fetch(self.store.keys[module], key), self._fetch(self.store.values[module], value)
        tiles, key_heads = keys.shape[:2]
        _, heads, count, size = query.shape
        sharing = heads // key_heads
        # Heads that share keys become extra queries, which spares a copy of the keys for each.
        queries = F.pad(query[0].transpose(0, 1), (0, 0, 0, 0, 0, tiles * self._tile - count))
        queries = queries.reshape(tiles, self._tile, key_heads, sharing, size).permute(0, 2, 3, 1, 4).flatten(2, 3)
        if self._mask.shape[2] != sharing * self._tile:
            self._mask = self._mask[:, :, : self._tile].repeat(1, 1, sharing, 1)
        if cap is None:
            mixed = F.scaled_dot_product_attention(queries, keys, values, self._mask, scale=scale)
        else:
            scores = torch.tanh(queries @ keys.mT * scale / cap) * cap + self._mask
            mixed = scores.softmax(-1, dtype=torch.float32).to(values.dtype) @ values
        mixed = mixed.unflatten(2, (sharing, self._tile)).permute(0, 3, 1, 2, 4)
        return mixed.reshape(1, tiles * self._tile, heads, -1)[:, :count]

    def _fetch(self, rows: Rows, new: Tensor) -> Tensor:
        rows.write(self._slots, new[0].transpose(0, 1), self._total)
        return rows.read(self._seen).transpose(1, 2)


def _tiled(paths: np.ndarray, size: int) -> np.ndarray:
    padded = np.pad(paths, ((0, -len(paths) % size), (0, 0)), mode="edge")
    return padded.reshape(len(padded) // size, -1)


def _cost(paths: np.ndarray, size: int) -> int:
    slots = np.sort(_tiled(paths, size))
    widest = (slots[:, 1:] != slots[:, :-1]).sum(axis=1).max() + 1
    return len(slots) * widest * (size + _FETCH_COST)


def _tile_keys(paths: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The slots [tiles, keys] that each tile needs, and which of them [tiles, size, keys] each node sees."""
    tiles = [np.unique(slots, return_inverse=True) for slots in _tiled(paths, size)]
    widest = max(len(slots) for slots, _ in tiles)
    seen = np.zeros((len(tiles), widest), dtype=np.int64)
    visible = np.zeros((len(tiles), size, widest), dtype=bool)
    for tile, (slots, places) in enumerate(tiles):
        seen[tile, : len(slots)] = slots
        np.put_along_axis(visible[tile], places.reshape(size, -1), True, axis=1)
    return seen, visible


def _tree_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any = None, **options: Any
) -> tuple[Tensor, None]:
    if any(options.get(name) is not None for name in ("s_aux", "position_bias", "alibi")):
        raise NotImplementedError("attention sinks and position biases")
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    return _current.get().attend(module, query, key, value, scale, options.get("softcap")), None


_current: ContextVar[TreePass] = ContextVar("tree_pass")
AttentionInterface.register(_NAME, _tree_attention)
