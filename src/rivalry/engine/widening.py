"""Half precision on a CPU that has no instructions for it, such as a loaded model's on most laptops.

PyTorch's own kernels widen each number as they use it, and add in float32. Widening a block of weights at a time gives
the same sums eight times as fast, and the model stays at half the size.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rivalry.engine.devices import fast_in_bfloat16

_HALVES = (torch.bfloat16, torch.float16)
_BLOCK_WEIGHTS = 2**19  # so that a block stays in the cache
_FEWEST_ROWS = 3  # for fewer, widening costs more than it saves


def widening(device: torch.device, dtype: torch.dtype) -> AbstractContextManager:
    """For one pass of a model. It does nothing where the device is fast at the model's precision."""
    is_slow = device.type == "cpu" and dtype in _HALVES and not (dtype == torch.bfloat16 and fast_in_bfloat16("cpu"))
    return _Widening() if is_slow and not torch.is_autocast_enabled("cpu") else nullcontext()


class _Widening(TorchFunctionMode):
    def __torch_function__(self, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if function is F.linear and not kwargs and _is_worth_it(*args):
            return _Linear.apply(*args)
        if function is F.scaled_dot_product_attention and args and args[0].dtype in _HALVES:
            options = {name: _widened(value) for name, value in (kwargs or {}).items()}
            return function(*map(_widened, args), **options).to(args[0].dtype)
        return function(*args, **kwargs or {})


def _is_worth_it(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    """Weights that are quantised or worked out in the pass keep their own kernel."""
    is_plain = type(weight) is nn.Parameter and weight.dtype == inputs.dtype and weight.dtype in _HALVES
    return is_plain and inputs.shape[:-1].numel() >= _FEWEST_ROWS


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype in _HALVES else value


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    wide, outputs = inputs.float(), inputs.new_empty(*inputs.shape[:-1], len(weight))
    step = max(_BLOCK_WEIGHTS // weight.shape[1], 256)
    for block in (slice(start, start + step) for start in range(0, len(weight), step)):
        outputs[..., block] = F.linear(wide, weight[block].float(), None if bias is None else bias[block].float())
    return outputs


class _Linear(torch.autograd.Function):
    """Autograd would keep every widened block, and so a float32 copy of the model."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        context.weight = weight
        return _linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _linear(gradients[0], context.weight.T), None, None
