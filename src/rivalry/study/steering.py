"""Controlled experiment 2: where a rival pair fires, does its axis change answers more than a non-rival's?"""

import math

import numpy as np
import pandas as pd
import scipy

from rivalry.questions.grading import same_answer
from rivalry.results.summary import Skipped, Steering
from rivalry.stats import pooling
from rivalry.stats.measures import unit
from rivalry.stats.pooling import SHARE, SHARE_DIFFERENCE, SIZE, UNBOUNDED
from rivalry.store.stages import Stage
from rivalry.study import rival_axes, rivals
from rivalry.study.interventions import steer_in_shards
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey, skipped

KINDS = ("rival", "matched", "random", "positive")
MEASURES = ("changed", "right_to_wrong", "wrong_to_right", "divergence")
PROPERTIES = ("correlation", "decoder_cosine", "firing_rate", "direct_effect")
FEWEST_PAIRS = 5
_DIFFERENCES = (("rival", "matched"), ("rival", "random"), ("positive", "matched"))
# Zero shares the unsteered computation. The next is too small to add anything but runs apart, so it shows rounding.
_STRENGTHS = (0.0, 1e-12, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8)
_CHANGED_BY_CHANCE = 0.25
_TRIAL_DIRECTIONS = 4


def steer_rivals(setup: Setup, survey: Survey, layer: int) -> Stage[Steering | Skipped]:
    """Steer the reporting part along each kind of axis, at a strength that the choosing part picks."""
    if stage := rivals.too_few(survey):
        return stage
    by_seed = [rival_axes.choose_pairs(setup, survey, layer, seed) for seed in range(len(survey.seeds))]
    if (fewest := min(map(len, by_seed)) // 2) < FEWEST_PAIRS:
        return skipped(f"it needs {FEWEST_PAIRS} rival pairs with a matched control, and has {fewest}")
    count = math.ceil(setup.settings.steered_questions / len(by_seed))
    pushes = pd.concat(rival_axes.pushes(setup, survey, layer, *each, count) for each in enumerate(by_seed))
    if (questions := pushes["row"].nunique()) < rivals.FEWEST_IN_A_PART:
        return skipped(f"it needs {rivals.FEWEST_IN_A_PART} steered questions on which pairs fire, and has {questions}")
    pushes = pd.concat([pushes, rival_axes.positive_controls(setup, survey, layer, pushes)])

    norm = survey.residual_norm(layer)
    trial = _try_strengths(setup, survey, layer, norm)
    strength = trial["strength"][(trial["changed"][2:] - _CHANGED_BY_CHANCE).abs().idxmin()]
    answers = _steer(setup, survey, layer, pushes.assign(size=strength * norm), "Steering, with controls")
    outcomes, primary = _outcomes(setup, survey, answers)
    changed = outcomes[outcomes["measure"] == "changed"].set_index("kind")[["effect", "low", "high", "p_value"]]
    values: Steering = {
        "layer": layer,
        "strength": strength,
        "residual_norm": norm,
        "pairs": len(by_seed[0]) // 2,
        "questions": questions,
        "changed": changed["effect"][list(KINDS)].to_dict(),
        "against_matched": primary.estimate,
        "positive_control": changed.loc["positive - matched"].to_dict(),
        "spread": {"by_seed": primary.by_seed, "rests_on": primary.rests_on},
        "changed_at_zero_strength": trial["changed"][0],
        "changed_by_rounding": trial["changed"][1],
    }
    first = answers["sae_seed"] == 0
    effects = answers[first].groupby(["kind", "pair"], as_index=False)[["changed", "divergence"]].mean()
    pairs = by_seed[0].merge(effects, on=["kind", "pair"])
    tables = {
        "steering": outcomes,
        "steering_groups": primary.by_group,
        "steering_strengths": trial,
        "steered_pairs": pairs,
        "steered_answers": answers[first],
        "steered_answers_of_other_seeds": answers[~first],
        "pair_properties": _properties(pairs[pairs["kind"] == "rival"]),
    }
    return Stage(values, tables)


def _try_strengths(setup: Setup, survey: Survey, layer: int, norm: float) -> pd.DataFrame:
    """How many answers random directions change on the choosing part. A strength is then picked where
    neither floor nor ceiling can hide a difference, without a look at the rivals."""
    directions = unit(setup.random("trial directions").standard_normal((_TRIAL_DIRECTIONS, setup.checkpoint.width)))
    pushes = pd.DataFrame(
        {"row": row, "strength": strength, "size": strength * norm, "axis": axis}
        for row in np.flatnonzero(survey.choosing)[: setup.settings.steered_questions]
        for strength in _STRENGTHS
        for axis in directions
    )
    answers = _steer(setup, survey, layer, pushes, "Choosing a strength")
    return answers.groupby("strength", as_index=False)["changed"].mean()


def _steer(setup: Setup, survey: Survey, layer: int, pushes: pd.DataFrame, title: str) -> pd.DataFrame:
    """Each push's `row` is steered by `size` along its `axis`. Its other columns come through."""
    pushes = pushes.sort_values("row", kind="stable", ignore_index=True)
    vectors = {row: np.stack(some["axis"] * some["size"]) for row, some in pushes.groupby("row")}
    results = steer_in_shards(setup, title, survey.fields(np.array(list(vectors))), layer, list(vectors.values()))
    records = []
    for row, result in zip(vectors, results, strict=True):
        question, before = survey.questions[row], result.baseline.text
        texts = {answer.text for answer in result.answers}
        changed = {text: not same_answer(before, text, question.text) for text in texts}
        was_right = setup.grade(question, before)
        for answer, divergence in zip(result.answers, result.divergences, strict=True):
            is_right = setup.grade(question, answer.text)
            graded = was_right is not None and is_right is not None
            records.append(
                {"before": before, "after": answer.text, "divergence": divergence, "changed": changed[answer.text]}
                | {"right_to_wrong": float(bool(was_right) and not is_right) if graded else np.nan}
                | {"wrong_to_right": float(bool(is_right) and not was_right) if graded else np.nan}
            )
    return pushes.drop(columns=["axis", "size"]).join(pd.DataFrame(records))


def _outcomes(setup: Setup, survey: Survey, answers: pd.DataFrame) -> tuple[pd.DataFrame, pooling.Pooled]:
    """Each measure for each kind of axis, and their differences. And the primary one, by seed and group."""
    rows, questions = np.unique(answers["row"], return_inverse=True)
    grids = np.full((len(MEASURES), len(KINDS), len(survey.seeds), answers["pair"].max() + 1, len(rows)), np.nan)
    cells = (pd.Index(KINDS).get_indexer(answers["kind"]), answers["sae_seed"], answers["pair"], questions)
    grids[:, *cells] = answers[list(MEASURES)].to_numpy(float).T
    weights, records, statistics = pooling.sample_and_resamples(len(rows), setup.random("steering intervals")), [], {}
    for measure, grid in zip(MEASURES, grids, strict=True):
        if np.isnan(grid).all():
            continue
        by_kind = dict(zip(KINDS, grid, strict=True))
        by_kind |= {f"{first} - {second}": by_kind[first] - by_kind[second] for first, second in _DIFFERENCES}
        is_share = measure != "divergence"
        level, difference = (SHARE, SHARE_DIFFERENCE) if is_share else (SIZE, UNBOUNDED)
        for kind, values in by_kind.items():
            statistic = statistics[measure, kind] = pooling.crossed_mean_of(values, setup.random("steered pairs"))
            scale, untested = (level, {"p_value": np.nan}) if kind in KINDS else (difference, {})
            estimate = pooling.over_seeds(statistic(weights), scale)
            records.append({"measure": measure, "kind": kind, **estimate} | untested)
    primary, random = statistics["changed", "rival - matched"], setup.random("steering intervals")
    return pd.DataFrame(records), pooling.pool(primary, survey.group_names[rows], random, SHARE_DIFFERENCE)


def _properties(pairs: pd.DataFrame) -> pd.DataFrame:
    """Rank correlations between a rival pair's properties and its effect."""
    rows = []
    for outcome in ("changed", "divergence"):
        for name in PROPERTIES:
            low = high = rho = p_value = np.nan
            if pairs[name].nunique() > 1 and pairs[outcome].nunique() > 1:
                test = scipy.stats.pearsonr(pairs[name].rank(), pairs[outcome].rank())
                rho, p_value, (low, high) = test.statistic, test.pvalue, test.confidence_interval()
            corrected = np.minimum(1, p_value * len(PROPERTIES))
            rows.append(
                {"outcome": outcome, "property": name, "effect": rho, "low": low, "high": high, "p_value": corrected}
            )
    return pd.DataFrame(rows)
