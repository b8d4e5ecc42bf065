"""Controlled experiment 1: do uncertain questions have more rivalry, and at which layer?"""

from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd

from rivalry import progress
from rivalry.results.summary import Rivalry, Skipped
from rivalry.stats import pooling
from rivalry.stats.bootstrap import Estimate
from rivalry.stats.excess import Excesses, common_features, permuted_excesses, random_dictionary
from rivalry.store.stages import Stage
from rivalry.study.conditions import FEWEST_A_SIDE, Conditions
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey, skipped

_FEWER_PERMUTATIONS = 99
"""Enough for a standard error, which is all that choosing a layer and leaving a group out need."""
Features = dict[int, list[np.ndarray]]
"""For each layer, each SAE seed's matrix [rows, features]."""


def rivalry_by_layer(setup: Setup, survey: Survey) -> Stage[Rivalry | Skipped]:
    """The test at each layer, on the SAEs' features and on a random dictionary's."""
    sides = survey.conditions.sides
    rows = np.flatnonzero(sides)
    if (a_side := len(rows) // 2) < FEWEST_A_SIDE:
        return skipped(f"once balanced, the conditions have {a_side} of the {FEWEST_A_SIDE} questions that each needs")
    if not (features := _testable(survey, rows, setup.layers)):
        return skipped("no layer has two features that fire on 5% of the questions", too_small=False)
    controls = {
        layer: [random_dictionary(survey.layers[layer].states()[rows], first, setup.random("dictionary", layer))]
        for layer, (first, *_) in features.items()
    }
    with progress.bar("Permuting conditions", (len(survey.seeds) + 1) * len(features)) as advance:
        permuted = {
            name: _permute(setup, survey, rows, each, setup.settings.permutations, advance)
            for name, each in {"SAE": features, "random": controls}.items()
        }
    table = pd.DataFrame(
        {"dictionary": name, "layer": layer} | asdict(test)
        for name, excesses in permuted.items()
        for layer, test in zip(features, excesses.compare(), strict=True)
    )
    clearest = {name: part.loc[part["z"].abs().idxmax()].to_dict() for name, part in table.groupby("dictionary")}
    layer, gaps = clearest["SAE"]["layer"], permuted["SAE"].gaps
    by_group = pooling.by_group(survey.group_names[rows], partial(_gap, setup, survey, rows, layer, permuted["SAE"]))
    overall = _estimate(clearest["SAE"])
    entropy = survey.table["controlled_entropy"]
    values: Rivalry = {
        "questions_a_side": a_side,
        "mean_entropy": {"uncertain": entropy[sides > 0].mean(), "certain": entropy[sides < 0].mean()},
        "clearest": clearest["SAE"],
        "clearest_random": clearest["random"],
        "spread": {
            "by_seed": gaps[:, list(features).index(layer), 0].tolist(),
            "rests_on": pooling.resting_group(overall, by_group),
        },
    }
    return Stage(values, {"layers": table, "rivalry_groups": by_group})


def choose_layer(setup: Setup, survey: Survey) -> Stage[int]:
    """Where the choosing part leans most in the paper's direction, or the middle layer if it can't tell."""
    sides = survey.conditions.sides
    rows = np.flatnonzero((sides != 0) & survey.choosing)
    enough = min((sides[rows] > 0).sum(), (sides[rows] < 0).sum()) >= FEWEST_A_SIDE // 2
    if not (features := _testable(survey, rows, setup.layers) if enough else {}):
        return Stage(setup.layers[len(setup.layers) // 2])
    tests = _permute(setup, survey, rows, features, _FEWER_PERMUTATIONS).compare()
    return Stage(list(features)[np.argmax([test.z for test in tests])])


def _gap(setup: Setup, survey: Survey, rows: np.ndarray, layer: int, whole: Excesses, kept: np.ndarray) -> Estimate:
    """On the `kept` ones of `rows`, with the correction over layers that the `whole` test has."""
    rows = rows[kept]
    enough = min((survey.conditions.sides[rows] == side).sum() for side in (1, -1)) >= FEWEST_A_SIDE // 2
    if not (features := _testable(survey, rows, [layer]) if enough else {}):
        return Estimate(effect=np.nan, low=np.nan, high=np.nan, p_value=np.nan)
    (test,) = _permute(setup, survey, rows, features, _FEWER_PERMUTATIONS).compare(corrected_as=whole)
    return _estimate(asdict(test))


def _estimate(test: dict[str, float]) -> Estimate:
    return Estimate(effect=test["gap"], low=test["low"], high=test["high"], p_value=test["p_value"])


def _permute(
    setup: Setup,
    survey: Survey,
    rows: np.ndarray,
    features: Features,
    permutations: int,
    advance: progress.Advance = progress.silent,
) -> Excesses:
    sides, groups, strata = Conditions(*(each[rows] for each in survey.conditions))
    seeds = list(zip(*features.values(), strict=True))
    return permuted_excesses(
        seeds, sides > 0, groups, permutations, setup.settings.seed, advance, strata, survey.device
    )


def _testable(survey: Survey, rows: np.ndarray, layers: list[int]) -> Features:
    features = {layer: [common_features(seed[layer].features[rows]) for seed in survey.seeds] for layer in layers}
    return {layer: seeds for layer, seeds in features.items() if min(each.shape[1] for each in seeds) >= 2}
