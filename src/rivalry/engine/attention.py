"""Attention over a token tree, plugged into transformers' own model classes.

One mask over the whole tree would cost nodes x nodes, though a node sees only its ancestors. Here the new
nodes are cut into tiles of neighbours, and each tile attends to the ancestors of its own nodes alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface

from rivalry.engine.capacity import layer_sizes
from rivalry.engine.network import Network, replaced
from rivalry.engine.rows import Rows
from rivalry.engine.tiles import Tiles, cut_into_tiles

_NAME = "rivalry_tree"
# All but cuDNN, which would plan anew for each shape.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class KeyValues:
    """The keys and values of every computed node, for each attention module. A row is one head of one node."""

    def __init__(self, nodes: int) -> None:
        self._nodes = nodes
        self._rows: dict[nn.Module, tuple[Rows, Rows]] = {}

    def of(self, module: nn.Module, heads: int) -> tuple[Rows, Rows]:
        if module not in self._rows:
            self._rows[module] = Rows(self._nodes * heads), Rows(self._nodes * heads)
        return self._rows[module]


class TreePass:
    """One forward pass. Each row of `paths` holds the slots that a new node sees, and ends with its own."""

    def __init__(self, network: Network, store: KeyValues, paths: Tensor, depths: Tensor, slots_used: int) -> None:
        self.calls = 0
        self._network, self._store, self._slots, self._slots_used = network, store, paths[:, -1], slots_used
        most_scores = network.capacity.scores_at_once // max(layer_sizes(network.config, "num_attention_heads"))
        self._bundles = cut_into_tiles(paths, depths, most_scores)

    @contextmanager
    def active(self) -> Iterator[None]:
        previous = _current.set(self)
        try:
            with replaced(self._network.config, "_attn_implementation_internal", _NAME):
                yield
        finally:
            _current.reset(previous)

    def attend(self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]) -> Tensor:
        """From [1, heads, nodes, size] to [1, nodes, heads, size]."""
        self.calls += 1
        self._network.applies_window |= bool(options.get("sliding_window"))
        if not self._network.caps_scores:
            options = options | {"softcap": None}
        key_heads = key.shape[1]
        rows = (self._slots[:, None] * key_heads + torch.arange(key_heads, device=self._slots.device)).flatten()
        keys, values = self._store.of(module, key_heads)
        for store, new in ((keys, key), (values, value)):
            store.write(rows, new[0].transpose(0, 1).flatten(0, 1), self._slots_used * key_heads)
        queries = query[0].transpose(0, 1).unflatten(1, (key_heads, -1))
        parts = [_mix(tiles, queries[tiles.nodes], keys, values, options) for tiles in self._bundles]
        return torch.cat(parts).flatten(1, 2)[None]


def _mix(tiles: Tiles, queries: Tensor, all_keys: Rows, all_values: Rows, options: dict[str, Any]) -> Tensor:
    """Attention for queries [nodes, key heads, heads that share each, size]."""
    count, key_heads, sharing, size = queries.shape
    rows, mask = tiles.rows_and_mask(key_heads, sharing, options.get("sliding_window"), queries.dtype, queries.device)
    keys, values = all_keys.read(rows), all_values.read(rows)
    # Heads that share keys become extra queries, which spares a copy of the keys for each.
    queries = F.pad(queries, (0, 0, 0, 0, 0, 0, 0, -count % tiles.size))
    queries = queries.unflatten(0, (-1, tiles.size)).transpose(1, 2).flatten(2, 3)
    scale, cap = options.get("scaling") or size**-0.5, options.get("softcap")
    if cap is None and (queries.device.type != "cpu" or queries.dtype == torch.float32):
        with sdpa_kernel(_KERNELS):
            mixed = F.scaled_dot_product_attention(queries, keys, values, mask, scale=scale)
    else:  # the fused kernel can't cap scores, and in bfloat16 on a CPU it takes over twice as long
        scores = queries @ keys.mT
        scores = mask.add(scores, alpha=scale) if cap is None else mask.add((scores * (scale / cap)).tanh(), alpha=cap)
        mixed = scores.softmax(-1) @ values
    return mixed.unflatten(2, (tiles.size, sharing)).transpose(1, 2).flatten(0, 1)[:count]


def _tree_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any = None, **options: Any
) -> tuple[Tensor, None]:
    if any(options.get(name) is not None for name in ("s_aux", "position_bias", "alibi")):
        raise NotImplementedError("attention sinks and position biases")
    return _current.get().attend(module, query, key, value, options), None


_current: ContextVar[TreePass] = ContextVar("tree_pass")
AttentionInterface.register(_NAME, _tree_attention)
