"""Does the axis between two answers make the named one win? On held-out contests, at every layer."""

import numpy as np
import pandas as pd

from rivalry.results.named import BYSTANDER, MEAN_STATES, NONE, RANDOM, RIVAL, UNEMBEDDING, Choice
from rivalry.stats.shared_answers import share
from rivalry.store.stages import Stage
from rivalry.study.named.axes import Axes, RecurringAxes
from rivalry.study.named.contests import ROLES
from rivalry.study.named.effects import answers_of
from rivalry.study.named.pushes import ELSEWHERE, Arena, Push

CONTESTS_AT_OTHER_LAYERS = 80
_DIRECTIONS = 3


def all_axes(arena: Arena, axes: Axes, choice: Choice, layer: int) -> list[tuple[str, int, np.ndarray]]:
    """Each kind of axis, with the number of its SAE seed or random draw. Only the chosen layer has more than one."""
    chosen = layer == choice["layer"]
    seeds = range(len(arena.survey.seeds) if chosen else 1)
    roles = {RIVAL: "loser"} | ({BYSTANDER: "bystander"} if arena.has_bystanders else {})
    found = [(name, seed, axes(layer, seed, choice["features"], roles[name])) for seed in seeds for name in roles]
    found += [(RANDOM, draw, arena.random_axes(layer, draw)) for draw in range(_DIRECTIONS if chosen else 1)]
    found.append((UNEMBEDDING, 0, arena.unembedding_axes))
    if isinstance(axes, RecurringAxes):
        found.append((MEAN_STATES, 0, axes.mean_states(layer)))
    return found + [(NONE, 0, np.zeros_like(arena.unembedding_axes))] * chosen


def steer_contests(arena: Arena, axes: Axes, choice: Choice) -> Stage:
    """Every answer that was given, and the share that went to each role."""
    pushes = []
    for layer in arena.setup.layers:
        count = None if layer == choice["layer"] else CONTESTS_AT_OTHER_LAYERS
        for name, draw, vectors in all_axes(arena, axes, choice, layer):
            pushes.append(Push({"axis": name, "draw": draw}, layer, choice["strength"], vectors[:count]))
    answers = arena.push(pushes, "Steering named rivals")
    rows, roles = [], answers_of(arena.contests)
    for (layer, axis), some in answers.groupby(["layer", "axis"], sort=False):
        outcomes = went(some)
        for role in [*ROLES[: roles.shape[1]], ELSEWHERE]:
            found = share(outcomes == role, roles[: outcomes.shape[1]])
            rows.append({"layer": layer, "axis": axis, "went": role, "contests": outcomes.shape[1], **found})
    return Stage(tables={"named_steering": pd.DataFrame(rows), "named_answers": answers})


def went(answers: pd.DataFrame) -> np.ndarray:
    """[draws, contests]: the roles that answers went to, under one kind of axis at one layer."""
    return answers.pivot(index="draw", columns="contest", values="went").to_numpy()
