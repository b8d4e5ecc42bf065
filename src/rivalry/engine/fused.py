"""Llama's block in half as many operations as transformers takes, for the families that share it.

The projections are still the model's own, so adapters and quantised weights work. A block with a hook or a patch
inside it is left to run as it is.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.activations import ACT2FN

from rivalry.engine.network import Network, replaced

_FAMILIES = {f"transformers.models.{name}.modeling_{name}" for name in ("llama", "mistral", "qwen2", "qwen3")}
_SILU = (nn.SiLU, type(ACT2FN["silu"]))


@contextmanager
def fused_blocks(network: Network, layers: range, attend: Callable[..., Tensor]) -> Iterator[None]:
    """For one pass, with `attend` as its attention."""
    turns, registry = _Rotation(), nn.modules.module
    has_global_hooks = registry._global_forward_hooks or registry._global_forward_pre_hooks
    is_autocast = torch.is_autocast_enabled(network.device.type)
    with ExitStack() as undo:
        if not (has_global_hooks or is_autocast or getattr(network.config, "sliding_window", None)):
            for block in filter(_is_untouched, (network.blocks[layer] for layer in layers)):
                undo.enter_context(replaced(block, "forward", partial(_forward, block, attend, turns)))
        yield


def _is_untouched(block: Any) -> bool:
    if type(block).__module__ not in _FAMILIES:
        return False
    if type(block.mlp.act_fn) not in _SILU or "forward" in vars(block.mlp.act_fn):
        return False
    skipped = [block, *block.children(), *_head_norms(block.self_attn)]
    inner = [part for child in block.children() for part in (child, *child.children())]
    patched = any("forward" in vars(part) or type(part).forward.__module__ not in _FAMILIES for part in skipped)
    return not patched and not any(part._forward_hooks or part._forward_pre_hooks for part in inner)


def _head_norms(attention: nn.Module) -> list[nn.Module]:
    """Qwen3's, for queries and keys."""
    return [part for name, part in attention.named_children() if name in ("q_norm", "k_norm")]


def _forward(block: Any, attend: Callable[..., Tensor], rotate: "_Rotation", states: Tensor, **inputs: Any) -> Tensor:
    attention, mlp = block.self_attn, block.mlp
    normed, shape = _norm(block.input_layernorm, states), (states.shape[1], -1, attention.head_dim)
    *turned, values = (each(normed).view(shape) for each in (attention.q_proj, attention.k_proj, attention.v_proj))
    turned = list(map(_norm, _head_norms(attention), turned)) or turned
    queries, keys = (rotate(each, *inputs["position_embeddings"]) for each in turned)
    mixed = attend(attention, queries, keys, values, scaling=attention.scaling)
    states = attention.o_proj(mixed.flatten(1)[None]).add_(states)
    normed = _norm(block.post_attention_layernorm, states)
    return mlp.down_proj(F.silu(mlp.gate_proj(normed), inplace=True).mul_(mlp.up_proj(normed))).add_(states)


def _norm(norm: Any, states: Tensor) -> Tensor:
    return F.rms_norm(states, states.shape[-1:], norm.weight, norm.variance_epsilon)


class _Rotation:
    """Rotary position embeddings for [nodes, heads, size]. Their tables are laid out once a pass, for flat loops."""

    def __init__(self) -> None:
        self._tables: dict[int, tuple[Tensor, Tensor]] = {}

    def __call__(self, heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        count, half = heads.shape[1], heads.shape[2] // 2
        if count not in self._tables:
            signed = torch.cat([-sin[..., :half], sin[..., half:]], -1)
            self._tables[count] = cos[0, :, None].repeat(1, count, 1), signed[0, :, None].repeat(1, count, 1)
        cos, signed = self._tables[count]
        return heads.roll(half, -1).mul_(signed).addcmul_(heads, cos)
