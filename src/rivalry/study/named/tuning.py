"""The layer, the strength and the number of features, picked on contests of the choosing half."""

import pandas as pd

from rivalry.results.named import BYSTANDER, RANDOM, RIVAL, Basis, Choice
from rivalry.store.stages import Stage
from rivalry.study.named.axes import Axes
from rivalry.study.named.pushes import Arena, Push

MOST_CHANGED_BY_RANDOM = 0.25
_STRENGTHS = (0.025, 0.05, 0.075, 0.1, 0.125, 0.15, 0.2, 0.3, 0.4, 0.6)
_COUNTS = (8, 32, 64)
_FIRST_STRENGTH, USUAL_COUNT = 0.2, 32
_DIRECTIONS = 2
_STRENGTHS_COMPARED = 2
_CONTESTS_FOR_LAYERS, _CONTESTS_FOR_COUNTS = 80, 200


def choose(arena: Arena, axes: Axes, basis: Basis) -> Stage[Choice]:
    """Each is picked for the loser's wins on its own axis, less those on a bystander's."""
    roles = {RIVAL: "loser"} | ({BYSTANDER: "bystander"} if arena.has_bystanders else {})

    def pushes(layer: int, strengths: list[float], count: int, contests: int) -> list[Push]:
        found = {name: axes(layer, 0, count, role)[:contests] for name, role in roles.items()}
        return [Push({"axis": name, "features": count}, layer, s, found[name]) for name in found for s in strengths]

    layers = arena.setup.layers
    tried = [each for layer in layers for each in pushes(layer, [_FIRST_STRENGTH], USUAL_COUNT, _CONTESTS_FOR_LAYERS)]
    by_layer = _outcomes(arena.push(tried, "Choosing a layer for rivals"), "layer")
    layer = int(_gains(by_layer, ["layer"])[::-1].idxmax())  # of equals, the latest, where steering costs least

    random = [arena.random_axes("trial", number) for number in range(_DIRECTIONS)]
    tried = [Push({"axis": RANDOM, "features": 0}, layer, strength, each) for strength in _STRENGTHS for each in random]
    by_strength = _outcomes(arena.push(tried, "Choosing a strength for rivals"), "strength")
    # One standard error of room, so that the limit is likely to hold on the reporting half too.
    gentle = (by_strength["changed"] + by_strength["changed_error"] <= MOST_CHANGED_BY_RANDOM).cummin()
    strengths = by_strength["strength"][gentle].tolist()[-_STRENGTHS_COMPARED:] or [_STRENGTHS[0]]

    tried = [each for count in _COUNTS for each in pushes(layer, strengths, count, _CONTESTS_FOR_COUNTS)]
    by_count = _outcomes(arena.push(tried, "Choosing answers' features"), "features")
    count, strength = _gains(by_count, ["features", "strength"]).idxmax()
    choice = Choice(basis=basis, layer=layer, strength=float(strength), features=int(count), contests=len(arena.rows))
    return Stage(choice, {"named_choices": pd.concat([by_layer, by_strength, by_count], ignore_index=True)})


def _outcomes(answers: pd.DataFrame, choosing: str) -> pd.DataFrame:
    treatment = ["layer", "strength", "features", "axis"]
    answers = answers.assign(loser_wins=answers["went"] == "loser", changed=answers["went"] != "winner")
    by_contest = answers.groupby([*treatment, "contest"])[["loser_wins", "changed"]].mean()
    table = by_contest.groupby(treatment).agg(
        contests=("changed", "size"),
        loser_wins=("loser_wins", "mean"),
        changed=("changed", "mean"),
        changed_error=("changed", "sem"),
    )
    return table.reset_index().assign(choosing=choosing)


def _gains(outcomes: pd.DataFrame, by: list[str]) -> pd.Series:
    wins = outcomes.pivot(index=by, columns="axis", values="loser_wins")
    return wins[RIVAL] - wins.get(BYSTANDER, 0)
