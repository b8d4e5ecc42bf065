import json
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_info, threadpool_limits

import rivalry
from rivalry.stats import bootstrap, pairs
from rivalry.stats.arrays import to_device
from rivalry.stats.excess import permuted_excesses, random_dictionary
from rivalry.stats.groups import balanced_thirds, centre_within, codes
from rivalry.stats.measures import low_tails
from rivalry.stats.ranking import auroc, calibration_error, predictability
from rivalry.study.reduction import choose_removals

UNCERTAIN = np.arange(200) % 2 == 0


def independent(random, rates, features=30, prompts=200):
    return random.exponential(size=(prompts, features)) * (random.random((prompts, features)) < rates)


def planted(random):
    """In uncertain rows, one half of the features or the other is silenced."""
    activations = independent(random, 0.6)
    silenced = (np.arange(30) < 15) == (random.random((200, 1)) < 0.5)
    return np.where(UNCERTAIN[:, None] & silenced, 0, activations)


def test_planted_rivalry_is_found_with_its_sign():
    activations = planted(np.random.default_rng(0))
    found, mirrored = (rivalry.compare_rivalry(activations, labels) for labels in (UNCERTAIN, ~UNCERTAIN))
    assert 0 < found.low < found.gap < found.high and found.p_value == pytest.approx(0.001)
    assert mirrored.gap < 0 and mirrored.p_value == pytest.approx(0.001)


@pytest.mark.parametrize("null", ["firing rates", "unequal sizes", "template confound"])
def test_the_level_holds(null):
    random, significant = np.random.default_rng(1), 0
    for trial in range(150):
        groups = random.integers(4, size=200)
        if null != "template confound":
            uncertain = UNCERTAIN if null == "firing rates" else np.arange(200) < 40
            activations = independent(random, np.where(uncertain, 0.4, 0.1)[:, None])
        else:
            uncertain = random.random(200) < np.array([0.9, 0.8, 0.2, 0.1])[groups]
            activations = independent(random, random.uniform(0, 0.8, (4, 30))[groups])
            activations[groups == 0] = planted(random)[groups == 0]
            activations[groups == 0] = random.permutation(activations[groups == 0])
        significant += rivalry.compare_rivalry(activations, uncertain, groups, 99, trial).p_value <= 0.05
    assert significant <= 0.08 * 150


def test_correction_over_layers_raises_p_values_and_widens_intervals():
    random = np.random.default_rng(2)
    layers, groups = [independent(random, 0.3) for _ in range(6)], np.zeros(200, dtype=int)
    alone, together = (
        permuted_excesses([some], UNCERTAIN, groups, 199, 0).compare()[0] for some in (layers[:1], layers)
    )
    assert together.gap == alone.gap and together.p_value > alone.p_value and together.low < alone.low


def test_permutations_are_the_same_on_any_number_of_cores():
    features, found = independent(np.random.default_rng(3), 0.3, 200), []
    for cores in (1, 3):
        with threadpool_limits(cores, "blas"):
            found.append(permuted_excesses([[features]], UNCERTAIN, np.zeros(200, int), 99, 0).values)
            assert {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"} == {cores}
    assert np.array_equal(*found)


# "cpu:0" takes the tensors' way, as a GPU does.
ACCELERATOR = "cuda" if torch.cuda.is_available() else "cpu:0"


@pytest.mark.parametrize("device", ["cpu", ACCELERATOR])
@pytest.mark.parametrize("count", [1, 2, 21, 210])
def test_the_quick_percentile_is_numpys(device, count):
    rows = np.random.default_rng(3).normal(size=(4, count))
    assert low_tails(to_device(rows.copy(), device)) == pytest.approx(np.percentile(rows, 5, axis=1))


def test_statistics_on_a_device_equal_those_on_the_processor():
    random = np.random.default_rng(5)
    features, groups, decoder = independent(random, 0.03, 300), np.arange(200) // 50, random.normal(size=(300, 8))

    def statistics(device):
        (test,) = permuted_excesses([[features]], UNCERTAIN, groups, 99, 0, device=device).compare()
        found = pairs.Correlations(features, groups, device).most_negative(20)
        scores = rivalry.prompt_rivalry(features, decoder, device)
        return np.concatenate([astuple(test), found.to_numpy().ravel(), scores])

    assert statistics(ACCELERATOR) == pytest.approx(statistics("cpu"), abs=1e-4, rel=1e-3, nan_ok=True)


def test_a_random_dictionary_fires_as_often():
    random = np.random.default_rng(4)
    features = independent(random, np.linspace(0.05, 0.9, 30))
    control = random_dictionary(random.normal(size=(200, 16)), features, random)
    assert (control > 0).sum(axis=0).tolist() == (features > 0).sum(axis=0).tolist()


def test_thirds_are_balanced_on_group_and_length():
    random = np.random.default_rng(5)
    groups, lengths = random.integers(3, size=900), random.integers(10, 30, size=900)
    entropy = groups + lengths / 10 + random.normal(size=900)
    sides, _ = balanced_thirds(entropy, groups, lengths)
    assert np.bincount(groups[sides > 0]).tolist() == np.bincount(groups[sides < 0]).tolist()
    assert abs(lengths[sides > 0].mean() - lengths[sides < 0].mean()) < 0.05
    assert entropy[sides > 0].mean() > entropy[sides < 0].mean() + 1.5 and (sides > 0).sum() > 280
    assert not balanced_thirds(np.ones(900), groups, lengths)[0].any()


@pytest.mark.parametrize("signed", [False, True])
def test_pair_search_equals_brute_force(monkeypatch, signed):
    monkeypatch.setattr(pairs, "_TILE", 16)
    random = np.random.default_rng(6)
    groups = random.integers(3, size=200)
    activations = independent(random, random.uniform(0, 0.8, (3, 150))[groups] ** 3, features=150)
    activations *= random.choice([-1, 1], activations.shape) if signed else 1
    activations[:, 5], activations[:, 9] = 0, groups  # dead, and constant within groups
    centred = centre_within(activations, groups)
    live = np.flatnonzero(centred.any(axis=0))
    first, second = np.triu_indices(len(live), 1)
    values = np.corrcoef(centred[:, live].T)[first, second]
    best = np.argsort(values)[:40]
    found = rivalry.rival_pairs(sparse.csr_array(activations), groups, count=40)
    assert found["correlation"].tolist() == pytest.approx(values[best])
    assert (
        found[["feature_a", "feature_b"]].to_numpy().tolist()
        == np.column_stack([live[first[best]], live[second[best]]]).tolist()
    )


def test_only_true_rivals_hold_on_other_questions():
    random = np.random.default_rng(7)
    activations = independent(random, 0.5, prompts=600)
    activations[:, 1] = np.where(activations[:, 0] > 0, 0, 1.0)
    chose, groups = np.arange(600) < 300, np.zeros(600, dtype=int)
    table = pairs.describe_pairs(
        rivalry.rival_pairs(activations[chose], count=10), sparse.csr_array(activations), groups, chose
    )
    assert table["holds"].tolist() == [True] + [False] * 9
    assert table.loc[0, "rate_together"] == 0 and table.loc[0, "rate_a"] == (activations[:300, 0] > 0).mean()
    assert table.loc[0, "held_out_correlation"] == pytest.approx(np.corrcoef(activations[300:, :2].T)[0, 1])


def test_controls_fire_as_often_and_are_no_rivals():
    activations = independent(np.random.default_rng(8), np.linspace(0.05, 0.6, 120), features=120, prompts=500)
    correlations = pairs.Correlations(activations, np.zeros(500))
    rivals = pairs.disjoint(correlations.most_negative(500), 10)
    controls = pairs.matched_controls(rivals, correlations)
    features = [table[["feature_a", "feature_b"]].to_numpy() for table in (rivals, controls)]
    assert [len(np.unique(both)) for both in features] == [20, 20] and len(np.unique(features)) == 40
    assert np.abs(correlations.rates[features[0]] - correlations.rates[features[1]]).max() < 0.03
    against_rivals = correlations.of_pairs(features[0].ravel(), features[1][:, ::-1].ravel())
    assert np.abs(against_rivals).max() < 0.05 < -rivals["correlation"].max()


def test_a_templates_feature_that_is_split_in_two_is_marked():
    random = np.random.default_rng(0)
    template, share, first = np.arange(600) < 150, random.uniform(0.1, 0.9, 600), random.random(600) < 0.5
    split, exclusive = [template * share, template * (1 - share)], [template & first, template & ~first]
    activations = sparse.csr_array(np.column_stack([*split, *exclusive, independent(random, 0.5, 2, 600)]))
    listed = pd.DataFrame({"feature_a": [0, 2, 4], "feature_b": [1, 3, 5]})
    assert pairs.is_split(activations, listed).tolist() == [True, False, False]


def test_a_gap_that_one_sae_seed_alone_shows_is_not_significant():
    random, groups = np.random.default_rng(0), np.zeros(200, dtype=int)
    plain = [independent(random, 0.5) for _ in range(5)]
    wins = (random.random((200, 1)) < 0.5) == (np.arange(plain[0].shape[1]) % 2 == 0)
    planted = [np.where(UNCERTAIN[:, None], each * wins, each) for each in plain[:3]]
    alone, one_of_three, in_all = (
        permuted_excesses([[each] for each in seeds], UNCERTAIN, groups, 199, 0).compare()[0]
        for seeds in (planted[:1], planted[:1] + plain[3:], planted)
    )
    assert max(alone.p_value, in_all.p_value) <= 0.05 < one_of_three.p_value
    assert min(alone.low, in_all.low) > 0 > one_of_three.low


def test_removal_takes_the_weaker_rival_and_a_control_of_like_size():
    sizes = np.array([5.0, 2.0, 0.0, 2.1, 9.0, 2.5, 2.01])
    assert choose_removals(sizes, np.array([[2, 3], [0, 1], [4, 6]])) == (1, 3)
    assert choose_removals(sizes, np.array([[2, 3]])) is None


def test_auroc_equals_scikit_learn_with_ties_weights_and_groups():
    random = np.random.default_rng(9)
    labels, groups = random.random(300) < 0.3, random.integers(2, size=300)
    scores, weights = np.round(labels + random.normal(size=300)), bootstrap.resamples(300, random)[:3]
    assert auroc(scores, labels) == pytest.approx(roc_auc_score(labels, scores))
    assert auroc(scores, labels, weights=weights) == pytest.approx(
        [roc_auc_score(labels, scores, sample_weight=w) for w in weights]
    )
    parts = [groups == group for group in (0, 1)]
    within = np.average(
        [roc_auc_score(labels[p], scores[p]) for p in parts],
        weights=[labels[p].sum() * (~labels[p]).sum() for p in parts],
    )
    assert auroc(scores + 10 * groups, labels, groups) == pytest.approx(within)


def test_calibration_error():
    assert calibration_error(np.array([0.25] * 4 + [1.0] * 4), np.array([1, 0, 0, 0, 1, 1, 0, 0])) == 0.25


def test_unrelated_groups_predict_nothing():
    random, sides = np.random.default_rng(11), np.where(UNCERTAIN, 1.0, -1.0)
    assert predictability(np.repeat(np.arange(10), 20), sides, sides) == 0.5
    assert np.mean([predictability(random.integers(30, size=200), sides, sides) for _ in range(20)]) < 0.54


def test_template_alone_separates_the_papers_conditions(public_data):
    split = json.loads((public_data / "gemma_popqa_split.json").read_text())
    side = {row["question"]: sign for name, sign in (("ambiguous", 1), ("unambiguous", -1)) for row in split[name]}
    pool = pd.read_json(public_data / "gemma_popqa_entropy.json").drop_duplicates("question")
    relation = pd.read_json(public_data / "popqa.jsonl", lines=True).set_index("question")["prop"].to_dict()
    groups, sides = codes(pool["question"].map(relation), len(pool)), pool["question"].map(side).fillna(0).to_numpy()
    assert predictability(groups, sides, pool["entropy"].to_numpy()) == pytest.approx(0.84, abs=0.01)
