"""Weights laid out for oneDNN, PyTorch's library of CPU kernels. Only a model that we loaded is treated so.

PyTorch rearranges a layer's weights for every product. Doing so once triples the speed of small batches.
"""

import os
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rivalry.engine.devices import fast_in_bfloat16

_USUAL_ROWS = 256


def lay_out_for_cpu(module: Any) -> None:
    fast = module.dtype == torch.float32 or (module.dtype == torch.bfloat16 and fast_in_bfloat16("cpu"))
    if module.device.type != "cpu" or not fast or not _has_kernels() or not _only_calls_its_layers(module):
        return
    # oneDNN keeps a kernel for each shape, and trees seldom repeat one. Its default of 1,024 holds hundreds of MB.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "128")
    # Once glibc has freed a block of nearly 32 MB, it keeps smaller ones for reuse. Fresh pages slow a softmax eightfold.
    torch.empty(2**25 - 2**16, dtype=torch.uint8)
    for part in module.modules():
        linear = type(part) is nn.Linear
        if linear:
            vars(part)["forward"] = partial(_forward, part)
        # Loaded weights are views of the mapped file, which stays in memory while any of them lives.
        for weights in part.parameters(recurse=False):
            if not linear or weights is part.bias:
                weights.data = weights.data.clone()


def _has_kernels() -> bool:
    """They are PyTorch's private names. A version without them runs as it is."""
    names = ("_reorder_linear_weight", "_linear_pointwise")
    return torch.backends.mkldnn.is_available() and all(hasattr(torch.ops.mkldnn, name) for name in names)


def _only_calls_its_layers(module: Any) -> bool:
    """Adapters other than plain LoRA compute with the base model's weights."""
    adapters = getattr(module, "peft_config", {}).values()
    return all(adapter.peft_type == "LORA" and not adapter.use_dora for adapter in adapters)


def _forward(layer: nn.Linear, inputs: Tensor) -> Tensor:
    # On first use, since a model that reads a layer's weights instead of calling it needs them as they are.
    if not layer.weight.is_mkldnn:
        laid_out = torch.ops.mkldnn._reorder_linear_weight(layer.weight.data, _USUAL_ROWS)
        layer.weight = nn.Parameter(laid_out, requires_grad=False)
    return _Product.apply(inputs, layer) if inputs.requires_grad else _product(inputs, layer)


def _product(inputs: Tensor, layer: nn.Linear) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, layer.weight, layer.bias, "none", [], "")


class _Product(torch.autograd.Function):
    """The kernel has no derivative of its own, and autograd would pass over it with only a warning."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, layer: nn.Linear) -> Tensor:
        context.layer = layer
        return _product(inputs, layer)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0] @ context.layer.weight.to_dense(), None
