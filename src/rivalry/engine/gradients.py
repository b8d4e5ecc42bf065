"""Gradients of one continuation's lead over another, by plain autograd."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rivalry.engine.attention import TreePass
from rivalry.engine.branches import Branch, edits_of
from rivalry.engine.edits import Edits
from rivalry.engine.network import Hook, Network
from rivalry.engine.records import Attribution
from rivalry.engine.sampling import check_finite
from rivalry.engine.transfers import fetch
from rivalry.engine.tree import Tree
from rivalry.engine.widening import widening

Scored = tuple[int, tuple[int, ...]]
"""A sign, and a continuation."""


@torch.inference_mode(False)  # the caller may be inside it
def attribute(
    network: Network,
    branch: Branch,
    first: tuple[int, ...],
    second: tuple[int, ...],
    layers: Sequence[int],
    in_a_tree: bool,
) -> Attribution:
    """Without a tree, continuations share a pass only if they differ in their last token alone."""
    both = [(1, first), (-1, second)]
    passes = [both] if in_a_tree or first[:-1] == second[:-1] else [both[:1], both[1:]]
    leads, states, gradients = zip(*(_one_pass(network, branch, scored, layers) for scored in passes), strict=True)
    return Attribution(
        sum(leads),
        list(branch.tokens),
        dict(zip(layers, states[0], strict=True)),
        dict(zip(layers, np.sum(gradients, axis=0), strict=True)),
    )


def _one_pass(
    network: Network, branch: Branch, scored: list[Scored], layers: Sequence[int]
) -> tuple[float, list[np.ndarray], list[np.ndarray]]:
    """The signed sum of the log probabilities, then each layer's states and their gradients [tokens, width]."""
    given, table, tree = len(branch.tokens), edits_of([branch]), Tree(Edits([]))
    # For each scored token: its sign, the token, and the row of the logits that predict it.
    signs, tokens, rows = network.tensor(
        [
            (sign, token, node - given + 1)
            for sign, said in scored
            for token, node in zip(said, tree.insert(branch.tokens + said[:-1])[given - 1 :], strict=True)
        ]
    ).T
    nodes, depths = np.arange(len(tree)), np.array(tree.depths)
    edits = np.take(branch.edits_in(range(depths.max() + 1), table), depths)
    states: dict[int, Tensor] = {}

    def at_layer(layer: int, hidden: Tensor) -> Tensor:
        hidden = table.apply(layer, edits, hidden)
        if layer in layers:  # the first of them starts the graph
            hidden = states[layer] = hidden if states else hidden.detach().requires_grad_()
        return hidden

    hooks: dict[int, Hook] = {layer: partial(at_layer, layer) for layer in {*layers, *table.layers}}
    forks = depths[-1] < nodes[-1]
    inputs: dict[str, Any] = {"position_ids": network.tensor(depths[None])} if forks else {}
    with torch.enable_grad(), TreePass(network, tree, nodes, nodes, None).active() if forks else nullcontext():
        text, keep = network.tensor(np.array([tree.tokens])), network.tensor(nodes[given - 1 :])
        logits = network.forward(text, keep, hooks, gradients=True, **inputs).logits
        lead = (signs * logits.log_softmax(-1, dtype=torch.float32)[rows, tokens]).sum()
    found = [states[layer] for layer in layers]
    with widening(network.device, network.dtype, len(nodes)):
        gradients = torch.autograd.grad(lead, found)
    total, *arrays = fetch([lead, *(each[:given] for each in (*found, *gradients))])
    check_finite(total)
    return float(total), arrays[: len(layers)], arrays[len(layers) :]
