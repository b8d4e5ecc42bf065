"""The user's own rivals: which column won each question, and steering towards each in turn."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rivalry.results.named import ALL_GROUPS, NEITHER, NONE, RANDOM, Choice
from rivalry.stats.shared_answers import share
from rivalry.store.stages import Stage
from rivalry.study.named.axes import Axes
from rivalry.study.named.contests import as_contests
from rivalry.study.named.effects import answers_of
from rivalry.study.named.pushes import Arena, Push
from rivalry.study.named.steering import all_axes, went

_MOST_GROUPS = 20


def pairings(answers: pd.DataFrame) -> pd.DataFrame:
    """Each question with two rivals, whichever won. The first column's stands as the winner, and the second's as loser."""
    return as_contests(answers[answers["side"] == 0], answers[answers["side"] == 1])


def who_won(answers: pd.DataFrame, columns: Sequence[str], questions: int) -> pd.Series:
    """For each question, the column whose answer the model gave, or `NEITHER`. Null where it lacks two rivals."""
    named, won = answers[answers["side"] >= 0], np.full(questions, None, object)
    won[named["row"]] = NEITHER
    winners = named[named["won"]]
    won[winners["row"]] = np.array(columns, object)[winners["side"]]
    return pd.Series(won, dtype="string")


def steer_both_ways(arena: Arena, axes: Axes, choice: Choice, columns: Sequence[str]) -> Stage:
    """The share of `pairings` that each column wins under each push, in all and by group."""
    pushes = [
        Push({"axis": name, "towards": side, "draw": draw}, choice["layer"], choice["strength"], sign * vectors)
        for name, draw, vectors in all_axes(arena, axes, choice, choice["layer"])
        for side, sign in ([("", 1)] if name in (RANDOM, NONE) else zip(columns, (-1, 1), strict=True))
    ]
    answers = arena.push(pushes, "Steering both ways")
    answers["went"] = answers["went"].map(dict(zip(("winner", "loser"), columns, strict=True))).fillna(NEITHER)
    groups, roles = arena.contests["group"], answers_of(arena.contests)
    shown = sorted(set(groups.value_counts().index[:_MOST_GROUPS]) - {ALL_GROUPS}) if groups.nunique() > 1 else []
    members = {ALL_GROUPS: np.ones(len(groups), bool)} | {name: (groups == name).to_numpy() for name in shown}
    outcomes = {treatment: went(some) for treatment, some in answers.groupby(["axis", "towards"], sort=False)}
    rows = [
        {"group": group, "questions": kept.sum(), "axis": axis, "towards": towards, "went": side}
        | share(found[:, kept] == side, roles[kept])
        for group, kept in members.items()
        for (axis, towards), found in outcomes.items()
        for side in (*columns, NEITHER)
    ]
    return Stage(tables={"named_sides": pd.DataFrame(rows), "named_side_answers": answers})
