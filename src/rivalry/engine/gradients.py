"""Gradients of one continuation's lead over another, by plain autograd."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rivalry.engine.branches import Branch, edits_of
from rivalry.engine.network import Hook, Network
from rivalry.engine.records import Attribution
from rivalry.engine.sampling import check_finite


@torch.inference_mode(False)  # the caller may be inside it
def attribute(
    network: Network, branch: Branch, first: tuple[int, ...], second: tuple[int, ...], layers: Sequence[int]
) -> Attribution:
    # Continuations that differ only in their last token are scored from one pass.
    passes: dict[tuple[int, ...], list[tuple[int, tuple[int, ...]]]] = {}
    for sign, continuation in ((1, first), (-1, second)):
        passes.setdefault(continuation[:-1], []).append((sign, continuation))
    leads, states, gradients = zip(
        *(_one_pass(network, branch, scored, layers) for scored in passes.values()), strict=True
    )
    return Attribution(
        sum(leads),
        list(branch.tokens),
        dict(zip(layers, states[0], strict=True)),
        dict(zip(layers, np.sum(gradients, axis=0), strict=True)),
    )


def _one_pass(
    network: Network, branch: Branch, scored: list[tuple[int, tuple[int, ...]]], layers: Sequence[int]
) -> tuple[float, np.ndarray, np.ndarray]:
    """The signed sum of the log probabilities, then the states and their gradients [layers, tokens, width]."""
    given, tokens, table = len(branch.tokens), branch.tokens + scored[0][1][:-1], edits_of([branch])
    edits = np.array(branch.edits_in(range(len(tokens)), table))
    states: dict[int, Tensor] = {}

    def at_layer(layer: int, hidden: Tensor) -> Tensor:
        hidden = table.apply(layer, edits, hidden)
        if layer in layers:  # the first of them starts the graph
            hidden = states[layer] = hidden if states else hidden.detach().requires_grad_()
        return hidden

    hooks: dict[int, Hook] = {layer: partial(at_layer, layer) for layer in {*layers, *table.layers}}
    keep = torch.arange(given - 1, len(tokens), device=network.device)
    with torch.enable_grad():
        logits = network.forward(network.tensor([tokens]), keep, hooks, gradients=True).logits
        log_probs, steps = logits.log_softmax(-1, dtype=torch.float32), range(len(keep))
        lead = torch.stack([sign * log_probs[steps, list(continuation)].sum() for sign, continuation in scored]).sum()
    check_finite(np.array(lead.item()))
    found = [states[layer] for layer in layers]

    def on_host(tensors: Sequence[Tensor]) -> np.ndarray:
        return np.stack([each[:given].detach().float().cpu().numpy() for each in tensors])

    return lead.item(), on_host(found), on_host(torch.autograd.grad(lead, found))
