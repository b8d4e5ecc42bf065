"""The few array operations that NumPy and PyTorch spell differently, so that a statistic is written once.

On a CPU arrays stay NumPy's, whose partition is many times as fast. On a GPU they become tensors.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Lock
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

Array = Any
_limiting = Lock()  # the limit holds for the whole process, so two threads would restore each other's


def is_accelerator(device: str) -> bool:
    """Whether statistics run on this device, and not in NumPy."""
    return device not in ("cpu", "mps")  # MPS lacks float64


def to_device(array: np.ndarray, device: str) -> Array:
    """A tensor on an accelerator, and otherwise the array itself."""
    if not is_accelerator(device):
        return array
    import torch

    return torch.as_tensor(array, device=device)


def to_host(array: Array) -> np.ndarray:
    """The reverse of `to_device`."""
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def map_on_cores[T](work: Callable[[T], np.ndarray], items: Iterable[T], device: str) -> list[np.ndarray]:
    """NumPy uses several cores only for products. Here each of those cores takes whole items instead."""
    if is_accelerator(device):
        return list(map(work, items))
    with _limiting:
        cores = max((library["num_threads"] for library in _blas().info()), default=1)
        with _blas().limit(limits=1), ThreadPoolExecutor(cores) as pool:
            return list(pool.map(work, items))


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def take(matrices: Array, places: Array) -> Array:
    """From each of [n, rows, columns], the entries at the flat `places`."""
    flat = matrices.reshape(len(matrices), -1)
    return flat.take(places, axis=1, mode="wrap") if isinstance(flat, np.ndarray) else flat[:, places]


def neighbours_in_order(rows: Array, place: int) -> tuple[Array, Array]:
    """What each row would have at `place` and after it, if it were sorted. The rows may be reordered."""
    after = min(place + 1, rows.shape[1] - 1)
    if isinstance(rows, np.ndarray):
        rows.partition(place)  # np.percentile partitions at several points, which is ten times as slow
        return rows[:, place], rows[:, after:].min(axis=1)
    lowest = rows.topk(after + 1, largest=False).values
    return lowest[:, place], lowest[:, after]


def entries_below(matrix: Array, bound: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Their rows, columns and values."""
    below = matrix < bound
    rows, columns = below.nonzero() if isinstance(below, np.ndarray) else below.nonzero().T
    return to_host(rows), to_host(columns), to_host(matrix[rows, columns])
