"""Copies between the host and a device. A GPU works ahead of Python only for as long as nothing waits for it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor


def send(values: Any, device: torch.device) -> Tensor:
    """An array or list on `device`, without waiting for the work that is queued there."""
    on_host = torch.as_tensor(values)
    if device.type == "cuda":  # a copy from other memory would wait
        on_host = on_host.pin_memory()
    # MPS would go on reading the values after they were freed.
    return on_host.to(device, non_blocking=device.type != "mps")


def fetch(tensors: Iterable[Tensor]) -> list[np.ndarray]:
    """As float32 arrays, after one wait on each GPU."""
    copies, gpus = [], set()
    for each in tensors:
        copies.append(each.detach().to("cpu", non_blocking=each.device.type != "mps"))
        gpus |= {each.device} if each.is_cuda else set()
    wait_for(gpus)
    # A GPU's copies are in pinned memory, which is too scarce to hand on.
    return [each.to(torch.float32, copy=bool(gpus)).numpy() for each in copies]


def wait_for(gpus: Iterable[torch.device]) -> None:
    for gpu in gpus:
        torch.cuda.synchronize(gpu)
