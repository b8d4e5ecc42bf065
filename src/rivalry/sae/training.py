"""Training one TopK SAE, with SAELens, on activations that are already captured."""

from typing import Any

import torch
from torch import Tensor

from rivalry.engine.devices import fast_in_bfloat16
from rivalry.progress import Advance, silent
from rivalry.stats.streams import random_stream

BATCH = 256
_LEARNING_RATE = 2e-3
_INITIAL_NORM = 0.3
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
    from sae_lens import SAETrainer, TopKTrainingSAE, TopKTrainingSAEConfig
    from sae_lens.config import SAETrainerConfig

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

    config = TopKTrainingSAEConfig(
        d_in=states.shape[1], d_sae=width, k=k, aux_loss_coefficient=0, decoder_init_norm=_INITIAL_NORM
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        sae = TopKTrainingSAE(config).to(device)
    schedule = SAETrainerConfig(
        total_training_samples=steps * BATCH,
        train_batch_size_samples=BATCH,
        lr=_LEARNING_RATE,
        lr_end=0.0,
        lr_warm_up_steps=steps // 20,
        lr_decay_steps=steps // 3,
        device=device,
        autocast=fast_in_bfloat16(device),
    )
    trainer = SAETrainer(schedule, sae, (states[batch] for batch in order))
    trainer.optimizer.param_groups[0]["fused"] = device != "mps"
    with torch.enable_grad():
        for batch in trainer.data_provider:
            trainer.step(batch)
            trainer.n_training_steps += 1
            advance(1)
    sae.fold_activation_norm_scaling_factor(scale)
    sae.b_dec.data += centre.to(device)
    return sae
