"""From a checkpoint to a transformers model and its tokenizer, placed and laid out for speed."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

from rivalry.engine.capacity import is_out_of_memory, memory_of
from rivalry.engine.checkpoint import DTYPES, Checkpoint, fast_in_bfloat16, why_not_loaded
from rivalry.errors import RivalryError

_WEIGHTS_SHARE = 0.85
_USUAL_ROWS = 256


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    try:
        return AutoTokenizer.from_pretrained(checkpoint.name, **_source(checkpoint))
    except Exception as error:  # a damaged or unusual file may raise anything
        raise RivalryError(f"Can't load the tokenizer of {checkpoint.name}: {why_not_loaded(error)}") from error


def load_module(checkpoint: Checkpoint) -> Any:
    """The model as transformers gives it."""
    # Only eager attention honours Gemma-2's cap on attention scores.
    capped = getattr(checkpoint.config.get_text_config(), "attn_logit_softcapping", None)
    place = placement(checkpoint)
    try:
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            checkpoint.name,
            dtype=DTYPES[checkpoint.dtype],
            attn_implementation="eager" if capped else None,
            output_loading_info=True,
            use_kernels=False,  # newer transformers would download and run kernels from the Hub
            **place,
            **_source(checkpoint),
        )
    except Exception as error:
        full = is_out_of_memory(error)
        cause = f"it does not fit in the memory of {checkpoint.device}." if full else why_not_loaded(error)
        raise RivalryError(f"Can't load {checkpoint.name} as a causal model: {cause}") from error
    module, loading = loaded
    if missing := sorted(loading["missing_keys"]):
        raise RivalryError(f"{checkpoint.name} lacks weights that would be left random, such as {missing[0]}.")
    return module


def _source(checkpoint: Checkpoint) -> dict[str, Any]:
    pinned = {} if Path(checkpoint.name).is_absolute() else {"revision": checkpoint.revision}
    return {"trust_remote_code": checkpoint.remote_code} | pinned


def placement(checkpoint: Checkpoint) -> dict[str, Any]:
    """One device where the weights leave room to work, and otherwise all the GPUs, unless one was named."""
    if checkpoint.device != "cuda" or torch.cuda.device_count() < 2:
        return {"device_map": checkpoint.device}
    with torch.device("meta"):
        outline = AutoModelForCausalLM.from_config(checkpoint.config, trust_remote_code=checkpoint.remote_code)
    size = outline.num_parameters() * DTYPES[checkpoint.dtype].itemsize
    rooms = {n: int(_WEIGHTS_SHARE * memory_of(torch.device("cuda", n))) for n in range(torch.cuda.device_count())}
    if size > sum(rooms.values()):
        raise RivalryError(
            f"{checkpoint.name} takes {size / 1e9:.0f} GB, and the GPUs have room for {sum(rooms.values()) / 1e9:.0f}."
        )
    return {"device_map": "cuda"} if size <= rooms[0] else {"device_map": "balanced", "max_memory": rooms}


def lay_out_for_processor(module: Any) -> None:
    """PyTorch rearranges a layer's weights for every product. Doing so once triples the speed of small batches."""
    fast = module.dtype == torch.float32 or (module.dtype == torch.bfloat16 and fast_in_bfloat16("cpu"))
    if module.device.type != "cpu" or not fast or not torch.backends.mkldnn.is_available():
        return
    # oneDNN keeps a kernel for each shape, and trees seldom repeat one. Its default of 1,024 holds hundreds of MB.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "128")
    for part in module.modules():
        linear = type(part) is nn.Linear
        if linear:
            vars(part)["forward"] = partial(_laid_out_product, part)
        # Loaded weights are views of the mapped file, which stays in memory while any of them lives.
        for weights in part.parameters(recurse=False):
            if not linear or weights is part.bias:
                weights.data = weights.data.clone()


def _laid_out_product(layer: nn.Linear, inputs: Tensor) -> Tensor:
    # On first use, since a model that reads a layer's weights instead of calling it needs them as they are.
    if not layer.weight.is_mkldnn:
        laid_out = torch.ops.mkldnn._reorder_linear_weight(layer.weight.data, _USUAL_ROWS)
        layer.weight = nn.Parameter(laid_out, requires_grad=False)
    return torch.ops.mkldnn._linear_pointwise(inputs, layer.weight, layer.bias, "none", [], "")
