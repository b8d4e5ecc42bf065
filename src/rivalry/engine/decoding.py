"""Decoding on a tree: many sequences advance together, and those at one node share its logits."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor

from rivalry.engine.branches import Branch
from rivalry.engine.records import Generation, Stop
from rivalry.engine.runners import Runner, Wanted
from rivalry.engine.sampling import FREE, Rules, check_finite, choose
from rivalry.engine.scheduling import Scheduler
from rivalry.engine.transfers import fetch
from rivalry.engine.tree import ROOT, Tree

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
    node: int = ROOT
    """That of its last token, in the tree that it grows in."""

    def plant(self, tree: Tree) -> None:
        self.node = self.insert(tree)[-1]
        for token in self.generation.token_ids:  # written in a tree that ran out of memory
            self.grow(tree, token)

    def grow(self, tree: Tree, token: int) -> None:
        self.node = tree.child(self.node, token, self.edit_at(tree.depths[self.node] + 1, tree.edit_table))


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
        self._is_followed = True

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

    def finish(self) -> list[Generation]:
        """Make all the remaining steps, and give all the generations."""
        self._is_followed = self._decoding.watch is not None
        while self.step():
            pass
        return self.generations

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
        # In the order of their nodes, so that neighbours in the tree stay neighbours in the next pass.
        branches = sorted(self._running.values(), key=attrgetter("node"))
        # Nothing is written until all have chosen, so that a step can be made again after memory ran out.
        tokens, log_probs = self._choose(runner, branches)
        advanced = [branch.generation for branch in branches]
        if self._decoding.log_probs:
            for generation, log_prob in zip(advanced, log_probs.tolist(), strict=True):
                generation.log_probs.append(log_prob)
        self._running = dict(zip(advanced, branches, strict=True))
        for branch, token in zip(branches, tokens.astype(int).tolist(), strict=True):
            self._write(branch, token)
            if not branch.generation.finish_reason:
                branch.grow(runner.tree, token)
        self._retire([branch for each, branch in self._running.items() if each.finish_reason])
        return advanced

    def _plant(self, branches: list[GrowingBranch]) -> Runner:
        runner = self._scheduler.runner(branches, self._decoding.wanted)
        for branch in branches:
            branch.plant(runner.tree)
        return runner

    def _choose(self, runner: Runner, branches: list[GrowingBranch]) -> np.ndarray:
        """[2, branches]: the next token of each, and its log probability."""
        decoding, rules, nodes = self._decoding, _rules(branches), np.array([branch.node for branch in branches])
        ends, in_turn, chosen = np.unique(nodes), [], []
        for some, logits in runner.logits(ends, ends):
            here = np.flatnonzero(np.isin(nodes, some))
            rows = runner.network.tensor(np.searchsorted(some, nodes[here]))
            if decoding.watch:
                decoding.watch([branches[place].generation for place in here.tolist()], logits[rows].float())
            in_turn.append(here)
            chosen.append(
                choose(logits, rows, Rules(*(each[here] for each in rules)), decoding.top_k, decoding.log_probs)
            )
        (found,) = fetch([torch.cat(chosen, dim=1)])
        check_finite(found[2])
        return found[:2, np.argsort(np.concatenate(in_turn))]

    def _write(self, branch: GrowingBranch, token: int) -> None:
        generation, stop, decoding = branch.generation, branch.stop, self._decoding
        generation.token_ids.append(token)
        is_end, is_last = token in decoding.end_tokens, len(generation.token_ids) >= branch.steps
        if not (self._is_followed or stop or is_end or is_last):
            return  # to spell the whole text after every token takes time as the square of its length
        text = generation.text = decoding.decode(generation.token_ids)
        if not callable(stop) and (starts := [text.index(each) for each in stop if each in text]):
            generation.text, generation.finish_reason = text[: min(starts)], "stop"
        elif is_end:
            generation.finish_reason = "end"
        elif callable(stop) and stop(generation):
            generation.finish_reason = "stop"
        elif is_last:
            generation.finish_reason = "length"

    def _retire(self, branches: list[GrowingBranch]) -> None:
        """Give finished generations their states, and free the tree after its last one."""
        for branch in branches:
            del self._running[branch.generation]
        if branches and self._runner and self._decoding.wanted.layers:
            _keep_states(self._runner, branches)
        if not self._running:
            self._runner = None


def _rules(branches: list[GrowingBranch]) -> Rules:
    at_step = list(zip(branches, [len(branch.generation.token_ids) for branch in branches], strict=True))
    return Rules(
        np.array([branch.forced[step] if step < len(branch.forced) else FREE for branch, step in at_step]),
        np.array([branch.temperature for branch in branches], float),
        np.array([0 if branch.uniforms is None else branch.uniforms[step] for branch, step in at_step], np.float32),
    )


def _keep_states(runner: Runner, branches: list[GrowingBranch]) -> None:
    for branch in branches:
        read = len(branch.tokens) + len(branch.generation.token_ids) - 1
        branch.generation.positions = [place for place in branch.recorded if place < read]
    positions = [branch.generation.positions for branch in branches]
    counts, nodes = list(map(len, positions)), np.empty(0, int)
    if any(counts):
        ends = np.repeat([branch.node for branch in branches], counts)
        nodes = runner.tree.ancestors(ends, np.take(runner.tree.depths, ends) - list(chain(*positions)))
    for branch, states in zip(branches, runner.states(nodes, counts), strict=True):
        branch.generation.states = states
