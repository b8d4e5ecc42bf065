"""Adding vectors to one block's output. Steered and unsteered answers are walked in the same passes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from rivalry.answering.texts import Answer
from rivalry.engine.decoding import Walker
from rivalry.engine.runners import Runner
from rivalry.engine.scheduling import Plan, Prompts
from rivalry.engine.tree import UNSTEERED
from rivalry.errors import RivalryError
from rivalry.progress import Advance, silent
from rivalry.questions.prompts import Questions
from rivalry.stats.measures import as_matrix

if TYPE_CHECKING:
    from rivalry.answering.model import Model

T = TypeVar("T")
Teams = dict[int, list[Walker]]
"""For each question, its unsteered walker and then one for each vector."""


@dataclass(frozen=True)
class Steered:
    baseline: Answer
    answers: list[Answer]
    """One for each vector."""
    divergences: list[float]
    """KL(unsteered || steered) of the first token, in nats."""


def flips(model: "Model", questions: Questions, layer: int, vectors: Any, advance: Advance = silent) -> np.ndarray:
    text = model.reader.compared_text

    def compare(runner: Runner, teams: Teams) -> list[list[bool]]:
        model.walk(runner, [walker for team in teams.values() for walker in team], tokens_only=True)
        return [[text(walker) != text(baseline) for walker in steered] for baseline, *steered in teams.values()]

    flipped = _for_each_team(model, questions, layer, vectors, model.reader.flip_decided, compare, advance)
    return np.array(flipped, dtype=bool).reshape(len(questions), len(vectors)).T


def steer(
    model: "Model", questions: Questions, layer: int, vectors: Any, every_token: bool = True, advance: Advance = silent
) -> list[Steered]:
    """Each question's answer under each of `vectors`: [v, width], or [v, questions, width] to give every
    question its own. With `every_token` off, only the last prompt token is steered."""
    read = model.reader.answer

    def answer(runner: Runner, teams: Teams) -> Iterable[Steered]:
        walkers = [walker for team in teams.values() for walker in team]
        divergences = _Divergences(walkers)
        model.walk(runner, walkers, divergences.watch)
        for baseline, *steered in teams.values():
            yield Steered(read(baseline), list(map(read, steered)), list(map(divergences.of, steered)))

    return _for_each_team(model, questions, layer, vectors, model.reader.line_ended, answer, advance, every_token)


def logit_shifts(model: "Model", questions: Questions, layer: int, vectors: Any, tokens: np.ndarray) -> np.ndarray:
    """[questions, v, t]: how each vector, at the last prompt token, moves the logits of tokens [questions, t]."""

    def shift(runner: Runner, teams: Teams) -> np.ndarray:
        nodes = [walker.node for team in teams.values() for walker in team]
        wanted = model.network.tensor(np.repeat(tokens[list(teams)], len(vectors) + 1, axis=0))
        logits = runner.logits_at(nodes, wanted).cpu().numpy().reshape(len(teams), len(vectors) + 1, -1)
        return logits[:, 1:] - logits[:, :1]

    return np.stack(_for_each_team(model, questions, layer, vectors, model.reader.at_limit, shift))


def direct_effect(model: "Model", directions: Any) -> Tensor:
    """[directions, vocabulary]: how each moves the logits if no later block responds to it."""
    vectors = _checked(model, directions)
    skipped = range(model.checkpoint.depth if model.scheduler.uses_tree else 0)  # known to be safe to skip
    forward, backward = model.network.read_out(torch.cat([vectors, -vectors]), skipped).float().chunk(2)
    return (forward - backward) / 2  # the difference cancels any bias in the norm or the head


def direct_effect_sizes(model: "Model", directions: np.ndarray) -> np.ndarray:
    return np.concatenate([effect.std(dim=1).cpu().numpy() for effect in _direct_effects(model, directions)])


def promoted_tokens(model: "Model", directions: np.ndarray, among: Sequence[int], count: int = 6) -> list[list[str]]:
    """Those of the tokens `among` whose logits each direction raises most.

    Over a whole vocabulary the winners are fragments that the model would never say, and tell a reader nothing.
    """
    effects = (effect[:, list(among)] for effect in _direct_effects(model, directions))
    tops = [row for effect in effects for row in effect.topk(min(count, len(among))).indices.tolist()]
    return [[model.tokenizer.decode([among[place]]) for place in row] for row in tops]


def opening_tokens(model: "Model", answers: Iterable[str]) -> list[int]:
    spelled = model.tokenizer([f" {text[:40]}" for text in answers], add_special_tokens=False)["input_ids"]
    return sorted({tokens[0] for tokens in spelled if tokens})


def _direct_effects(model: "Model", directions: np.ndarray) -> Iterable[Tensor]:
    size = model.network.capacity.rows_per_draw
    return (direct_effect(model, directions[start : start + size]) for start in range(0, len(directions), size))


def _for_each_team(
    model: "Model",
    questions: Questions,
    layer: int,
    vectors: Any,
    finished: Callable[[Walker], bool],
    work: Callable[[Runner, Teams], Iterable[T]],
    advance: Advance = silent,
    every_token: bool = True,
) -> list[T]:
    if np.ndim(vectors) == 3:
        pushes = torch.stack([_checked(model, own) for own in vectors], dim=1)
    else:
        pushes = _checked(model, vectors).expand(len(questions), -1, -1)
    if len(pushes) != len(questions):
        raise RivalryError(f"There are vectors for {len(pushes)} questions, and {len(questions)} questions.")

    def line_up(runner: Runner, prompts: Prompts) -> Iterable[T]:
        table = pushes[list(prompts)].flatten(0, 1).to(model.network.dtype)
        runner.vectors = table.to(model.network.device)
        # A zero vector changes nothing, so it takes the unsteered nodes, and rounding can't part the two.
        rows = np.where(table.any(-1).numpy(), np.arange(len(table)), UNSTEERED).reshape(len(prompts), -1)
        teams: Teams = {}
        for (index, tokens), own in zip(prompts.items(), rows.tolist(), strict=True):
            stem = runner.tree.insert(tokens[:-1])
            baseline = Walker(runner.tree.child(stem, tokens[-1]), finished)
            teams[index] = [baseline]
            for row in own:
                start = runner.tree.child(stem, tokens[-1], row)
                teams[index].append(
                    Walker(start, finished, vector=row if every_token else UNSTEERED, baseline=baseline)
                )
        return work(runner, teams)

    plan = Plan(pushes.shape[1] + 1, model.reader.max_tokens, steered=layer)
    return model.for_each(model.tokenize(questions), plan, line_up, advance)


def _checked(model: "Model", vectors: Any) -> Tensor:
    matrix, width = as_matrix(vectors, "vectors"), model.checkpoint.width
    if not len(matrix) or matrix.shape[1] != width:
        raise RivalryError(f"vectors must have the shape [1 or more, {width}], not {matrix.shape}.")
    return torch.tensor(np.ascontiguousarray(matrix), dtype=torch.float32)


class _Divergences:
    """The first token's KL divergence from the baseline, taken while its logits pass by."""

    def __init__(self, walkers: Sequence[Walker]) -> None:
        self._starts = {walker: walker.node for walker in walkers}
        self._baselines = {walker.node: (walker.baseline or walker).node for walker in walkers}
        self._references: dict[int, Tensor] = {}
        self._found: dict[int, float] = {}

    def watch(self, step: int, nodes: np.ndarray, logits: Tensor) -> None:
        if step > 0:
            return
        own = logits.log_softmax(-1)
        baselines = [self._baselines[node] for node in nodes.tolist()]
        # A baseline's node is numbered before its steered ones, so it has passed by first.
        for row in np.flatnonzero(nodes == baselines):
            self._references[baselines[row]] = own[row].clone()
        reference = torch.stack([self._references[node] for node in baselines])
        divergences = (reference.exp() * (reference - own)).nansum(-1).clamp(min=0)
        self._found.update(zip(nodes.tolist(), divergences.tolist(), strict=True))

    def of(self, walker: Walker) -> float:
        return self._found[self._starts[walker]]
