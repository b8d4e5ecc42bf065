import numpy as np
import pytest

from rivalry.stats import bootstrap
from rivalry.stats.pooling import (
    AUROC,
    OTHER_GROUPS,
    by_group,
    crossed_mean_of,
    over_seeds,
    pool,
    resting_group,
    sample_and_resamples,
)


def mean_of(values):
    """Of [seeds, questions]."""
    return lambda weights: np.nan_to_num(values) @ weights.T / np.maximum(~np.isnan(values) @ weights.T, 1)


def test_steering_intervals_count_the_spread_between_pairs():
    random = np.random.default_rng(10)
    weights, trials = sample_and_resamples(30, random), random.normal(size=(100, 1, 20, 30))
    trials += random.normal(size=(100, 1, 20, 1)) + random.normal(size=(100, 1, 1, 30))
    trials[random.random(trials.shape) < 0.5] = np.nan
    estimates = [over_seeds(crossed_mean_of(values, random)(weights)) for values in trials]
    assert sum(each["p_value"] <= 0.05 for each in estimates) <= 10
    assert estimates[0]["effect"] == pytest.approx(np.nanmean(trials[0]), abs=1e-5)
    assert over_seeds(crossed_mean_of(random.normal(1, size=(1, 20, 30)), random)(weights))["low"] > 0.7


def test_one_seed_and_copies_of_it_give_the_plain_bootstrap():
    values = np.random.default_rng(0).normal(0.2, 1, 80)
    plain = bootstrap.mean(values, np.random.default_rng(1))
    for copies in (1, 3):  # seeds share their questions, so three alike are no more evidence than one
        pooled = pool(mean_of(np.tile(values, (copies, 1))), ["all"] * 80, np.random.default_rng(1))
        assert pooled.estimate == pytest.approx(plain) and pooled.by_group.empty and pooled.rests_on is None


@pytest.mark.parametrize("seed_spread", [0, 0.1, 0.3, 1])
def test_the_level_holds_however_far_seeds_differ(seed_spread):
    random = np.random.default_rng(0)
    weights = sample_and_resamples(100, random)[:400]
    trials = random.normal(size=(600, 3, 100)) + random.normal(size=(600, 1, 100))
    trials += random.normal(0, seed_spread, (600, 3, 1))
    estimates = [over_seeds(mean_of(values)(weights)) for values in trials]
    assert 0.01 < np.mean([estimate["p_value"] <= 0.05 for estimate in estimates]) < 0.08


def test_seeds_that_disagree_widen_an_interval_no_further_than_its_scale():
    figures = np.array([[0.1], [0.3], [0.9]]) + np.random.default_rng(0).normal(0, 0.01, (3, 1000))
    free, bounded = over_seeds(figures, AUROC._replace(lowest=-9, highest=9)), over_seeds(figures, AUROC)
    assert free["low"] < 0 and free["high"] > 1 and bounded == free | {"low": 0, "high": 1}


def test_a_group_that_only_adds_power_is_not_what_an_effect_rests_on():
    estimate = {"effect": 0.2, "low": 0.01, "high": 0.4, "p_value": 0.04}
    lost, unknown = estimate | {"low": -0.01}, dict.fromkeys(estimate, np.nan)
    for sizes, without, expected in (([50, 50, 50], lost, None), ([135, 15, 0], unknown, "a")):
        table = by_group(np.repeat(["a", "b", "c"], sizes), lambda kept, each=without: estimate if kept[0] else each)
        assert resting_group(estimate, table) == expected


@pytest.mark.parametrize("sign", [1, -1])
def test_an_effect_in_one_group_rests_on_it_and_one_in_all_does_not(sign):
    groups = np.repeat(["a", "b", "c", "rare"], [60, 60, 60, 3])
    noise = np.random.default_rng(0).normal(size=(3, len(groups)))
    noise[1, ::4] = np.nan
    in_one, in_all = (
        pool(mean_of(noise + sign * effect), groups, np.random.default_rng(0)) for effect in (3 * (groups == "b"), 1)
    )
    assert (in_one.rests_on, in_all.rests_on) == ("b", None)
    table = in_one.by_group.set_index(["group", "scope"])
    assert table.loc["b", "alone"]["effect"] == pytest.approx(3 * sign, abs=0.3)
    assert table.loc[OTHER_GROUPS, "without"]["questions"] == 180
    assert np.mean(in_one.by_seed) == pytest.approx(in_one.estimate["effect"])
