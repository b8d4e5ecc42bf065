"""Controlled experiment 1: do uncertain questions have more rivalry, and at which layer?"""

from dataclasses import asdict

import numpy as np
import pandas as pd

from rivalry import progress
from rivalry.results.summary import Rivalry, Skipped
from rivalry.stats.excess import Comparison, common_features, compare_layers, random_dictionary
from rivalry.stats.groups import balanced_thirds
from rivalry.store.stages import Stage
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey, skipped

FEWEST_A_SIDE = 20
_CHOOSING_PERMUTATIONS = 99


def conditions(survey: Survey) -> tuple[np.ndarray, np.ndarray]:
    """Each question's side (1 uncertain, -1 certain, 0 neither) and the stratum that balances it."""
    table = survey.table
    column, share = ("contrast", 1 / 2) if "contrast" in table else ("controlled_entropy", 1 / 3)
    return balanced_thirds(table[column].to_numpy(), survey.groups, table["prompt_tokens"].to_numpy(), share)


def rivalry_by_layer(setup: Setup, survey: Survey) -> Stage[Rivalry | Skipped]:
    """The test at each layer, on the SAE's features and on a random dictionary's."""
    sides, strata = conditions(survey)
    rows = np.flatnonzero(sides)
    a_side = len(rows) // 2
    if a_side < FEWEST_A_SIDE:
        return skipped(
            f"once balanced on group and length, the conditions have {a_side} of the {FEWEST_A_SIDE} questions that each needs"
        )
    features = _testable(survey, rows)
    if not features:
        return skipped("no layer has two features that fire on 5% of the questions", too_small=False)
    controls = {
        layer: random_dictionary(survey.layers[layer].states()[rows], matrix, setup.random("dictionary", layer))
        for layer, matrix in features.items()
    }
    results: list[dict] = []
    with progress.bar("Permuting conditions", 2 * len(features)) as advance:
        for name, layers in {"SAE": features, "random": controls}.items():
            tests = compare_layers(
                list(layers.values()),
                sides[rows] > 0,
                survey.groups[rows],
                setup.settings.permutations,
                setup.settings.seed,
                advance,
                strata[rows],
                survey.device,
            )
            results += [
                {"dictionary": name, "layer": layer} | asdict(test) for layer, test in zip(layers, tests, strict=True)
            ]
    table = pd.DataFrame(results)
    clearest = {name: part.loc[part["z"].abs().idxmax()].to_dict() for name, part in table.groupby("dictionary")}
    entropy = survey.table["controlled_entropy"]
    values: Rivalry = {
        "questions_a_side": a_side,
        "mean_entropy": {"uncertain": entropy[sides > 0].mean(), "certain": entropy[sides < 0].mean()},
        "clearest": clearest["SAE"],
        "clearest_random": clearest["random"],
    }
    return Stage(values, {"layers": table})


def choose_layer(setup: Setup, survey: Survey) -> Stage[int]:
    """Where the choosing part leans most in the paper's direction, or the middle layer if it can't tell."""
    sides, _ = conditions(survey)
    rows = np.flatnonzero((sides != 0) & survey.choosing)
    enough = min((sides[rows] > 0).sum(), (sides[rows] < 0).sum()) >= FEWEST_A_SIDE // 2
    features = _testable(survey, rows) if enough else {}
    if not features:
        return Stage(setup.layers[len(setup.layers) // 2])
    tests: list[Comparison] = compare_layers(
        list(features.values()),
        sides[rows] > 0,
        survey.groups[rows],
        _CHOOSING_PERMUTATIONS,
        setup.settings.seed,
        device=survey.device,
    )
    return Stage(list(features)[np.argmax([test.z for test in tests])])


def _testable(survey: Survey, rows: np.ndarray) -> dict[int, np.ndarray]:
    features = {layer: common_features(data.features[rows]) for layer, data in survey.layers.items()}
    return {layer: matrix for layer, matrix in features.items() if matrix.shape[1] >= 2}
