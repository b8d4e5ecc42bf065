"""Decoding on a tree: many sequences advance together, and those at one node share its logits."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from rivalry.engine.branches import Branch
from rivalry.engine.records import Generation, Stop
from rivalry.engine.runners import Runner, Wanted
from rivalry.engine.sampling import Draw, Rule, check_finite, choose
from rivalry.engine.scheduling import Scheduler
from rivalry.engine.transfers import fetch

Watch = Callable[[list[Generation], Tensor], None]
"""Sees some generations, and the float32 logits [generations, vocabulary] from which each takes its next token."""


@dataclass(eq=False, slots=True, kw_only=True)
class GrowingBranch(Branch):
    """A generation, with the rules by which it goes on."""

    generation: Generation
    forced: tuple[int, ...]
    stop: Stop
    temperature: float
    uniforms: np.ndarray | None
    """A random number for each step. Without them it is greedy."""
    path: list[int] = field(default_factory=list)
    """Its nodes in the tree that it grows in."""

    def rule(self) -> Rule:
        step = len(self.generation.token_ids)
        if step < len(self.forced):
            return self.forced[step]
        return None if self.uniforms is None else Draw(self.temperature, self.uniforms[step])


@dataclass(frozen=True)
class Decoding:
    """What holds for all the generations of a call."""

    wanted: Wanted
    end_tokens: Collection[int]
    decode: Callable[[Sequence[int]], str]
    top_k: int | None
    log_probs: bool
    watch: Watch | None


class Stream:
    """Generations that advance a token at a time. Iterating over it gives each step's, until all have finished.

    As many run at once as fit the device, and the others wait.
    """

    def __init__(self, scheduler: Scheduler, branches: list[GrowingBranch], decoding: Decoding) -> None:
        self.generations = [branch.generation for branch in branches]
        """All of them, in the order of their texts."""
        self._scheduler, self._decoding = scheduler, decoding
        self._waiting = scheduler.share_out(branches, decoding.wanted)
        self._running: dict[Generation, GrowingBranch] = {}
        self._runner: Runner | None = None

    def __iter__(self) -> Iterator[list[Generation]]:
        return iter(self.step, [])

    @torch.inference_mode(False)  # what one step stored inside it, the next could not add to outside it
    def step(self) -> list[Generation]:
        """Add a token to each running generation, and give those. The list is empty once all have finished."""
        while self._running or self._waiting:
            try:
                if advanced := self._advance():
                    return advanced
            except RuntimeError as error:
                self._scheduler.make_room(error)
                unfinished = [*self._running.values(), *(branch for tree in self._waiting for branch in tree)]
                self._waiting = self._scheduler.share_out(unfinished, self._decoding.wanted)
                self._running, self._runner = {}, None
        return []

    def cancel(self, generation: Generation | None = None) -> None:
        """Stop one generation, or all. Each keeps what it has written."""
        cancelled = [each for each in ([generation] if generation else self.generations) if not each.finish_reason]
        for each in cancelled:
            each.finish_reason = "cancelled"
        self._retire([self._running[each] for each in cancelled if each in self._running])

    def _advance(self) -> list[Generation]:
        if not self._running:
            self._running = {b.generation: b for b in self._waiting.pop(0) if not b.generation.finish_reason}
            if not self._running:
                return []
        runner = self._runner = self._runner or self._plant(list(self._running.values()))
        at: dict[int, list[GrowingBranch]] = defaultdict(list)
        for branch in self._running.values():
            _grow(branch, runner)
            at[branch.path[-1]].append(branch)
        ends = np.array(sorted(at))
        # Nothing is written until all have chosen, so that a step can be made again after memory ran out.
        in_turn, chosen = [], []
        for nodes, logits in runner.logits(ends, ends):
            groups = [at[node] for node in nodes.tolist()]
            in_turn += [branch for group in groups for branch in group]
            chosen.append(self._choose(runner, groups, logits))
        ((tokens, log_probs, highest),) = fetch([torch.cat(chosen, dim=1)])
        check_finite(highest)
        for branch, token, log_prob in zip(in_turn, tokens.astype(int).tolist(), log_probs.tolist(), strict=True):
            branch.generation.log_probs += [log_prob] * self._decoding.log_probs
            self._write(branch, token)
        # In the order of their nodes, so that neighbours in the tree stay neighbours in the next pass.
        self._running = {branch.generation: branch for node in ends.tolist() for branch in at[node]}
        advanced = list(self._running)
        self._retire([branch for each, branch in self._running.items() if each.finish_reason])
        return advanced

    def _plant(self, branches: list[GrowingBranch]) -> Runner:
        runner = self._scheduler.runner(branches, self._decoding.wanted)
        for branch in branches:
            branch.path = branch.insert(runner.tree)
        return runner

    def _choose(self, runner: Runner, groups: list[list[GrowingBranch]], logits: Tensor) -> Tensor:
        """`groups` has the branches at each row of `logits`."""
        decoding, branches = self._decoding, [branch for group in groups for branch in group]
        rows = runner.network.tensor(np.repeat(np.arange(len(groups)), list(map(len, groups))))
        if decoding.watch:
            decoding.watch([branch.generation for branch in branches], logits[rows].float())
        rules = [branch.rule() for branch in branches]
        return choose(logits, rows, rules, decoding.top_k, decoding.log_probs)

    def _write(self, branch: GrowingBranch, token: int) -> None:
        generation, stop = branch.generation, branch.stop
        generation.token_ids.append(token)
        text = generation.text = self._decoding.decode(generation.token_ids)
        if not callable(stop) and (starts := [text.index(each) for each in stop if each in text]):
            generation.text, generation.finish_reason = text[: min(starts)], "stop"
        elif token in self._decoding.end_tokens:
            generation.finish_reason = "end"
        elif callable(stop) and stop(generation):
            generation.finish_reason = "stop"
        elif len(generation.token_ids) >= branch.steps:
            generation.finish_reason = "length"

    def _retire(self, branches: list[GrowingBranch]) -> None:
        """Give finished generations their states, and free the tree after its last one."""
        for branch in branches:
            del self._running[branch.generation]
        if branches and self._runner and self._decoding.wanted.layers:
            for branch in branches:
                branch.generation.positions = [place for place in branch.recorded if place < len(branch.path)]
            nodes = [[branch.path[place] for place in branch.generation.positions] for branch in branches]
            for branch, states in zip(branches, self._runner.states(nodes), strict=True):
                branch.generation.states = states
        for branch in branches:
            branch.path = []
        if not self._running:
            self._runner = None


def _grow(branch: GrowingBranch, runner: Runner) -> None:
    """Give a node to each written token that has none."""
    tree, path = runner.tree, branch.path
    for token in branch.generation.token_ids[len(path) - len(branch.tokens) :]:
        path.append(tree.child(path[-1], token, branch.edit_at(len(path), tree.edit_table)))
