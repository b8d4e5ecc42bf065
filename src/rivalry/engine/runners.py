"""Runners compute the nodes of a tree. These two use plain batches, and `packed.py` has the fast one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rivalry.engine.network import Edit, Network
from rivalry.engine.rows import Rows
from rivalry.engine.tree import ROOT, UNSTEERED, Tree

Batches = Iterator[tuple[np.ndarray, Tensor]]
"""Some nodes, and their next-token logits."""


class Runner(ABC):
    """Computes nodes on demand, and keeps their outputs at `layers`. It either records or steers."""

    def __init__(
        self, network: Network, layers: Sequence[int] = (), steered: int | None = None, nodes: int = 0
    ) -> None:
        """`nodes` is the most that the tree is expected to have."""
        self.network = network
        self.tree = Tree()
        self.steered = steered
        self.vectors = torch.empty(0)
        """[vectors, width]. A node names the row that is added to its output at the layer `steered`."""
        self._recorded = {layer: Rows(nodes) for layer in layers}

    @abstractmethod
    def logits(self, nodes: np.ndarray) -> Batches:
        """For distinct, ascending `nodes`. Children of one parent come in that order."""

    def logits_at(self, nodes: Sequence[int], tokens: Tensor | None = None) -> Tensor:
        """In float32, for nodes in any order: of every token, or of each node's own `tokens` [nodes, t]."""
        places, parts = [], []
        for some, logits in self.logits(np.unique(nodes)):
            own = np.flatnonzero(np.isin(nodes, some))
            rows = self.network.tensor(np.searchsorted(some, np.take(nodes, own)))
            parts.append(logits[rows] if tokens is None else logits[rows[:, None], tokens[self.network.tensor(own)]])
            places.append(own)
        return torch.cat(parts)[self.network.tensor(np.argsort(np.concatenate(places)))].float()

    def states(self, nodes: Sequence[int] | np.ndarray) -> Tensor:
        """[nodes, layers, width], for nodes that have been computed."""
        rows = self.network.tensor(np.asarray(nodes))
        return torch.stack([states.read(rows).to(self.network.device) for states in self._recorded.values()], dim=1)

    def _recorder(self, store: Rows, nodes: np.ndarray, places: np.ndarray | slice = slice(None)) -> Edit:
        def record(hidden: Tensor) -> Tensor:
            store.write(self.network.tensor(nodes), hidden.flatten(0, 1)[places], len(self.tree))
            return hidden

        return record

    def _pushes(self, nodes: np.ndarray) -> Tensor:
        rows = self.network.tensor(np.take(self.tree.vectors, nodes))
        return self.vectors[rows] * (rows != UNSTEERED)[..., None]

    def _run_rows(self, rows: np.ndarray, keep: np.ndarray, **inputs: Any) -> tuple[Tensor, dict[str, Any]]:
        """One plain batch of nodes [texts, tokens]."""
        distinct, places = np.unique(rows, return_index=True)  # a node's first place is never padding
        edits = {layer: self._recorder(store, distinct, places) for layer, store in self._recorded.items()}
        if self.steered is not None:
            pushes = self._pushes(rows)
            edits[self.steered] = lambda hidden: hidden + pushes.to(hidden.device)
        tensor = self.network.tensor
        return self.network.forward(tensor(np.take(self.tree.tokens, rows)), tensor(keep), edits, **inputs)

    def _by_depth(self, nodes: np.ndarray) -> Iterator[np.ndarray]:
        """Batches of texts of one length, which need no padding."""
        depths = np.take(self.tree.depths, nodes)
        for depth in np.unique(depths):
            yield from even_batches(nodes[depths == depth], self.network.capacity.tokens_per_pass // (depth + 1))


class PlainRunner(Runner):
    """Runs each node's whole text. That is slow, and exact for any model."""

    def logits(self, nodes: np.ndarray) -> Batches:
        for batch in self._by_depth(nodes):
            paths = self.tree.paths(batch).numpy()
            yield batch, self._run_rows(paths, np.arange(1, len(batch) + 1) * paths.shape[1] - 1)[0]


class CachedRunner(PlainRunner):
    """Goes on from the model's own cache of the nodes asked for last, as beam search does."""

    _caches: Sequence[tuple[np.ndarray, dict[str, Any]]] = ()

    def logits(self, nodes: np.ndarray) -> Batches:
        parents = np.take(self.tree.parents, nodes)
        earlier, self._caches = list(self._caches), []
        cached = [node for batch, _ in earlier for node in batch]
        for batch in self._by_depth(np.setdiff1d(parents, [ROOT, *cached])):
            earlier.append((batch, self._run_rows(self.tree.paths(batch).numpy(), batch[:0], use_cache=True)[1]))
        yield from super().logits(nodes[parents == ROOT])
        while earlier:
            batch, cache = earlier.pop()
            children = np.isin(parents, batch)
            if children.any():
                (own,) = cache.values()
                with torch.inference_mode():
                    own.reorder_cache(self.network.tensor(np.searchsorted(batch, parents[children])))
                batch = nodes[children]
                logits, cache = self._run_rows(batch[:, None], np.arange(len(batch)), use_cache=True, **cache)
                self._caches.append((batch, cache))
                yield batch, logits


def even_batches(nodes: np.ndarray, most: int) -> list[np.ndarray]:
    """Batches of equal size: a small last one would waste a pass over the weights."""
    return np.array_split(nodes, -(-len(nodes) // max(most, 1))) if len(nodes) else []
