"""Attention within tiles, by the fastest kernels for the device.

Queries, keys and values are [tiles, key heads, rows, size]. A mask is [tiles, 1, queries, the last keys], since every
query sees the keys before those.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from rivalry.engine.devices import fast_in_bfloat16

_SAFE_SUM = 2.0**100  # bfloat16 reaches 2**127
_CACHED_SCORES = 2**21


def mix(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float, cap: float | None) -> Tensor:
    if cap:  # the fused kernel can't cap scores
        return _whole(mask, keys).add((queries @ keys.mT * (scale / cap)).tanh(), alpha=cap).softmax(-1) @ values
    if not queries.is_cpu or queries.dtype != torch.bfloat16 or queries.requires_grad or not fast_in_bfloat16("cpu"):
        return F.scaled_dot_product_attention(queries, keys, values, _whole(mask, keys), scale=scale)
    if queries.shape[:3].numel() * keys.shape[2] <= _CACHED_SCORES:
        return _unfused(queries, keys, values, mask, scale)
    heads = (slice(head, head + 1) for head in range(keys.shape[1]))
    return torch.cat([_unfused(queries[:, at], keys[:, at], values[:, at], mask, scale) for at in heads], dim=1)


def _unfused(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """In bfloat16 on a CPU, the fused kernel takes three times as long as this.

    Softmax subtracts the highest score only to stay in range. That is half its cost, and the sums show if it is needed.
    """
    weights = queries.new_zeros(*queries.shape[:3], keys.shape[2])
    weights[..., -mask.shape[3] :] = mask
    weights.flatten(0, 1).baddbmm_(queries.flatten(0, 1), keys.flatten(0, 1).mT, alpha=scale / math.log(2))
    sums = weights.exp2_().sum(-1, keepdim=True)
    least, most = map(float, sums.aminmax())
    if least > 1 / _SAFE_SUM and most < _SAFE_SUM:
        return (weights @ values).div_(sums)
    return _whole(mask, keys).add(queries @ keys.mT, alpha=scale).softmax(-1) @ values


def _whole(mask: Tensor, keys: Tensor) -> Tensor:
    return F.pad(mask, (seen_by_all, 0)) if (seen_by_all := keys.shape[2] - mask.shape[3]) else mask
