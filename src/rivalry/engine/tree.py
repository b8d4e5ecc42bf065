"""The token tree: texts that start alike share their first nodes, so those are computed once.

"a b c" and "a b d" take four nodes. Steering the first at b adds two more, b' and c', which follow a. Their
twins are b and c: up to the steered layer they are equal to those, and need no work of their own.

    a - b - c
    |   + - d
    + - b'- c'
"""

from array import array
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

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
        self._unedited: dict[tuple[int, ...], list[int]] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def child(self, parent: int, token: int, edit: int = UNEDITED) -> int:
        key = (parent, token, edit)
        if key not in self._children:
            parent_top = NO_LAYER if parent == ROOT else self._top_layers[parent]
            top = max(parent_top, self.edit_table.top_layers[edit])
            twin = len(self)
            if top != NO_LAYER:
                twin_parent = self._twins[parent] if parent_top == top else parent
                twin = self.child(twin_parent, token, self.edit_table.below(edit, top))
            self._children[key] = len(self)
            self.tokens.append(token)
            self.parents.append(parent)
            self.depths.append(0 if parent == ROOT else self.depths[parent] + 1)
            self.edits.append(edit)
            self._top_layers.append(top)
            self._twins.append(twin)
        return self._children[key]

    def insert(self, tokens: tuple[int, ...], last_edits: Sequence[int] = ()) -> list[int]:
        """The nodes of a text, whose last tokens have `last_edits`."""
        if tokens not in self._unedited:  # a sweep inserts one text many times
            node = ROOT
            self._unedited[tokens] = [node := self.child(node, token) for token in tokens]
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
        jumps, known = np.append(self.parents, ROOT), np.append(known, True)  # the last entry serves ROOT
        found = known.copy()
        found[nodes] = True
        while not found[reached := jumps[found & ~known]].all():  # each round doubles the reach, as in `paths`
            found[reached], jumps = True, jumps[jumps]
        return np.flatnonzero(found & ~known)

    def paths(self, nodes: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
        """[nodes, longest]: each node's ancestors from the root down, then itself, repeated to fill the row.

        `upward` lists each node, its parent, and so on, and `jumps` leads as far up as that list is long. So a
        round doubles the list: in a chain, from 7 it gives [7], [7 6], [7 6 5 4], and then the last four at once.
        """
        depths = np.take(self.depths, nodes)
        length = depths.max() + 1
        jumps = torch.tensor(np.array(self.parents), device=device)
        upward = torch.as_tensor(nodes, device=device)[:, None]
        while upward.shape[1] < length:  # what lies past a root is never read
            upward, jumps = torch.cat([upward, jumps[upward[:, : length - upward.shape[1]]]], dim=1), jumps[jumps]
        distances = torch.as_tensor(depths, device=device)[:, None] - torch.arange(length, device=device)
        return upward.gather(1, distances.clamp(min=0))
