"""Choosing next tokens from logits. Several sequences may stand at one row, and share its softmax.

A running sum or an argmax over the whole vocabulary is slow, so a bucket of 256 tokens is chosen first.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rivalry.engine.transfers import send
from rivalry.errors import RivalryError

FREE = -1
_BUCKET = 256


class Rules(NamedTuple):
    """How each sequence gets its next token."""

    forced_tokens: np.ndarray
    """FREE where none is forced."""
    temperatures: np.ndarray
    """0 is greedy."""
    uniforms: np.ndarray
    """A random number to sample by."""

    def at(self, places: np.ndarray) -> "Rules":
        return Rules(*(each[places] for each in self))


def choose(logits: Tensor, rows: Tensor, rules: Rules, top_k: int | None, log_probs: bool) -> Tensor:
    """[3, sequences], in float32: at each one's row of `logits`, the next token, its log probability (or 0, if that
    is not wanted), and the highest logit, for `check_finite`. Nothing here waits for the device."""
    buckets = _in_buckets(logits)
    peaks, best_buckets = buckets.amax(-1).max(-1)
    device = logits.device
    best = best_buckets * _BUCKET + buckets[torch.arange(len(logits), device=device), best_buckets].argmax(-1)
    tokens = best[rows]
    probabilities = _softmax(buckets) if log_probs else None

    for temperature in np.unique(rules.temperatures[rules.temperatures > 0]).tolist():
        weights = (
            probabilities if temperature == 1 else _softmax((buckets.float() - peaks[:, None, None]) / temperature)
        )
        weights = _softmax(buckets) if weights is None else weights
        if top_k and top_k < logits.shape[1]:
            weights = weights * (buckets >= logits.topk(top_k).values[:, -1:, None])
        drawn = np.flatnonzero(rules.temperatures == temperature)
        places, uniform = send(drawn, device), send(rules.uniforms[drawn], device)
        tokens[places] = _sample(weights, rows[places], uniform)
    if len(forced := np.flatnonzero(rules.forced_tokens != FREE)):
        tokens[send(forced, device)] = send(rules.forced_tokens[forced], device)

    highest = peaks[rows].float()
    found = torch.zeros_like(highest)
    if probabilities is not None:  # by way of the likeliest token, since an unlikely one's may round to zero
        chosen = buckets.flatten(1)[rows, tokens].float()
        found = probabilities.flatten(1)[rows, best[rows]].log() + (chosen - highest)
    return torch.stack([tokens.float(), found, highest])


def check_finite(values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise RivalryError("The model's logits are not finite. Try float32 as the dtype, or weaker steering.")


def _in_buckets(logits: Tensor) -> Tensor:
    """[rows, buckets, 256]"""
    spare = -logits.shape[1] % _BUCKET
    return (F.pad(logits, (0, spare), value=-torch.inf) if spare else logits).unflatten(1, (-1, _BUCKET))


def _softmax(buckets: Tensor) -> Tensor:
    return buckets.flatten(1).softmax(-1, dtype=torch.float32).view_as(buckets)


def _sample(weights: Tensor, rows: Tensor, uniform: Tensor) -> Tensor:
    bucket, rest = _invert(weights.sum(-1)[rows], uniform)
    return bucket * _BUCKET + _invert(weights[rows, bucket], rest)[0]


def _invert(weights: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """The entry of each row on which `uniform` falls, and where in that entry, again between 0 and 1."""
    totals = weights.cumsum(-1)
    target = uniform.clamp(0, 1 - 1e-7)[:, None] * totals[:, -1:]
    chosen = torch.searchsorted(totals, target, right=True).clamp(max=weights.shape[1] - 1)
    rest = 1 - (totals.gather(1, chosen) - target) / weights.gather(1, chosen)
    return chosen[:, 0], rest[:, 0]
