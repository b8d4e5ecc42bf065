"""Which runner serves a model, and which branches share a tree."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from os.path import commonprefix

import numpy as np
import torch
from torch import Tensor

from rivalry import progress
from rivalry.engine.branches import Branch, edits_of
from rivalry.engine.capacity import is_out_of_memory, key_values_per_token
from rivalry.engine.edits import Edits
from rivalry.engine.interventions import Add
from rivalry.engine.network import Network
from rivalry.engine.packed import PackedRunner
from rivalry.engine.runners import CachedRunner, PlainRunner, Runner, Wanted
from rivalry.errors import RivalryError

_RECURRENT_STATE_TOKENS = 256  # a recurrent layer's state is about as large as this many keys and values


class Scheduler:
    def __init__(self, network: Network, sample: tuple[int, ...]) -> None:
        """`sample` is any ordinary text of five tokens or more."""
        self._network, self._sample = network, sample
        self.uses_tree = self._is_exact(PackedRunner, [])

    @cached_property
    def can_cut_tree(self) -> bool:
        """Interventions cut a tree's blocks into segments, which fails where blocks share their keys."""
        return self.uses_tree and self._is_exact(PackedRunner, self._trial_steering)

    @cached_property
    def can_cache(self) -> bool:
        return self._is_exact(CachedRunner, self._trial_steering)

    def fits_a_tree(self, length: int) -> bool:
        return self.uses_tree and length <= self._network.longest_in_a_tree

    def share_out[B: Branch](self, branches: Sequence[B], wanted: Wanted) -> list[list[B]]:
        """The branches of each tree. Those of one text stay together where they fit."""
        by_text: dict[tuple[int, ...], list[B]] = defaultdict(list)
        for branch in branches:
            by_text[branch.tokens].append(branch)
        by_kind: dict[tuple[type[Runner], bool], list[list[B]]] = defaultdict(list)
        for text, variants in by_text.items():
            by_kind[self._kind(variants), len(text) > self._network.longest_of_one_rotation].append(variants)
        return [tree for (kind, _), texts in by_kind.items() for tree in self._even_trees(texts, kind, wanted)]

    def runner(self, branches: Sequence[Branch], wanted: Wanted) -> Runner:
        nodes = int(_tree_loads(branches).sum())
        return self._kind(branches)(self._network, edits_of(branches), wanted, nodes)

    def make_room(self, error: RuntimeError) -> None:
        """After memory ran out, make later trees and passes smaller. Any other error is raised again."""
        network = self._network
        if not is_out_of_memory(error):
            raise error
        if network.capacity.is_smallest:
            raise RivalryError(f"The memory of {network.device} is too small for the work on a single prompt.")
        network.capacity = network.capacity.halved()
        progress.note(f"The memory of {network.device} ran out, so the work goes on in batches of half the size.")

    def _kind(self, branches: Sequence[Branch]) -> type[Runner]:
        longest = max(len(branch.tokens) + branch.steps for branch in branches)
        edited = any(branch.interventions for branch in branches)
        if self.fits_a_tree(longest) and (not edited or self.can_cut_tree):
            return PackedRunner
        cached = branches[0].steps and longest <= self._network.longest_of_one_rotation and self.can_cache
        return CachedRunner if cached else PlainRunner

    def _even_trees[B: Branch](self, texts: list[list[B]], kind: type[Runner], wanted: Wanted) -> Iterator[list[B]]:
        """In a tree, neighbours should share their openings. In plain batches they should be equally long."""
        packed, config = kind is PackedRunner, self._network.config
        texts = sorted(texts, key=lambda variants: (0 if packed else len(variants[0].tokens), variants[0].tokens))
        branches = [branch for variants in texts for branch in variants]
        in_plain_batches = (max(len(each.tokens) + each.steps, _RECURRENT_STATE_TOKENS) for each in branches)
        load = np.cumsum(_tree_loads(branches) if packed else list(in_plain_batches))
        stored_layers = len(wanted.layers) + len({each.layer for b in branches for each, _ in b.interventions})
        room = self._network.capacity.tokens_per_tree / (
            1 + stored_layers * config.hidden_size / key_values_per_token(config)
        )
        sizes = list(map(len, texts))
        text_ends = load[np.cumsum(sizes) - 1]
        fits = np.diff(text_ends, prepend=0) <= room
        load = np.where(np.repeat(fits, sizes), np.repeat(text_ends, sizes), load)
        homes = (load - 1) * math.ceil(load[-1] / room) // load[-1]
        for tree in np.split(np.arange(len(branches)), np.flatnonzero(np.diff(homes)) + 1):
            yield branches[tree[0] : tree[-1] + 1]

    @cached_property
    def _trial_steering(self) -> list[Add]:
        """A vector that shows through bfloat16's rounding at the middle layer, and a faint one at all others."""
        layers = range(len(self._network.blocks))
        middle = layers[(len(layers) - 1) // 2]
        runner = PlainRunner(self._network, Edits([]), Wanted([middle]))
        end = np.array(runner.tree.insert(self._sample)[-1:])
        list(runner.compute(end, end))
        vector = np.roll(runner.states(end, [1])[0][middle][0], 1) / 2
        return [Add(layer, vector * (1 if layer == middle else 1e-4)) for layer in layers]

    def _is_exact(self, kind: type[Runner], steering: list[Add]) -> bool:
        plain = self._trial_logits(PlainRunner, steering)
        try:
            logits = self._trial_logits(kind, steering)
        except Exception as error:  # a model may fail at a faster way in any manner, and the plain one serves it
            if is_out_of_memory(error):
                raise
            return False
        tolerance = 1e-3 if self._network.dtype == torch.float32 else 0.15
        return bool((logits - plain).norm() <= tolerance * plain.norm())

    def _trial_logits(self, kind: type[Runner], steering: list[Add]) -> Tensor:
        """Those of a small tree that grows in two steps."""
        tokens, runner = self._sample, kind(self._network, Edits(steering), Wanted())
        tree, edit = runner.tree, runner.tree.edit_table.number(tuple(steering))
        ends = [tree.insert(text)[-1] for text in (tokens[:4], tokens[:2] + tokens[3:5], tokens[4:0:-1])]
        children = [tree.child(end, token, edit) for end in ends[::2] for token in tokens[1:3]]
        found: dict[int, Tensor] = {}
        for step in (np.unique(ends), np.unique(children)):
            for nodes, some in runner.compute(step, step):
                found.update(zip(nodes.tolist(), some.float(), strict=False))
        logits = torch.stack([found[node] for node in ends + children])
        return logits - logits.mean(-1, keepdim=True)


def _tree_loads(branches: Sequence[Branch]) -> np.ndarray:
    """How many nodes each branch may add to a tree that holds the one before it."""
    texts = [branch.tokens for branch in branches]
    new = [
        0 if text == before else len(text) - len(commonprefix([before, text]))
        for before, text in zip([(), *texts], texts, strict=False)
    ]
    return np.array(new) + [branch.unshared_nodes for branch in branches]
