"""The error budget and the held-out intervals, where a subject's questions go wrong together."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from rivalry.detector.budget import Scored
from rivalry.detector.measuring import measure
from rivalry.detector.thresholds import budget_for
from rivalry.stats.shares import design_effect, p_value_below, share_interval

BENCHMARK = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/budget.py"))


@pytest.mark.parametrize(
    "shape", ["Independent questions", "5% of subjects have 20 harder questions", "All have 10 that go wrong together"]
)
def test_the_budget_holds_and_is_used(shape):
    broken, answered, possible = BENCHMARK["simulate"](BENCHMARK["SHAPES"][shape], 2000, max_error=0.2, fits=150)
    assert broken <= 0.1 and answered > possible - 0.1


@pytest.mark.parametrize("count", [0, 7, 50])
def test_independent_rows_get_the_exact_binomial(count):
    hits, clusters = np.arange(50) < count, np.arange(50)
    assert design_effect(hits, clusters) == 1
    assert share_interval(hits, clusters) == pytest.approx(tuple(binomtest(count, 50).proportion_ci()))
    assert p_value_below(0.2, hits.mean(), 50) == pytest.approx(binomtest(count, 50, 0.2, "less").pvalue)


def test_repeating_each_subjects_question_narrows_no_interval():
    random = np.random.default_rng(0)
    signals = pd.DataFrame(random.random((200, 3)), columns=["p_correct", "softmax_confidence", "answer_probability"])
    table = signals.assign(
        correct=random.random(200) < signals["p_correct"],
        abstain=signals["p_correct"] < 0.5,
        unfamiliar=False,
        group="",
    )
    once, repeated = (measure(each, each.index.to_numpy(), 0) for each in (table, table.loc[table.index.repeat(10)]))
    assert repeated.lead.model_dump() == pytest.approx(once.lead.model_dump())
    assert repeated.error_interval == pytest.approx(once.error_interval, abs=0.015)
    assert repeated.share_answered_interval == pytest.approx(once.share_answered_interval, abs=0.015)


def test_the_budget_that_is_offered_is_above_the_one_that_failed():
    failed = []
    for seed in range(20):
        scores, chances = np.random.default_rng(seed).random((2, 2, 60))
        parts = {
            part: Scored(scores[n], chances[n] < scores[n], np.arange(60))
            for n, part in enumerate(["fitting", "budget"])
        }
        failed += [
            budget for percent in range(15, 45, 3) if not (budget := budget_for(parts, percent / 100, 0.9)).threshold
        ]
    assert failed and all(each.lowest_budget > each.max_error for each in failed)
