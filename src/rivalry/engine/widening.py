"""Half precision on a CPU that has no instructions for it, such as a loaded model's on most laptops.

PyTorch's own kernels widen each number as they use it, and add in float32. Widening a block of weights at a time gives
the same sums eight times as fast, and the model stays at half the size. This happens below autograd, which therefore
keeps no widened copy.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from rivalry.engine.devices import fast_in_bfloat16

_HALVES = (torch.bfloat16, torch.float16)
_BLOCK_WEIGHTS = 2**19  # so that a block stays in the cache
_FEWEST_TOKENS = 4  # for fewer, widening costs more than it saves

_aten = torch.ops.aten
_MADE_OF_PRODUCTS = {_aten.linear.default, _aten.matmul.default, _aten.scaled_dot_product_attention.default}


def widening(device: torch.device, dtype: torch.dtype, tokens: int) -> AbstractContextManager:
    """For one pass of a model. It does nothing where the device is fast at the model's precision."""
    is_slow = device.type == "cpu" and dtype in _HALVES and not (dtype == torch.bfloat16 and fast_in_bfloat16("cpu"))
    return _Widening() if is_slow and tokens >= _FEWEST_TOKENS else nullcontext()


class _Widening(TorchDispatchMode):
    supports_higher_order_operators = True  # such as flex attention, which would otherwise raise

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Or parts that the user compiled would not be."""
        return True

    def __torch_dispatch__(self, operation: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if types:  # such as quantised weights, which have their own kernels
            return operation(*args, **kwargs)
        if operation in _MADE_OF_PRODUCTS:  # they arrive whole in inference mode
            with self:
                return operation.decompose(*args, **kwargs)
        if operation in _KERNELS and all(_is_half(each) for each in args if isinstance(each, Tensor)):
            return _KERNELS[operation](operation, *args, **kwargs)
        return operation(*args, **kwargs)


def _is_half(tensor: Tensor) -> bool:
    return tensor.dtype in _HALVES and tensor.is_cpu and tensor.layout == torch.strided


def _in_blocks(operation: Any, *args: Tensor, **options: Any) -> Tensor:
    """A product with weights, which may have a bias before it."""
    *biases, inputs, weights = args
    wide, outputs = inputs.float(), inputs.new_empty(len(inputs), weights.shape[1])
    step = max(_BLOCK_WEIGHTS // max(len(weights), 1), 256)
    for block in (slice(start, start + step) for start in range(0, outputs.shape[1], step)):
        added = (bias.expand_as(outputs)[:, block].float() for bias in biases)
        outputs[:, block] = operation(*added, wide, weights[:, block].float(), **options)
    return outputs


def _at_once(operation: Any, *args: Any, **options: Any) -> Any:
    """One of attention's products, or its fused kernel, whose second result is float32 in any case."""
    found = operation(*map(_widened, args), **{name: _widened(value) for name, value in options.items()})
    return found.to(args[0].dtype) if isinstance(found, Tensor) else (found[0].to(args[0].dtype), *found[1:])


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) else value


_KERNELS: dict[Any, Any] = {
    _aten.mm.default: _in_blocks,
    _aten.addmm.default: _in_blocks,
    _aten.bmm.default: _at_once,
    _aten.baddbmm.default: _at_once,
    _aten._scaled_dot_product_flash_attention_for_cpu.default: _at_once,
}
