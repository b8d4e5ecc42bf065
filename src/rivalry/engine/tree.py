"""The token tree: texts that start alike share their first nodes, so those are computed once."""

from array import array
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

ROOT = -1
UNSTEERED = -1


class Tree:
    """A node is a token after its parent, with perhaps a steering vector. Parents are numbered first."""

    def __init__(self) -> None:
        self.tokens, self.parents, self.depths, self.vectors = (array("q") for _ in range(4))
        self.twins = array("q")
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

    def paths(self, nodes: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
        """Each node's ancestors from the root down, then itself, repeated to fill the row."""
        depths = np.take(self.depths, nodes)
        length = depths.max() + 1
        jumps = torch.tensor(np.array(self.parents), device=device)
        upward = torch.as_tensor(nodes, device=device)[:, None]
        while upward.shape[1] < length:  # each round doubles the reach. What lies past a root is never read
            upward, jumps = torch.cat([upward, jumps[upward[:, : length - upward.shape[1]]]], dim=1), jumps[jumps]
        distances = torch.as_tensor(depths, device=device)[:, None] - torch.arange(length, device=device)
        return upward.gather(1, distances.clamp(min=0))
