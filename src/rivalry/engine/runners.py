"""Two ways to compute the nodes of a tree: packed into one sequence, or as plain batches."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from rivalry.engine.attention import KeyValues, TreePass
from rivalry.engine.network import Edit, Network
from rivalry.engine.tree import ROOT, UNSTEERED, Rows, Tree


class Runner(ABC):
    """Computes nodes on demand, and keeps their outputs at `layers`. It either records or steers."""

    def __init__(self, network: Network, layers: Sequence[int] = (), steered: int | None = None) -> None:
        self.network = network
        self.tree = Tree()
        self.steered = steered
        self.vectors = torch.empty(0)
        """[vectors, width]. A node names the row that is added to its output at the layer `steered`."""
        self._recorded = {layer: Rows() for layer in layers}

    @abstractmethod
    def logits(self, nodes: np.ndarray) -> Iterator[Tensor]:
        """The next-token logits of distinct, ascending `nodes`, a batch at a time."""

    def logits_at(self, nodes: Sequence[int]) -> Tensor:
        """All at once, in float32, for nodes in any order."""
        distinct, places = np.unique(nodes, return_inverse=True)
        return torch.cat(list(self.logits(distinct)))[self.network.tensor(places)].float()

    def states(self, nodes: Sequence[int] | np.ndarray) -> Tensor:
        """[nodes, layers, width], for nodes that have been computed."""
        rows = self.network.tensor(np.asarray(nodes))
        return torch.stack([states.read(rows) for states in self._recorded.values()], dim=1)

    def _recorder(self, store: Rows, nodes: np.ndarray, places: Tensor | slice = slice(None)) -> Edit:
        def record(hidden: Tensor) -> Tensor:
            store.write(self.network.tensor(nodes), hidden.flatten(0, 1)[places], len(self.tree))
            return hidden

        return record

    def _pushes(self, nodes: np.ndarray) -> Tensor:
        rows = self.network.tensor(np.take(self.tree.vectors, nodes))
        return self.vectors[rows] * (rows != UNSTEERED)[..., None]


class PlainRunner(Runner):
    """Runs each node's whole text. Padding is on the right, where no causal model can see it."""

    def logits(self, nodes: np.ndarray) -> Iterator[Tensor]:
        longest = np.take(self.tree.depths, nodes).max() + 1
        for batch in _batches(nodes, max(1, self.network.tokens_per_pass // longest)):
            yield self._run(batch)

    def _run(self, nodes: np.ndarray) -> Tensor:
        tensor = self.network.tensor
        paths = self.tree.paths(nodes)
        distinct, places = np.unique(paths, return_index=True)  # a node's first place is never padding
        edits = {layer: self._recorder(store, distinct, tensor(places)) for layer, store in self._recorded.items()}
        if self.steered is not None:
            pushes = self._pushes(paths)
            edits[self.steered] = lambda hidden: hidden + pushes
        ends = np.arange(len(nodes)) * paths.shape[1] + np.take(self.tree.depths, nodes)
        tokens = tensor(np.take(self.tree.tokens, paths))
        return self.network.forward(tokens, tensor(ends), edits, attention_mask=torch.ones_like(tokens))


class PackedRunner(Runner):
    """Computes each node once. Under steering, the blocks up to the steered one run on unsteered twins only."""

    def __init__(self, network: Network, layers: Sequence[int] = (), steered: int | None = None) -> None:
        super().__init__(network, layers, steered)
        first_steered = 0 if steered is None else steered + 1
        self._lower = _Blocks(network, self.tree, range(first_steered))
        self._upper = _Blocks(network, self.tree, range(first_steered, len(network.blocks)))
        self._before_steering = Rows()

    def logits(self, nodes: np.ndarray) -> Iterator[Tensor]:
        pending = np.union1d(self._upper.missing(nodes), nodes)
        for batch in _batches(pending, self.network.tokens_per_pass):
            edits = {layer: self._recorder(store, batch) for layer, store in self._recorded.items()}
            if self.steered is not None:
                edits[self.steered] = self._steered_input(self.steered, batch)
            yield self._upper.run(batch, np.flatnonzero(np.isin(batch, nodes)), edits)

    def _steered_input(self, layer: int, nodes: np.ndarray) -> Edit:
        twins = np.take(self.tree.twins, nodes)
        for batch in _batches(self._lower.missing(twins), self.network.tokens_per_pass):
            self._lower.run(batch, batch[:0], {layer: self._recorder(self._before_steering, batch)})
        steered = self._before_steering.read(self.network.tensor(twins)) + self._pushes(nodes)
        return lambda _: steered[None]


class _Blocks:
    """A run of consecutive blocks, with the keys and values of the nodes that have passed through them."""

    def __init__(self, network: Network, tree: Tree, layers: range) -> None:
        self._network, self._tree, self._layers = network, tree, layers
        self._store = KeyValues()
        self._slots: dict[int, int] = {}

    def missing(self, nodes: np.ndarray) -> np.ndarray:
        """Those of `nodes` and their ancestors that have not been computed, parents first."""
        found: set[int] = set()
        for node in nodes.tolist():
            while node != ROOT and node not in self._slots and node not in found:
                found.add(node)
                node = self._tree.parents[node]
        return np.array(sorted(found), dtype=np.int64)

    def run(self, nodes: np.ndarray, keep: np.ndarray, edits: dict[int, Edit]) -> Tensor:
        network, tree = self._network, self._tree
        for node in nodes.tolist():
            self._slots.setdefault(node, len(self._slots))
        slots = np.zeros(len(tree), dtype=np.int64)
        slots[list(self._slots)] = list(self._slots.values())
        tree_pass = TreePass(network, self._store, slots[tree.paths(nodes)])
        tokens, positions = (network.tensor(np.take(field, nodes))[None] for field in (tree.tokens, tree.depths))
        skip = [layer for layer in range(len(network.blocks)) if layer not in self._layers]
        with tree_pass.active():
            logits = network.forward(tokens, network.tensor(keep), edits, skip, position_ids=positions)
        if tree_pass.calls != len(self._layers):
            raise NotImplementedError("blocks that mix tokens without standard attention")
        return logits


def _batches(nodes: np.ndarray, most: int) -> list[np.ndarray]:
    """Batches of equal size: a small last one would waste a pass over the weights."""
    return np.array_split(nodes, -(-len(nodes) // most)) if len(nodes) else []


def packing_is_exact(network: Network, tokens: Sequence[int]) -> bool:
    """Try a small steered tree both ways. `tokens` is any ordinary text of five tokens or more."""
    vector = torch.linspace(-0.01, 0.01, network.config.hidden_size)[None].to(network.device, network.dtype)

    def probe(kind: type[Runner]) -> Tensor:
        runner = kind(network, steered=(len(network.blocks) - 1) // 2)
        runner.vectors = vector
        ends = [runner.tree.insert(text) for text in (tokens, [*tokens[:2], *tokens[3:]], tokens[1:4])]
        first = runner.logits_at(ends)
        steered = [runner.tree.child(end, tokens[1], 0) for end in ends]
        logits = torch.cat([first, runner.logits_at(steered)])
        return logits - logits.mean(-1, keepdim=True)

    plain = probe(PlainRunner)
    try:
        packed = probe(PackedRunner)
    except Exception:  # a model that can't take a tree may fail in any way, and plain batches serve it
        return False
    tolerance = 1e-3 if network.dtype == torch.float32 else 0.15
    return bool((packed - plain).norm() <= tolerance * plain.norm())
