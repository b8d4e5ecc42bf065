"""Named rivals on simulated questions, where the truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from rivalry.questions.table import Question
from rivalry.results.competing import competing_answers
from rivalry.stats.shared_answers import can_test, difference, share
from rivalry.study.named import features
from rivalry.study.named.contests import ROLES, find_contests, with_bystanders
from rivalry.study.named.firing import more_active
from rivalry.study.named.sides import who_won
from rivalry.study.named.tally import rivals_of, tally

ANSWERS, QUESTIONS, WIDTH = 24, 600, 60
NAMES = np.array([f"answer {number}" for number in range(ANSWERS)], object)
CHOOSING = np.arange(QUESTIONS) < QUESTIONS // 2


@pytest.fixture(scope="module")
def world():
    """Two groups with answers of their own, some common and some rare. Feature n goes with answer n, and the feature
    after the last answer's marks the second group. An answer mostly meets the same rival."""
    random = np.random.default_rng(0)
    groups, half = np.arange(QUESTIONS) % 2, ANSWERS // 2
    rates = 1 / np.arange(2, half + 2)
    winners = random.choice(half, QUESTIONS, p=rates / rates.sum())
    losers = (winners + random.choice([1, 2, 3], QUESTIONS, p=[0.7, 0.2, 0.1])) % half + half * groups
    winners = winners + half * groups
    rows, counts = np.arange(QUESTIONS), random.integers(2, 9, QUESTIONS)
    activations = random.exponential(0.3, (QUESTIONS, WIDTH)) * (random.random((QUESTIONS, WIDTH)) < 0.2)
    activations[rows, winners] += (20 - counts) / 5
    activations[rows, losers] += counts / 5
    activations[:, ANSWERS] += 5 * groups
    parts = [(winners, 20 - counts, True), (losers, counts, False)]
    answers = pd.concat(
        pd.DataFrame({"row": rows, "answer": NAMES[named], "text": NAMES[named], "samples": samples, "won": won})
        for named, samples, won in parts
    ).assign(side=-1, right=False)
    shares = features.recurring(answers, np.flatnonzero(CHOOSING), groups, 20, 2)
    contests = find_contests(answers, 2, given=False)
    held = with_bystanders(contests[~CHOOSING], answers, groups, random)
    return sparse.csr_array(activations), shares, held


def fires(chosen, activations, contests):
    loser, bystander = more_active(chosen, activations, contests)
    return difference(loser[None], bystander[None], contests[ROLES].to_numpy())


def test_each_answer_gets_its_own_feature_and_not_its_templates_or_its_usual_rivals(world):
    activations, shares, held = world
    chosen = features.answer_features(shares, activations, 1)
    assert len(chosen) == ANSWERS and list(NAMES[chosen["feature"]]) == list(chosen["answer"])
    found = fires(chosen, activations, held)
    assert found["low"] > 0.8 and found["p_value"] < 1e-4


def test_the_reporting_half_has_no_say_in_an_answers_features(world):
    activations, shares, _ = world
    blanked = sparse.csr_array(activations.multiply(CHOOSING[:, None]))
    blanked.eliminate_zeros()
    pd.testing.assert_frame_equal(*(features.answer_features(shares, each, 4) for each in (activations, blanked)))


def test_an_answer_is_a_bystander_as_often_as_a_loser_and_never_in_its_own_contest(world):
    held = world[2]
    assert len(held) > 250 and sorted(held["bystander"]) == sorted(held["loser"])
    assert (held[ROLES].nunique(axis=1) == 3).all()
    assert all((NAMES.tolist().index(each.bystander) >= ANSWERS // 2) == each.row % 2 for each in held.itertuples())


def test_features_that_the_loser_shares_with_the_winner_do_not_count():
    chosen = pd.DataFrame({"answer": ["won", "lost", "lost", "by"], "feature": [0, 0, 1, 2], "weight": 1.0})
    contests = pd.DataFrame({"row": [0, 1], "winner": "won", "loser": "lost", "bystander": "by"})
    activations = sparse.csr_array([[9.0, 0, 1], [9.0, 2, 1]])
    assert more_active(chosen, activations, contests).tolist() == [[False, True], [True, False]]


@pytest.mark.parametrize("null", ["shuffled", "dealt"])
def test_meaningless_features_are_rarely_significant(world, null):
    """Steering is simulated too: each answer has a direction, and the loser wins if the axis favours it enough."""
    (activations, shares, held), random = world, np.random.default_rng(1)
    decoder, roles = np.eye(WIDTH), held[ROLES].to_numpy()
    truth = features.axes(dict(zip(NAMES, decoder, strict=False)), held["winner"], held["loser"], WIDTH)
    margins, significant, as_if_independent = random.exponential(0.5, len(held)), [], []
    for _ in range(200):
        if null == "shuffled":
            order = np.lexsort((random.random(len(shares.rows)), shares.groups)).take(
                np.argsort(shares.groups).argsort()
            )
            mixed = features.Shares(shares.rows, shares.groups, shares.names, shares.values[order])
            chosen = features.answer_features(mixed, activations, 4)
        else:
            picks = random.random((ANSWERS, WIDTH)).argsort()[:, :4].ravel()
            chosen = pd.DataFrame({"answer": NAMES.repeat(4), "feature": picks, "weight": 1.0})
        vectors = features.directions(chosen, decoder)
        pushes = [(features.axes(vectors, held["winner"], held[role], WIDTH) * truth).sum(axis=1) for role in ROLES[1:]]
        wins = np.array(pushes) > margins
        steered = difference(wins[:1], wins[1:], roles)
        significant.append([each["p_value"] <= 0.05 for each in (fires(chosen, activations, held), steered)])
        as_if_independent.append(stats.ttest_rel(*wins.astype(float)).pvalue <= 0.05)
    assert np.mean(significant, axis=0).max() <= 0.08 < np.mean(as_if_independent)


def test_with_no_answer_in_common_the_test_is_the_paired_t_test_and_seeds_widen_it():
    random = np.random.default_rng(0)
    first, second = random.random((2, 1, 200)) < [[[0.6]], [[0.4]]]
    answers = np.arange(600).reshape(200, 3)
    alone = difference(first, second, answers)
    assert alone["p_value"] == pytest.approx(stats.ttest_rel(first[0] * 1.0, second[0] * 1.0).pvalue, rel=0.1)
    assert difference(first.repeat(3, axis=0), second, answers) == pytest.approx(alone)
    assert alone["low"] > 0 > difference(np.vstack([first, second, first | second]), second, answers)["low"]


def test_a_shares_interval_covers_the_truth_where_contests_follow_their_answers():
    random, covered = np.random.default_rng(0), []
    for _ in range(200):
        answers = np.stack([random.integers(0, 15, 300), random.integers(15, 30, 300)], axis=1)
        hits = random.normal(size=30)[answers].sum(axis=1) + random.normal(size=300) > 0
        found = share(hits[None], answers)
        covered.append(found["low"] <= 0.5 <= found["high"])
    assert 0.92 <= np.mean(covered) < 1


def test_answers_are_whole_and_those_that_say_the_same_are_one():
    samples = [
        ["South Korea"] * 9 + ["South Africa"] * 3 + ["south africa."] * 2 + ["The"] * 6,
        ["South Africa"] * 10 + ["South Korea"] * 9 + ["Peru"],
        ["the Netherlands"] * 12 + ["Netherlands"] * 8,
        ["USA"] * 12 + ["United States"] * 8,
    ]
    answers = tally(["Where?"] * 4, [each[0] for each in samples], samples, [()] * 4, np.ones(4, bool))
    contests = find_contests(answers.assign(right=answers["row"] == 3), 2, given=False)
    assert contests[["row", "winner", "loser", "loser_samples"]].to_numpy().tolist() == [
        [0, "South Korea", "South Africa", 5],
        [1, "South Africa", "South Korea", 9],
    ]
    pairs = competing_answers(contests, pd.DataFrame({"question": list("abcd"), "group": "g"}))
    assert pairs.to_numpy().tolist() == [["South Africa", "South Korea", 2, 1, "g", "b"]]


def test_an_answer_is_named_by_itself_and_not_by_its_label_or_its_sentence():
    asked = ["Which?\nA. Peru\nB. India", "Which?\nA. Japan\nB. Peru", "Where is Porto?", "Where is Lyon?"]
    said = ["Peru", "Japan", "Porto is in France.", "Lyon is in France."]
    assert tally(asked, said, [[]] * 4, [()] * 4, np.ones(4, bool))["answer"].tolist() == [
        *said[:2],
        "France",
        "France",
    ]


@pytest.mark.parametrize(
    ("said", "first", "second", "won", "loser"),
    [
        ("It is Paris.", "Paris", "Rome", "a", "It is Rome."),
        ("Rome", "paris", "rome", "b", "Paris"),
        ("Shakespeare", "William Shakespeare", "Christopher Marlowe", "a", "Christopher Marlowe"),
        ("Holland", "Belgium", "Netherlands\nHolland", "b", "Belgium"),
        ("Oslo", "Paris", "Rome", "neither", None),
        ("Paris", "Paris", "", "-", None),
        ("Paris", "Paris", "paris.", "-", None),
    ],
)
def test_a_row_says_which_rival_won_and_spells_the_other_as_the_model_would(said, first, second, won, loser):
    rivals = rivals_of(Question("", columns={"a": first, "b": second}), ["a", "b"])
    answers = tally(["Who or what is it?"], [said], [[]], [rivals], np.ones(1, bool))
    assert who_won(answers, ["a", "b"], 1).fillna("-").tolist() == [won]
    assert find_contests(answers, 2, given=True)["loser_text"].tolist() == [loser] * bool(loser)


def test_contests_between_the_same_few_answers_are_not_tested():
    yes_no = np.array([["yes", "no"], ["no", "yes"]] * 100 + [["yes", "maybe"]])
    three = np.array([np.roll(["a", "b", "c"], n) for n in range(90)])
    one_winner = np.array([["London", f"city {n % 20}"] for n in range(200)])
    assert [can_test(each) for each in (yes_no, three, one_winner)] == [False, False, True]
