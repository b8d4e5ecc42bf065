"""Storage for what a tree's nodes leave behind: keys, values and recorded states."""

import math
import mmap

import torch
from torch import Tensor


class Rows:
    """A tensor with room for the `expected` rows, which grows if more are written to it."""

    def __init__(self, expected: int) -> None:
        self.data, self._expected = torch.empty(0), expected

    def write(self, rows: Tensor | slice, values: Tensor, total: int) -> None:
        """Store `values` at `rows`, all of which are below `total`."""
        if total > len(self.data):
            grown = _empty_like(values, self._expected if total <= self._expected else 2 * total)
            if len(self.data):
                grown[: len(self.data)] = self.data
            self.data = grown
        self.data[rows] = values

    def read(self, rows: Tensor) -> Tensor:
        return self.data.index_select(0, rows.to(self.data.device).flatten()).unflatten(0, rows.shape)


def _empty_like(values: Tensor, rows: int) -> Tensor:
    shape = (rows, *values.shape[1:])
    if values.device.type != "cpu":
        return values.new_empty(shape)
    # Straight from the system, which takes it back whole. The C heap would keep it, and grow with every tree.
    memory = mmap.mmap(-1, math.prod(shape) * values.element_size(), access=mmap.ACCESS_COPY)
    return torch.frombuffer(memory, dtype=values.dtype).view(shape)
