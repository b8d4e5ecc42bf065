"""Attention over a token tree, plugged into transformers' own model classes.

One mask over the whole tree would cost nodes x nodes, though a node sees only its ancestors. Here the new
nodes are cut into tiles of neighbours, and each tile attends to the ancestors of its own nodes alone.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface

from rivalry.engine.capacity import layer_sizes
from rivalry.engine.mixing import mix
from rivalry.engine.network import Network, replaced
from rivalry.engine.rows import Rows
from rivalry.engine.tiles import cut_into_tiles
from rivalry.engine.tree import Tree

_NAME = "rivalry_tree"
# All but cuDNN, which would plan anew for each shape.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class KeyValues:
    """The keys and values [slots, key heads, size] of every computed node, for each attention module."""

    def __init__(self, nodes: int) -> None:
        self._nodes = nodes
        self._rows: dict[nn.Module, tuple[Rows, Rows]] = {}

    def add(self, module: nn.Module, slots: slice, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Store new ones, and give all."""
        if module not in self._rows:
            self._rows[module] = Rows(self._nodes), Rows(self._nodes)
        all_keys, all_values = self._rows[module]
        all_keys.write(slots, keys, slots.stop)
        all_values.write(slots, values, slots.stop)
        return all_keys.data, all_values.data


class TreePass:
    """One forward pass over `nodes`. `slots` says where each node of the tree is stored, and theirs are consecutive.

    Without a `store`, the nodes are the whole tree, and gradients pass through their keys.
    """

    def __init__(self, network: Network, tree: Tree, nodes: np.ndarray, slots: np.ndarray, store: KeyValues | None):
        self.calls = 0
        self._network, self._store, self._slots = network, store, slice(slots[nodes[0]], slots[nodes[-1]] + 1)
        most_scores = network.capacity.scores_at_once // max(layer_sizes(network.config, "num_attention_heads"))
        self._bundles = cut_into_tiles(tree, slots, nodes, most_scores)

    @contextmanager
    def active(self) -> Iterator[None]:
        previous = _current.set(self)
        try:
            with without_masks(self._network), sdpa_kernel(_KERNELS):
                yield
        finally:
            _current.reset(previous)

    def attend(self, module: nn.Module, queries: Tensor, keys: Tensor, values: Tensor, **options: Any) -> Tensor:
        """All are [nodes, heads, size]. The options are those that transformers gives an attention function."""
        self.calls += 1
        (count, heads, size), key_heads, window = queries.shape, keys.shape[1], options.get("sliding_window")
        self._network.applies_window |= bool(window)
        scale, cap = options.get("scaling") or size**-0.5, options.get("softcap") if self._network.caps_scores else None
        if self._store:
            keys, values = self._store.add(module, self._slots, keys, values)
        mixed = values.new_empty(self._bundles[-1].places.stop, heads, values.shape[2])
        queries, keys, values = (each.flatten(0, 1) for each in (queries, keys, values))
        for tiles in self._bundles:
            # Heads that share keys become extra queries, which spares a copy of the keys for each.
            at = tiles.gather(heads, key_heads, window, queries)
            own_keys, own_values = F.embedding(at.keys, keys), F.embedding(at.keys, values)
            found = mix(F.embedding(at.queries, queries), own_keys, own_values, at.mask, scale, cap)
            by_node = found.unflatten(2, (-1, heads // key_heads)).transpose(1, 2)
            mixed[tiles.places].view_as(by_node).copy_(by_node)
        return mixed[:count]


def without_masks(network: Network) -> AbstractContextManager:
    """Put the tree's attention in place, for which transformers makes no mask."""
    return replaced(network.config, "_attn_implementation_internal", _NAME)


def _tree_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any = None, **options: Any
) -> tuple[Tensor, None]:
    """From [1, heads, nodes, size] to [1, nodes, heads, size]."""
    if any(options.get(name) is not None for name in ("s_aux", "position_bias", "alibi")):
        raise NotImplementedError("attention sinks and position biases")
    by_node = (each[0].transpose(0, 1) for each in (query, key, value))
    return _current.get().attend(module, *by_node, **options)[None], None


_current: ContextVar[TreePass] = ContextVar("tree_pass")
AttentionInterface.register(_NAME, _tree_attention)
