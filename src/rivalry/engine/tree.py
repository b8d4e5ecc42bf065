"""The token tree: texts that start alike share their first nodes, so those are computed once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

ROOT = -1
UNSTEERED = -1


class Tree:
    """A node is a token after its parent, with perhaps a steering vector. Parents are numbered first."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self.vectors: list[int] = []
        self.twins: list[int] = []
        """The node of the same text with no steering anywhere. Up to the steered layer the two are equal."""
        self._children: dict[tuple[int, int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def child(self, parent: int, token: int, vector: int = UNSTEERED) -> int:
        key = (parent, token, vector)
        if key not in self._children:
            parent_twin = ROOT if parent == ROOT else self.twins[parent]
            steered = vector != UNSTEERED or parent_twin != parent
            self.twins.append(self.child(parent_twin, token) if steered else len(self))
            self._children[key] = len(self)
            self.tokens.append(token)
            self.parents.append(parent)
            self.depths.append(0 if parent == ROOT else self.depths[parent] + 1)
            self.vectors.append(vector)
        return self._children[key]

    def insert(self, tokens: Sequence[int]) -> int:
        node = ROOT
        for token in tokens:
            node = self.child(node, token)
        return node

    def paths(self, nodes: np.ndarray) -> np.ndarray:
        """Each node's ancestors from the root down, then itself, repeated to fill the row."""
        parents, depths = np.array(self.parents), np.take(self.depths, nodes)
        paths = np.empty((len(nodes), depths.max() + 1), dtype=np.int64)
        for depth in reversed(range(paths.shape[1])):
            nodes = np.where(depths > depth, parents[nodes], nodes)
            paths[:, depth] = nodes
        return paths


class Rows:
    """A tensor that grows as rows are written to it."""

    def __init__(self) -> None:
        self._data = torch.empty(0)

    @torch.inference_mode()
    def write(self, rows: Tensor, values: Tensor, total: int) -> None:
        """Store `values` at `rows`, all of which are below `total`."""
        if total > len(self._data):
            grown = values.new_empty(2 * total, *values.shape[1:])
            if len(self._data):
                grown[: len(self._data)] = self._data
            self._data = grown
        self._data.index_copy_(0, rows, values)

    def read(self, rows: Tensor) -> Tensor:
        return self._data.index_select(0, rows.flatten()).unflatten(0, rows.shape)
