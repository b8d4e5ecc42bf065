"""Decoding on a tree: many sequences advance together, and those at one node share its logits."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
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
    """The last that it has, in the tree that it grows in."""

    def grow(self, tree: Tree) -> None:
        """Give a node to each written token that has none."""
        for token in self.generation.token_ids[tree.depths[self.node] + 1 - len(self.tokens) :]:
            self.node = tree.child(self.node, token, self.edit_at(tree.depths[self.node] + 1, tree.edit_table))


Choice = tuple[GrowingBranch, int, float]
"""A branch, its next token, and that token's log probability."""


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
        self._is_in_a_step = False

    def __iter__(self) -> Iterator[list[Generation]]:
        return iter(self.step, [])

    def step(self) -> list[Generation]:
        """Add a token to each running generation, and give those. The list is empty once all have finished."""
        return self._step(keep_texts_current=True)

    def finish(self) -> list[Generation]:
        """Make all the remaining steps, and give all the generations."""
        # To spell a whole text after each token takes time as the square of its length.
        while self._step(keep_texts_current=self._decoding.watch is not None):
            pass
        return self.generations

    def cancel(self, generation: Generation | None = None) -> None:
        """Stop one generation, or all. Each keeps what it has written."""
        cancelled = [each for each in ([generation] if generation else self.generations) if not each.finish_reason]
        for each in cancelled:
            each.text, each.finish_reason = self._decoding.decode(each.token_ids), "cancelled"
        if not self._is_in_a_step:  # a step retires them at its end
            self._retire([self._running[each] for each in cancelled if each in self._running])

    @torch.inference_mode(False)  # what one step stored inside it, the next could not add to outside it
    def _step(self, keep_texts_current: bool) -> list[Generation]:
        advanced: list[Generation] = []
        while not advanced and self._has_work():
            self._is_in_a_step = True
            try:
                for branch, token, log_prob in self._choose_or_make_room():
                    if not branch.generation.finish_reason:  # `watch` or `stop` may have cancelled it
                        self._write(branch, token, log_prob, keep_texts_current)
                        advanced.append(branch.generation)
            finally:
                self._is_in_a_step = False
            self._retire_finished()
        return advanced

    def _has_work(self) -> bool:
        self._retire_finished()  # left by a step that raised
        while self._waiting and not self._running:
            self._running = {b.generation: b for b in self._waiting.pop(0) if not b.generation.finish_reason}
        return bool(self._running)

    def _choose_or_make_room(self) -> Iterable[Choice]:
        """Nothing is written until all have chosen, so the step can be made again after memory ran out."""
        try:
            return self._choose(self._runner or self._plant())
        except RuntimeError as error:
            self._scheduler.make_room(error)
        unfinished = [*self._running.values(), *chain(*self._waiting)]
        self._waiting = self._scheduler.share_out(unfinished, self._decoding.wanted)
        self._running, self._runner = {}, None
        return []

    def _plant(self) -> Runner:
        branches = list(self._running.values())
        runner = self._scheduler.runner(branches, self._decoding.wanted)
        for branch in branches:
            branch.node = branch.insert(runner.tree)[-1]
        self._runner = runner
        return runner

    def _choose(self, runner: Runner) -> Iterable[Choice]:
        for branch in self._running.values():
            branch.grow(runner.tree)
        # In the order of their nodes, so that neighbours in the tree stay neighbours in the next pass.
        branches = sorted(self._running.values(), key=attrgetter("node"))
        self._running = {branch.generation: branch for branch in branches}
        decoding, rules, nodes = self._decoding, _rules(branches), np.array([branch.node for branch in branches])
        ends, in_turn, chosen = np.unique(nodes), [], []
        for some, logits in runner.logits(ends, ends):
            places = np.flatnonzero(np.isin(nodes, some))
            here = [branches[place] for place in places.tolist()]
            rows = runner.network.tensor(np.searchsorted(some, nodes[places]))
            if decoding.watch:
                decoding.watch([branch.generation for branch in here], logits[rows].float())
            in_turn += here
            chosen.append(choose(logits, rows, rules.at(places), decoding.top_k, decoding.log_probs))
        ((tokens, log_probs, highest),) = fetch([torch.cat(chosen, dim=1)])
        check_finite(highest)
        return zip(in_turn, tokens.astype(int).tolist(), log_probs.tolist(), strict=True)

    def _write(self, branch: GrowingBranch, token: int, log_prob: float, keep_text_current: bool) -> None:
        generation, stop, decoding = branch.generation, branch.stop, self._decoding
        generation.token_ids.append(token)
        if decoding.log_probs:
            generation.log_probs.append(log_prob)
        is_end, is_last = token in decoding.end_tokens, len(generation.token_ids) >= branch.steps
        if not (keep_text_current or stop or is_end or is_last):
            return
        text = generation.text = decoding.decode(generation.token_ids)
        if not callable(stop) and (starts := [text.index(each) for each in stop if each in text]):
            generation.text, generation.finish_reason = text[: min(starts)], "stop"
        elif is_end:
            generation.finish_reason = "end"
        elif callable(stop) and stop(generation):
            generation.finish_reason = "stop"
        elif is_last:
            generation.finish_reason = "length"

    def _retire_finished(self) -> None:
        self._retire([branch for each, branch in self._running.items() if each.finish_reason])

    def _retire(self, branches: list[GrowingBranch]) -> None:
        """Give finished generations their states, and free the tree after its last one."""
        if branches and self._runner and self._decoding.wanted.layers:
            _keep_states(self._runner, branches)
        for branch in branches:
            del self._running[branch.generation]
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
        written = len(branch.generation.token_ids)
        read = len(branch.tokens) + written - 1 if written else 0
        branch.generation.positions = [place for place in branch.recorded if place < read]
    positions = [branch.generation.positions for branch in branches]
    counts, nodes = list(map(len, positions)), np.empty(0, int)
    if any(counts):
        ends = np.repeat([branch.node for branch in branches], counts)
        distances = np.take(runner.tree.depths, ends) - np.fromiter(chain(*positions), int)
        nodes = runner.tree.ancestors(ends, distances)
    for branch, states in zip(branches, runner.states(nodes, counts), strict=True):
        branch.generation.states = states
