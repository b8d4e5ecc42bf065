"""Decoding on a tree: many continuations advance together, and those at one node share its distribution."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rivalry.engine.runners import Batches, Runner
from rivalry.engine.tree import UNSTEERED
from rivalry.errors import RivalryError

_BUCKET = 256

Watch = Callable[[int, np.ndarray, Tensor], None]
"""Sees the step's number, some of its nodes and their logits."""


@dataclass(eq=False, slots=True)
class Walker:
    """One continuation of one prompt."""

    node: int
    finished: Callable[["Walker"], bool]
    draws: np.ndarray | None = None
    """A uniform number for each step. Without them the walker is greedy."""
    vector: int = UNSTEERED
    """Steers each token that the walker adds."""
    baseline: "Walker | None" = None
    """The unsteered walker of the same prompt."""
    script: tuple[int, ...] = ()
    """Tokens that it must say first."""
    tokens: tuple[int, ...] = ()
    probabilities: list[float] = field(default_factory=list)


def walk(
    runner: Runner,
    walkers: Sequence[Walker],
    end_tokens: Collection[int],
    top_k: int | None = None,
    watch: Watch | None = None,
    tokens_only: bool = False,
) -> None:
    """Extend each walker until it is finished or writes an end token.

    `tokens_only` is for greedy walkers whose probabilities nobody reads, and spares the softmax.
    """
    step = 0
    while walkers:
        at: dict[int, list[Walker]] = defaultdict(list)
        for walker in walkers:
            at[walker.node].append(walker)
        for nodes, logits in _slabs(runner, np.array(sorted(at))):
            if watch:
                watch(step, nodes, logits.float())
            groups = [at[node] for node in nodes.tolist()]
            rows = runner.network.tensor(np.repeat(np.arange(len(nodes)), list(map(len, groups))))
            here = [walker for group in groups for walker in group]
            if tokens_only:
                for walker, token in zip(here, _likeliest(_in_buckets(logits), rows).tolist(), strict=True):
                    walker.tokens += (token,)
            else:
                _step(here, rows, logits, top_k)
        step += 1
        # In the order of their nodes, so that neighbours in the tree stay neighbours in the next pass.
        walkers = [w for node in sorted(at) for w in at[node] if w.tokens[-1] not in end_tokens and not w.finished(w)]
        for walker in walkers:
            walker.node = runner.tree.child(walker.node, walker.tokens[-1], walker.vector)


def _slabs(runner: Runner, nodes: np.ndarray) -> Batches:
    rows = runner.network.capacity.rows_per_draw
    for some, logits in runner.logits(nodes):
        for start in range(0, len(some), rows):
            yield some[start : start + rows], logits[start : start + rows]


def _in_buckets(logits: Tensor) -> Tensor:
    """A running sum or an argmax over the whole vocabulary is slow. Choosing a bucket first is not."""
    spare = -logits.shape[1] % _BUCKET
    return (F.pad(logits, (0, spare), value=-torch.inf) if spare else logits).unflatten(1, (-1, _BUCKET))


def _likeliest(buckets: Tensor, rows: Tensor) -> Tensor:
    peaks, best = buckets.amax(-1).max(-1)
    if not peaks.isfinite().all():
        raise RivalryError("The model's logits are not finite. Try --dtype float32, or weaker steering.")
    return best[rows] * _BUCKET + buckets[rows, best[rows]].argmax(-1)


def _step(walkers: Sequence[Walker], rows: Tensor, logits: Tensor, top_k: int | None) -> None:
    padded = _in_buckets(logits)
    buckets = padded.flatten(1).softmax(-1, dtype=torch.float32).view_as(padded)
    tokens = _likeliest(buckets, rows)
    draws = {index: w.draws[len(w.tokens)] for index, w in enumerate(walkers) if w.draws is not None}
    if draws:
        weights = buckets
        if top_k and top_k < logits.shape[1]:
            weights = buckets * (padded >= logits.topk(top_k).values[:, -1:, None])
        sampling = list(draws)
        uniform = torch.tensor(list(draws.values()), dtype=torch.float32, device=logits.device)
        bucket, rest = _invert(weights.sum(-1)[rows[sampling]], uniform)
        tokens[sampling] = bucket * _BUCKET + _invert(weights[rows[sampling], bucket], rest)[0]
    if scripted := {index: w.script[len(w.tokens)] for index, w in enumerate(walkers) if len(w.script) > len(w.tokens)}:
        tokens[list(scripted)] = torch.tensor(list(scripted.values()), device=logits.device)
    chances = buckets.flatten(1)[rows, tokens]
    for walker, token, chance in zip(walkers, tokens.tolist(), chances.tolist(), strict=True):
        walker.tokens += (token,)
        walker.probabilities.append(chance)


def _invert(weights: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """The entry of each row on which `uniform` falls, and where in that entry, again between 0 and 1."""
    totals = weights.cumsum(-1)
    target = uniform.clamp(0, 1 - 1e-7)[:, None] * totals[:, -1:]
    chosen = torch.searchsorted(totals, target, right=True).clamp(max=weights.shape[1] - 1)
    rest = 1 - (totals.gather(1, chosen) - target) / weights.gather(1, chosen)
    return chosen[:, 0], rest[:, 0]
