"""Runners compute the nodes of a tree. These two use plain batches, and `packed.py` has the fast one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from torch import Tensor

from rivalry.engine.edits import Edits
from rivalry.engine.network import Hook, Network, Output
from rivalry.engine.rows import Rows
from rivalry.engine.transfers import fetch, send
from rivalry.engine.tree import ROOT, Tree

Batches = Iterator[tuple[np.ndarray, Tensor]]
"""Some nodes, ascending, and their next-token logits."""


@dataclass(frozen=True)
class Wanted:
    """What a call needs of the model."""

    layers: Sequence[int] = ()
    """The blocks whose output is kept."""
    logits: bool = True

    @property
    def last_block(self) -> int | None:
        """The block after which a pass may stop."""
        return None if self.logits else max(self.layers)


class Runner(ABC):
    """Computes nodes on demand, makes their edits, and keeps their states."""

    def __init__(self, network: Network, edits: Edits, wanted: Wanted, expected_nodes: int = 0) -> None:
        self.network, self.tree, self._wanted = network, Tree(edits), wanted
        self._recorded = {layer: Rows(expected_nodes) for layer in wanted.layers}

    @abstractmethod
    def compute(self, ends: np.ndarray, asked: np.ndarray) -> Batches:
        """Compute the texts that end at `ends`, and give the logits of `asked`, which lie on those texts.

        Both are distinct and ascending. Children of one parent come in that order.
        """

    def logits(self, ends: np.ndarray, asked: np.ndarray) -> Batches:
        """The same, a few rows at a time: float32 copies of a whole pass's logits would not fit the cache."""
        size = self.network.capacity.logit_rows
        for nodes, logits in self.compute(ends, asked):
            for start in range(0, len(nodes), size):
                yield nodes[start : start + size], logits[start : start + size]

    def states(self, nodes: np.ndarray, counts: Sequence[int]) -> list[dict[int, np.ndarray]]:
        """The states [count, width] of computed nodes by layer, for each run of them that `counts` marks off."""
        nothing = dict.fromkeys(self._recorded, np.empty((0, self.network.config.hidden_size), np.float32))
        found, tensor = nothing, self.network.tensor
        if len(nodes):  # or else a GPU need not be waited for
            read = (store.read(tensor(self._store_rows(layer, nodes))) for layer, store in self._recorded.items())
            found = dict(zip(self._recorded, fetch(read), strict=True))
        return [
            {layer: states[start:end] for layer, states in found.items()} if start < end else nothing.copy()
            for start, end in pairwise(accumulate(counts, initial=0))
        ]

    def _store_rows(self, layer: int, nodes: np.ndarray) -> np.ndarray:
        return nodes


class PlainRunner(Runner):
    """Runs each text whole. That is slow, and exact for any model."""

    def compute(self, ends: np.ndarray, asked: np.ndarray) -> Batches:
        for batch in self._by_depth(ends):
            paths = self.tree.paths(batch)
            here, places, _ = np.intersect1d(paths, asked, return_indices=True)
            asked = np.setdiff1d(asked, here)
            yield here, self._run(paths, places).logits

    def _run(self, paths: np.ndarray, keep: np.ndarray, **inputs: Any) -> Output:
        """One batch of nodes [texts, tokens]."""
        layers = {*self._recorded, *self.tree.edit_table.layers}
        hooks: dict[int, Hook] = {layer: partial(self._edit_and_record, layer, paths.ravel()) for layer in layers}
        tokens, tensor = np.take(self.tree.tokens, paths), self.network.tensor
        return self.network.forward(tensor(tokens), tensor(keep), hooks, last_block=self._wanted.last_block, **inputs)

    def _edit_and_record(self, layer: int, nodes: np.ndarray, states: Tensor) -> Tensor:
        states = self.tree.edit_table.apply(layer, np.take(self.tree.edits, nodes), states)
        if layer in self._recorded:
            distinct, places = np.unique(nodes, return_index=True)
            rows, places = send(np.stack([distinct, places]), states.device)
            self._recorded[layer].write(rows, states[places], len(self.tree))
        return states

    def _by_depth(self, nodes: np.ndarray) -> Iterator[np.ndarray]:
        """Batches of texts of one length, which need no padding."""
        depths = np.take(self.tree.depths, nodes)
        for depth in np.unique(depths):
            yield from even_batches(nodes[depths == depth], self.network.capacity.tokens_per_pass // (depth + 1))


class CachedRunner(PlainRunner):
    """For decoding alone. Goes on from the model's cache of the nodes asked for last, as beam search does."""

    _caches: Sequence[tuple[np.ndarray, dict[str, Any]]] = ()

    def compute(self, ends: np.ndarray, asked: np.ndarray) -> Batches:
        parents = np.take(self.tree.parents, ends)
        earlier, self._caches = list(self._caches), []
        cached = [node for batch, _ in earlier for node in batch]
        for batch in self._by_depth(np.setdiff1d(parents, [ROOT, *cached])):
            earlier.append((batch, self._run(self.tree.paths(batch), batch[:0], use_cache=True).cache))
        yield from super().compute(ends[parents == ROOT], ends[parents == ROOT])
        while earlier:
            batch, cache = earlier.pop()
            children = np.isin(parents, batch)
            if children.any():
                (entries,) = cache.values()
                entries.reorder_cache(self.network.tensor(np.searchsorted(batch, parents[children])))
                batch = ends[children]
                output = self._run(batch[:, None], np.arange(len(batch)), use_cache=True, **cache)
                self._caches.append((batch, output.cache))
                yield batch, output.logits


def even_batches(nodes: np.ndarray, most: int) -> list[np.ndarray]:
    """Batches of equal size: a small last one would waste a pass over the weights."""
    return np.array_split(nodes, min(-(-len(nodes) // max(most, 1)), len(nodes))) if len(nodes) else []
