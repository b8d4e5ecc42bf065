"""A layer that is picked as the best of several may only have had the luckiest SAEs."""

from dataclasses import replace

import numpy as np
import pytest

from rivalry.stats.excess import Excesses
from rivalry.stats.pooling import over_seeds
from rivalry.stats.seeds import seed_variance
from rivalry.study import prediction

TRIALS, LAYERS, SEEDS, DRAWS = 1000, 6, 3, 199
SPREADS = {
    "none": 0,
    "all layers": 2,
    "far apart": 5,
    "one layer": [5, 0, 0, 0, 0, 0],
    "two layers": [5, 5, 0, 0, 0, 0],
    "uneven": [1, 2, 2, 0, 3, 2],
}


def figures(random, truths):
    """[layers, seeds, 1 + draws] of noise from the questions, partly shared by the seeds, and the truths in the first."""
    noise = random.normal(0, 1, (LAYERS, SEEDS, 1 + DRAWS)) + random.normal(0, 0.5, (LAYERS, 1, 1 + DRAWS))
    noise[..., 0] += truths
    return noise


def saes(random, spread):
    return random.normal(size=(LAYERS, SEEDS)) * np.broadcast_to(spread, LAYERS)[:, None]


def held_out_estimate(random, truths):
    picked, reported = figures(random, truths)[..., 0].mean(axis=1).argmax(), figures(random, truths)
    reported[..., 1:] += reported[..., :1]  # resamples centre on the sample
    return over_seeds(reported[picked], picked_from=[seed_variance(each) for each in reported])


@pytest.mark.parametrize("spread", SPREADS)
def test_the_level_holds_at_a_layer_picked_on_other_questions(spread):
    random = np.random.default_rng(0)
    estimates = [held_out_estimate(random, saes(random, SPREADS[spread])) for _ in range(TRIALS)]
    assert np.mean([each["p_value"] <= 0.05 for each in estimates]) < 0.065


@pytest.mark.parametrize("spread", SPREADS)
def test_the_level_holds_at_the_clearest_layer(spread):
    random, significant = np.random.default_rng(0), []
    for _ in range(TRIALS // 2):
        gaps = figures(random, saes(random, SPREADS[spread]))
        tests = Excesses(np.stack([0 * gaps, gaps], axis=2).swapaxes(0, 1), [2] * LAYERS).compare()
        assert all((test.p_value <= 0.05) == (test.low * test.high > 0) for test in tests)
        significant.append(min(test.p_value for test in tests) <= 0.05)
    assert np.mean(significant) < 0.065


def test_an_effect_that_all_seeds_share_is_still_found():
    random, truths = np.random.default_rng(0), 3.0 * (np.arange(LAYERS) == 3)[:, None]
    assert np.mean([held_out_estimate(random, truths)["low"] > 0 for _ in range(200)]) > 0.7


def test_seeds_that_disagree_at_other_layers_widen_the_third_claims_interval(copied_survey):
    setup, survey = copied_survey
    correct, noise = survey.table["correct"].to_numpy(float), np.random.default_rng(0).random(len(survey.table))
    telling = correct + 1.5 * noise

    def predict(others):
        seeds = [
            {1: replace(seed[1], rivalry=telling), 2: replace(seed[2], rivalry=other)}
            for seed, other in zip(survey.seeds, others, strict=True)
        ]
        return prediction.predict_errors(setup, replace(survey, seeds=seeds))

    alike, apart = predict([noise] * 3), predict([correct, -correct, noise])
    narrow, wide = alike.values["within_groups"], apart.values["within_groups"]
    assert narrow["effect"] == wide["effect"] and wide["low"] < 0.5 < narrow["low"]
    shown = apart.tables["prediction"].set_index(["signal", "scope"]).loc["rivalry", "within groups"]
    assert shown["low"] == wide["low"]
