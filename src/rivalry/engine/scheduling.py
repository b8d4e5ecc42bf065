"""Which runner serves a model, and which prompts share a tree."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from rivalry import progress
from rivalry.engine.capacity import is_out_of_memory, key_values_per_token
from rivalry.engine.network import Network
from rivalry.engine.packed import PackedRunner
from rivalry.engine.runners import CachedRunner, PlainRunner, Runner
from rivalry.errors import RivalryError

T = TypeVar("T")
Prompts = dict[int, list[int]]
"""Some prompts' tokens, by their place among all."""

_RECURRENT_STATE_TOKENS = 256  # a recurrent layer's state is about as large as this many keys and values


@dataclass(frozen=True)
class Plan:
    """What will grow from each prompt, and which blocks are recorded or steered."""

    walkers: int
    steps: int
    layers: Sequence[int] = ()
    steered: int | None = None


class Scheduler:
    def __init__(self, network: Network, sample: Sequence[int]) -> None:
        """`sample` is any ordinary text of five tokens or more."""
        self._network, self._sample = network, sample
        self._layer = (len(network.blocks) - 1) // 2
        reader = PlainRunner(network, [self._layer])
        reader.logits_at([end := reader.tree.insert(sample)])
        self._vector = reader.states([end])[0].roll(1) / 2  # large enough to show through bfloat16's rounding
        self.uses_tree = self._is_exact(PackedRunner)

    def trees(
        self, prompts: Sequence[list[int]], plan: Plan, work: Callable[[Runner, Prompts], T]
    ) -> Iterator[tuple[Prompts, T]]:
        """Do `work` on the prompts of each tree. If memory runs out, that tree is done again in smaller ones."""
        waiting = self._share_out(dict(enumerate(prompts)), plan)
        while waiting:
            members = waiting.pop(0)
            kind, nodes = self._kind(members, plan), int(_most_nodes(list(members.values()), plan).sum())
            try:
                result = work(kind(self._network, plan.layers, plan.steered, nodes), members)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                self._shrink()
                waiting = [part for rest in (members, *waiting) for part in self._share_out(rest, plan)]
            else:
                yield members, result

    def _shrink(self) -> None:
        network = self._network
        if network.capacity.is_smallest:
            raise RivalryError(f"The memory of {network.device} is too small for the work on a single prompt.")
        network.capacity = network.capacity.halved()
        progress.note(f"The memory of {network.device} ran out, so the work goes on in batches of half the size.")

    def _kind(self, prompts: Prompts, plan: Plan) -> type[Runner]:
        longest = max(map(len, prompts.values())) + plan.steps
        if self.uses_tree and longest <= self._network.longest_in_a_tree:
            return PackedRunner
        return CachedRunner if longest <= self._network.longest_of_one_rotation and self.can_cache else PlainRunner

    def _share_out(self, prompts: Prompts, plan: Plan) -> list[Prompts]:
        by_kind: dict[type[Runner], Prompts] = {}
        for index, tokens in prompts.items():
            by_kind.setdefault(self._kind({index: tokens}, plan), {})[index] = tokens
        return [tree for kind, own in by_kind.items() for tree in self._even_trees(own, plan, kind is PackedRunner)]

    def _even_trees(self, prompts: Prompts, plan: Plan, packed: bool) -> list[Prompts]:
        """In a tree, neighbours should share their openings. In plain batches they should be equally long."""
        order = sorted(prompts, key=lambda index: (0 if packed else len(prompts[index]), prompts[index]))
        texts = [prompts[index] for index in order]
        in_plain_batches = [plan.walkers * max(len(text) + plan.steps, _RECURRENT_STATE_TOKENS) for text in texts]
        load = np.cumsum(_most_nodes(texts, plan) if packed else in_plain_batches)
        config = self._network.config
        recorded = len(plan.layers) * config.hidden_size / key_values_per_token(config)
        count = math.ceil(load[-1] * (1 + recorded) / self._network.capacity.tokens_per_tree)
        homes = (load - 1) * count // load[-1]
        trees = np.split(np.array(order), np.flatnonzero(np.diff(homes)) + 1)
        return [{index: prompts[index] for index in tree.tolist()} for tree in trees]

    @cached_property
    def can_cache(self) -> bool:
        return self._is_exact(CachedRunner)

    def _is_exact(self, kind: type[Runner]) -> bool:
        plain = self._probe(PlainRunner)
        try:
            logits = self._probe(kind)
        except Exception as error:  # a model may fail at a faster way in any manner, and the plain one serves it
            if is_out_of_memory(error):
                raise
            return False
        tolerance = 1e-3 if self._network.dtype == torch.float32 else 0.15
        return bool((logits - plain).norm() <= tolerance * plain.norm())

    def _probe(self, kind: type[Runner]) -> Tensor:
        """The logits of a small steered tree."""
        tokens, runner = self._sample, kind(self._network, steered=self._layer)
        runner.vectors = self._vector
        ends = [runner.tree.insert(text) for text in (tokens[:4], [*tokens[:2], *tokens[3:5]], tokens[4:0:-1])]
        first = runner.logits_at(ends)
        steered = [runner.tree.child(end, token, 0) for end in ends[::2] for token in tokens[1:3]]
        logits = torch.cat([first, runner.logits_at(steered)])
        return logits - logits.mean(-1, keepdim=True)


def _most_nodes(texts: Sequence[list[int]], plan: Plan) -> np.ndarray:
    """How many each text may add to a tree that holds the one before it."""
    own = [len(text) - len(commonprefix([before, text])) for before, text in zip([[], *texts], texts, strict=False)]
    return np.array(own) + plan.walkers * plan.steps
