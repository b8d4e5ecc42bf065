"""Training one TopK SAE, in SAELens's architecture, on activations that are already captured."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from rivalry.engine.devices import fast_in_bfloat16
from rivalry.progress import Advance, silent
from rivalry.stats.streams import random_stream

BATCH = 256
_LEARNING_RATE = 3e-3
_BETAS = (0.8, 0.95)  # Adam's usual memory of a thousand steps would outlast the training
_INITIAL_NORM = 0.3
_INITIAL_LEAN = 0.25
"""A feature starts as a random direction, plus this much of the direction of one state."""
_OUTLIER_NORMS = 10


def training_seed(seed: int, number: int = 0) -> int:
    """PyTorch's seed for one of the SAEs that the option `seed` stands for. The default's first has 0."""
    return int(random_stream(seed, "sae", number).integers(1, 2**32)) if seed or number else 0


def train_topk(
    states: Tensor,
    is_prompt_end: Tensor,
    width: int,
    k: int,
    steps: int,
    device: str,
    advance: Advance = silent,
    seed: int = 0,
) -> Any:
    """A SAELens TopK SAE for states [tokens, model width].

    A study reads the last prompt token alone, so such tokens fill half of each batch.
    """
    from sae_lens import TopKTrainingSAE, TopKTrainingSAEConfig

    states = states.float()
    norms = states.norm(dim=1)
    ordinary = norms <= _OUTLIER_NORMS * norms.median()  # attention sinks would take up the whole loss
    states, is_prompt_end = states[ordinary], is_prompt_end[ordinary]
    odds = torch.ones(len(states))
    if 0 < is_prompt_end.sum() < len(states):
        odds[is_prompt_end] = (~is_prompt_end).sum() / is_prompt_end.sum()
    generator = torch.Generator().manual_seed(seed)
    order = torch.multinomial(odds, steps * BATCH, replacement=True, generator=generator).view(steps, BATCH)
    centre = states[is_prompt_end].mean(0) if is_prompt_end.any() else states.mean(0)
    states = states - centre
    scale = float(states.square().mean().rsqrt())
    states = (states * scale).to(device)

    config = TopKTrainingSAEConfig(d_in=states.shape[1], d_sae=width, k=k, aux_loss_coefficient=0)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        sae = TopKTrainingSAE(config).to(device)
    examples = states[torch.multinomial(odds, width, replacement=True, generator=generator)]
    sae.W_dec.data = _INITIAL_NORM * normalize(normalize(sae.W_dec.data) + _INITIAL_LEAN * normalize(examples))
    _descend(sae, states, order.to(device), advance)
    sae.fold_activation_norm_scaling_factor(scale)
    sae.b_dec.data += centre.to(device)
    return sae


def _descend(sae: Any, states: Tensor, order: Tensor, advance: Advance) -> None:
    """Adam on the squared error. The rate rises over a twentieth of the steps, and falls over the last two thirds."""
    weights = [sae.W_dec.data.clone(), sae.b_enc.data, sae.W_dec.data, sae.b_dec.data]
    optimizer, steps = torch.optim.Adam(weights, betas=_BETAS, fused=states.device.type != "mps"), len(order)
    for step, batch in enumerate(order):
        for weight, gradient in zip(weights, gradients(states[batch], sae.cfg.k, *weights), strict=True):
            weight.grad = gradient
        ramps = (step + 1) / max(steps // 20, 1), (steps - step) / max(2 * steps // 3, 1)
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(1, *ramps)
        optimizer.step()
        advance(1)
    sae.W_enc.data = weights[0].T.contiguous()


def gradients(
    states: Tensor, k: int, encoder: Tensor, encoder_bias: Tensor, decoder: Tensor, decoder_bias: Tensor
) -> list[Tensor]:
    """Of the mean squared error, for each weight. Both matrices are [features, width].

    Only k features a row have a gradient, so each product after the first sums k rows, as in EleutherAI's sparsify.
    Autograd would make them dense, or take several times as long over the sparse ones.
    """
    inputs, device = states - decoder_bias, states.device.type
    with torch.autocast(device, torch.bfloat16, enabled=fast_in_bfloat16(device)):
        before = (inputs @ encoder.T).float().add_(encoder_bias)
    active = _largest(before * decoder.norm(dim=1), k)
    values = before.gather(1, active).relu().requires_grad_()
    with torch.enable_grad():
        decoded = embedding_bag(active, decoder, per_sample_weights=values, mode="sum")
    errors = (decoded.detach() - inputs) * (2 / len(states))
    (slopes,) = torch.autograd.grad(decoded, values, errors)
    slopes *= values > 0
    features, places = active.ravel().sort(stable=True)
    owners = places // k
    starts = torch.searchsorted(features, torch.arange(len(encoder), device=states.device))

    def by_feature(rows: Tensor, amounts: Tensor) -> Tensor:
        return embedding_bag(owners, rows, starts, per_sample_weights=amounts.ravel()[places], mode="sum")

    of_bias = by_feature(torch.ones_like(inputs[:, :1]), slopes)[:, 0]
    return [by_feature(inputs, slopes), of_bias, by_feature(errors, values.detach()), errors.sum(0) - of_bias @ encoder]


def _largest(scores: Tensor, k: int) -> Tensor:
    """[rows, k]: the places of each row's largest, in no order. On a CPU, NumPy finds them in half the time."""
    if scores.device.type != "cpu":
        return scores.topk(k, sorted=False).indices
    return torch.from_numpy(np.argpartition(scores.numpy(), -k)[:, -k:].copy())
