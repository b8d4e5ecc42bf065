"""The fast runner: new nodes are packed into one sequence, in which each sees its ancestors alone.

The blocks are cut into segments after each edited layer. With edits at layer 12 of 30, blocks 0 to 12 run on
unedited twins only, once for a whole sweep. Blocks 13 to 29 start from those twins' outputs, with the edits made.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
from torch import Tensor

from rivalry.engine.attention import KeyValues, TreePass, without_masks
from rivalry.engine.edits import Edits
from rivalry.engine.fused import fused_blocks
from rivalry.engine.network import Hook, Network
from rivalry.engine.rows import Rows
from rivalry.engine.runners import Batches, Runner, Wanted, even_batches
from rivalry.engine.sharing import pass_size, with_pauses
from rivalry.engine.transfers import send
from rivalry.engine.tree import Tree

_NO_SLOT = -1


class _Segment:
    """Consecutive blocks, and what the nodes that passed through them left behind. Each node has a slot there."""

    def __init__(self, blocks: range, below: "_Segment | None", expected_nodes: int) -> None:
        self.blocks, self.below = blocks, below
        self.key_values, self.outputs = KeyValues(expected_nodes), Rows(expected_nodes)
        self.slots = np.empty(0, dtype=np.int64)
        self.slots_used = 0

    def missing(self, tree: Tree, nodes: np.ndarray) -> np.ndarray:
        """Those of `nodes` and their ancestors that have not been computed, parents first."""
        self.slots = np.pad(self.slots, (0, len(tree) - len(self.slots)), constant_values=_NO_SLOT)
        return tree.with_ancestors(nodes, self.slots != _NO_SLOT)

    def give_slots(self, nodes: np.ndarray) -> slice:
        """Consecutive ones, even to a node that is computed again, so that storing is a plain copy."""
        start, self.slots_used = self.slots_used, self.slots_used + len(nodes)
        self.slots[nodes] = np.arange(start, self.slots_used)
        return slice(start, self.slots_used)

    def slots_of_twins(self, tree: Tree, nodes: np.ndarray) -> np.ndarray:
        return self.slots[tree.twins_below(self.blocks.start, nodes)]


class PackedRunner(Runner):
    """Computes each node once."""

    def __init__(self, network: Network, edits: Edits, wanted: Wanted, expected_nodes: int = 0) -> None:
        super().__init__(network, edits, wanted, expected_nodes)
        last = len(network.blocks) - 1 if wanted.last_block is None else wanted.last_block
        self._segments: list[_Segment] = []
        for before, end in pairwise([-1, *edits.layers, last]):
            below = self._segments[-1] if self._segments else None
            self._segments.append(_Segment(range(before + 1, end + 1), below, expected_nodes))
        # An edited layer is recorded by the segment that starts from it, since that one makes the edits.
        self._recorders = {
            layer: next(each for each in reversed(self._segments) if each.blocks.start <= layer + 1)
            for layer in wanted.layers
        }

    def compute(self, ends: np.ndarray, asked: np.ndarray) -> Batches:
        network, top = self.network, self._segments[-1]
        for batch in self._ready_batches(top, np.union1d(top.missing(self.tree, ends), asked)):
            states = self._run(top, batch)
            # The head runs apart, on fewer rows: a whole pass's logits would need fresh memory each time.
            for rows in even_batches(np.flatnonzero(np.isin(batch, asked)), network.capacity.head_rows):
                with without_masks(network):
                    logits = network.logits(states[send(rows, states.device)])
                yield batch[rows], logits

    def _ready_batches(self, segment: _Segment, nodes: np.ndarray) -> Iterator[np.ndarray]:
        """The nodes in batches, once the segments below have computed their twins."""
        if below := segment.below:
            twins = below.missing(self.tree, self.tree.twins_below(below.blocks.start, nodes))
            for batch in self._ready_batches(below, twins):
                self._run(below, batch)
        depth = np.take(self.tree.depths, nodes).max(initial=0)
        return with_pauses(even_batches(nodes, pass_size(self.network.capacity.tokens_per_pass, depth)))

    def _run(self, segment: _Segment, nodes: np.ndarray) -> Tensor:
        """The output of the segment's last block."""
        network, tree, blocks = self.network, self.tree, segment.blocks
        slots = segment.give_slots(nodes)
        tokens, depths = network.tensor(np.stack([np.take(tree.tokens, nodes), np.take(tree.depths, nodes)]))
        layers = {blocks.start - 1, blocks.stop - 1, *self._recorded} & set(range(blocks.start - 1, blocks.stop))
        hooks: dict[int, Hook] = {
            layer: partial(self._at_layer, segment, layer, nodes, slots) for layer in layers - {-1}
        }
        tree_pass = TreePass(network, tree, nodes, segment.slots, segment.key_values)
        with tree_pass.active(), fused_blocks(network, blocks, tree_pass.attend):
            output = network.forward(
                tokens[None],
                tokens[:0],
                hooks,
                first_block=blocks.start,
                last_block=blocks.stop - 1,
                position_ids=depths[None],
            )
        if tree_pass.calls != len(blocks):
            raise NotImplementedError("blocks that mix tokens without standard attention")
        return output.states

    def _at_layer(self, segment: _Segment, layer: int, nodes: np.ndarray, slots: slice, states: Tensor) -> Tensor:
        if segment.below and layer < segment.blocks.start:
            unedited = segment.below.outputs.read(self.network.tensor(segment.below.slots_of_twins(self.tree, nodes)))
            states = self.tree.edit_table.apply(layer, np.take(self.tree.edits, nodes), unedited)
        if self._recorders.get(layer) is segment:
            self._recorded[layer].write(slots, states, segment.slots_used)
        if layer == segment.blocks.stop - 1 and segment is not self._segments[-1]:
            segment.outputs.write(slots, states, segment.slots_used)
        return states

    def _store_rows(self, layer: int, nodes: np.ndarray) -> np.ndarray:
        return self._recorders[layer].slots_of_twins(self.tree, nodes)
