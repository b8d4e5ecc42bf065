"""The fast runner: new nodes are packed into one sequence, in which each sees its ancestors alone."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from rivalry.engine.attention import KeyValues, TreePass
from rivalry.engine.network import Edit, Network
from rivalry.engine.rows import Rows
from rivalry.engine.runners import Batches, Runner, even_batches
from rivalry.engine.tree import ROOT, Tree

_NO_SLOT = -1


class PackedRunner(Runner):
    """Computes each node once. Under steering, the blocks up to the steered one run on unsteered twins only."""

    def __init__(
        self, network: Network, layers: Sequence[int] = (), steered: int | None = None, nodes: int = 0
    ) -> None:
        super().__init__(network, layers, steered, nodes)
        first_steered = 0 if steered is None else steered + 1
        self._lower = _Blocks(network, self.tree, range(first_steered), 0)
        self._upper = _Blocks(network, self.tree, range(first_steered, len(network.blocks)), nodes)
        self._before_steering = Rows(0)

    def logits(self, nodes: np.ndarray) -> Batches:
        pending, most = np.union1d(self._upper.missing(nodes), nodes), self.network.capacity.tokens_per_pass
        if self.steered is not None:
            for batch in even_batches(self._lower.missing(np.take(self.tree.twins, pending)), most):
                self._lower.run(batch, batch[:0], {self.steered: self._recorder(self._before_steering, batch)})
        for batch in even_batches(pending, most):
            edits = {layer: self._recorder(store, batch) for layer, store in self._recorded.items()}
            if self.steered is not None:
                edits[self.steered] = self._steered_input(batch)
            asked = np.flatnonzero(np.isin(batch, nodes))
            yield batch[asked], self._upper.run(batch, asked, edits)

    def _steered_input(self, nodes: np.ndarray) -> Edit:
        before = self._before_steering.read(self.network.tensor(np.take(self.tree.twins, nodes)))
        steered = before + self._pushes(nodes).to(before.device)
        return lambda _: steered[None]


class _Blocks:
    """A run of consecutive blocks, with the keys and values of the nodes that have passed through them."""

    def __init__(self, network: Network, tree: Tree, layers: range, nodes: int) -> None:
        self._network, self._tree, self._layers = network, tree, layers
        self._store = KeyValues(nodes)
        self._slots = np.empty(0, dtype=np.int64)
        self._slots_used = 0

    def missing(self, nodes: np.ndarray) -> np.ndarray:
        """Those of `nodes` and their ancestors that have not been computed, parents first."""
        self._slots = np.pad(self._slots, (0, len(self._tree) - len(self._slots)), constant_values=_NO_SLOT)
        wanted = np.zeros(len(self._tree), dtype=bool)
        while len(nodes := nodes[(nodes != ROOT) & (self._slots[nodes] == _NO_SLOT) & ~wanted[nodes]]):
            wanted[nodes] = True
            nodes = np.take(self._tree.parents, nodes)
        return np.flatnonzero(wanted)

    def run(self, nodes: np.ndarray, keep: np.ndarray, edits: dict[int, Edit]) -> Tensor:
        network, tree = self._network, self._tree
        new = nodes[self._slots[nodes] == _NO_SLOT]
        self._slots[new] = self._slots_used + np.arange(len(new))
        self._slots_used += len(new)
        tokens, depths = (network.tensor(np.take(field, nodes)) for field in (tree.tokens, tree.depths))
        paths = network.tensor(self._slots)[tree.paths(nodes, network.device)]
        tree_pass = TreePass(network, self._store, paths, depths, self._slots_used)
        skip = [layer for layer in range(len(network.blocks)) if layer not in self._layers]
        with tree_pass.active():
            logits, _ = network.forward(tokens[None], network.tensor(keep), edits, skip, position_ids=depths[None])
        if tree_pass.calls != len(self._layers):
            raise NotImplementedError("blocks that mix tokens without standard attention")
        return logits
