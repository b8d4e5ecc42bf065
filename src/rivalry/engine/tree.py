"""The token tree: texts that start alike share their first nodes, so those are computed once.

"a b c" and "a b d" take four nodes. Steering the first at b adds two more, b' and c', which follow a. Their
twins are b and c: up to the steered layer they are equal to those, and need no work of their own.

    a - b - c
    |   + - d
    + - b'- c'
"""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import repeat

import numpy as np

from rivalry.engine.edits import NO_LAYER, UNEDITED, Edits

ROOT = -1


class Tree:
    """A node is a token after its parent, with perhaps an edit. Parents and twins are numbered first."""

    def __init__(self, edit_table: Edits) -> None:
        self.edit_table = edit_table
        self.tokens, self.parents, self.depths, self.edits = (array("q") for _ in range(4))
        self._top_layers = array("q")
        """The highest layer that is edited at the node or before it."""
        self._twins = array("q")
        """The node of the same text without the edits at that layer."""
        self._children: dict[tuple[int, int, int], int] = {}
        self._jumps_by_level: dict[int, array] = defaultdict(lambda: array("q"))
        self._unedited: dict[tuple[int, ...], list[int]] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def child(self, parent: int, token: int, edit: int = UNEDITED) -> int:
        key = (parent, token, edit)
        if (node := self._children.get(key)) is not None:
            return node
        parent_top = NO_LAYER if parent == ROOT else self._top_layers[parent]
        top, twin = max(parent_top, self.edit_table.top_layers[edit]), len(self.tokens)
        if top != NO_LAYER:
            twin_parent = self._twins[parent] if parent_top == top else parent
            twin = self.child(twin_parent, token, self.edit_table.below(edit, top))
        node = self._children[key] = len(self.tokens)
        self.tokens.append(token)
        self.parents.append(parent)
        self.depths.append(0 if parent == ROOT else self.depths[parent] + 1)
        self.edits.append(edit)
        self._top_layers.append(top)
        self._twins.append(twin)
        return node

    def insert(self, tokens: tuple[int, ...], last_edits: Sequence[int] = ()) -> list[int]:
        """The nodes of a text, whose last tokens have `last_edits`."""
        if tokens not in self._unedited:  # a sweep inserts one text many times
            self._unedited[tokens] = self._unedited_path(tokens)
        path = self._unedited[tokens][: len(tokens) - len(last_edits)]
        for token, edit in zip(tokens[len(path) :], last_edits, strict=True):
            path.append(self.child(path[-1] if path else ROOT, token, edit))
        return path

    def twins_below(self, layer: int, nodes: np.ndarray) -> np.ndarray:
        """The nodes of the same texts with no edit at `layer` or above. They give that block the same input."""
        while (edited := np.take(self._top_layers, nodes) >= layer).any():
            nodes = np.where(edited, np.take(self._twins, nodes), nodes)
        return nodes

    def with_ancestors(self, nodes: np.ndarray, known: np.ndarray) -> np.ndarray:
        """The nodes and their ancestors, in order, less the `known` ones [nodes], whose ancestors are all known."""
        found, level = np.unique(nodes[~known[nodes]]), 0
        while True:  # each round doubles the reach
            reached = np.take(self._jumps(level), found)
            reached = np.setdiff1d(reached[(reached != ROOT) & ~known[reached]], found)
            if not len(reached):
                return found
            found, level = np.union1d(found, reached), level + 1

    def ancestors(self, nodes: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """What lies that far above each node. A distance of 5 takes a jump of 1 and one of 4."""
        for level in range(int(distances.max()).bit_length()):
            nodes = np.where(distances >> level & 1, np.take(self._jumps(level), nodes), nodes)
        return nodes

    def shared_lengths(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """For each pair of nodes, how many nodes their two paths have in common."""
        pairs = np.stack([first, second])
        depths = np.take(self.depths, pairs).min(axis=0)
        pairs = self.ancestors(pairs, np.take(self.depths, pairs) - depths)
        for level in reversed(range(int(depths.max()).bit_length())):  # up to just below where they meet
            above = np.take(self._jumps(level), pairs)
            pairs = np.where(above[0] != above[1], above, pairs)
        return np.take(self.depths, pairs[0]) + (pairs[0] == pairs[1])

    def paths(self, nodes: np.ndarray) -> np.ndarray:
        """[nodes, length]: for nodes of one depth, their ancestors from the root down, and then themselves."""
        return self.ancestors(*np.broadcast_arrays(nodes[:, None], np.arange(self.depths[nodes[0]], -1, -1)))

    def _unedited_path(self, tokens: tuple[int, ...]) -> list[int]:
        """What `child` would give. After the first new node all are new, and they are added at once."""
        path, node = [], ROOT
        for token in tokens:
            if (known := self._children.get((node, token, UNEDITED))) is None:
                break
            path.append(node := known)
        rest = tokens[len(path) :]
        new = range(len(self), len(self) + len(rest))
        parents = [node, *new][:-1]
        self._children.update(zip(zip(parents, rest, repeat(UNEDITED)), new, strict=True))
        self.tokens.extend(rest)
        self.parents.extend(parents)
        self.depths.extend(range(len(path), len(tokens)))
        self.edits.extend([UNEDITED] * len(new))
        self._top_layers.extend([NO_LAYER] * len(new))
        self._twins.extend(new)
        return [*path, *new]

    def _jumps(self, level: int) -> array:
        """What lies 2**level above each node, or ROOT. Only new nodes are worked out."""
        if not level:
            return self.parents
        jumps = self._jumps_by_level[level]
        if len(jumps) < len(self):
            shorter = np.frombuffer(self._jumps(level - 1), dtype=np.int64)
            halfway = shorter[len(jumps) :]
            jumps.frombytes(np.where(halfway == ROOT, ROOT, shorter[halfway]).tobytes())
        return jumps
