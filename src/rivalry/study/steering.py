"""Controlled experiment 2: do rivalry axes change answers more than other axes, and which pairs do so most?"""

from itertools import chain

import numpy as np
import pandas as pd
from scipy import stats

from rivalry.answering.lens import direct_effect_sizes
from rivalry.answering.steering import steer
from rivalry.questions.grading import same_answer
from rivalry.results.summary import Skipped, Steering
from rivalry.stats import bootstrap
from rivalry.stats.measures import rivalry_axes, unit
from rivalry.stats.pairs import disjoint, matched_controls
from rivalry.store.stages import Stage
from rivalry.study import rivals
from rivalry.study.interventions import steer_in_shards
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey, skipped

KINDS = ("rival", "matched", "random")
MEASURES = ("changed", "right_to_wrong", "wrong_to_right", "divergence")
PROPERTIES = ("correlation", "decoder_cosine", "firing_rate", "direct_effect")
FEWEST_PAIRS = 5
# Zero shares the unsteered computation. The next is too small to add anything but runs apart, so it shows rounding.
_STRENGTHS = (0.0, 1e-12, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8)
_CHANGED_BY_CHANCE = 0.25
_TRIAL_DIRECTIONS = 4
_CANDIDATE_PAIRS = 20_000


def steer_rivals(setup: Setup, survey: Survey, layer: int) -> Stage[Steering | Skipped]:
    """Steer the reporting part along rival, matched and random axes, at a strength that the choosing part picks."""
    if stage := rivals.too_few(survey):
        return stage
    if setup.settings.steered_questions < rivals.FEWEST_IN_A_PART:
        return skipped(
            f"it needs {rivals.FEWEST_IN_A_PART} steered questions, and has {setup.settings.steered_questions}"
        )
    correlations = rivals.choosing_correlations(survey, layer)
    rival = disjoint(correlations.most_negative(_CANDIDATE_PAIRS), setup.settings.pairs)
    matched = matched_controls(rival, correlations)
    if len(matched) < FEWEST_PAIRS:
        return skipped(f"it needs {FEWEST_PAIRS} rival pairs with a matched control, and has {len(matched)}")
    parts = {"rival": rival.loc[matched.index], "matched": matched}
    pairs = pd.concat(
        [
            rivals.described(survey, layer, part).assign(kind=kind, pair=range(len(part)))
            for kind, part in parts.items()
        ],
        ignore_index=True,
    )
    decoder = setup.sae(layer).decoder
    first, second = pairs["feature_a"].to_numpy(), pairs["feature_b"].to_numpy()
    axes = rivalry_axes(decoder, first, second)
    pairs["decoder_cosine"] = (unit(decoder[first]) * unit(decoder[second])).sum(axis=1)
    pairs["firing_rate"] = np.sqrt(pairs["rate_a"] * pairs["rate_b"])
    pairs["direct_effect"] = setup.workers.call(direct_effect_sizes, axes)

    norm = np.median(np.linalg.norm(survey.layers[layer].states()[survey.choosing], axis=1))
    trial = _try_strengths(setup, survey, layer, norm)
    strength = trial["strength"][(trial["changed"][2:] - _CHANGED_BY_CHANCE).abs().idxmin()]
    random = unit(setup.random("directions").standard_normal((len(matched), axes.shape[1])))
    vectors = np.multiply.outer([1, -1], strength * norm * np.concatenate([axes, random]))
    rows = np.flatnonzero(~survey.choosing)[: setup.settings.steered_questions]
    labels = pd.MultiIndex.from_product([(1, -1), KINDS, range(len(matched))], names=["sign", "kind", "pair"])
    answers = _steer(setup, survey, layer, rows, vectors.reshape(-1, axes.shape[1]), labels, "Steering, with controls")

    by_pair = answers.groupby(["kind", "pair"], as_index=False)[["changed", "divergence"]].mean()
    pairs = pairs.merge(by_pair, on=["kind", "pair"])
    outcomes = _outcomes(setup, answers)
    primary = outcomes[(outcomes["measure"] == "changed") & (outcomes["kind"] == "rival - matched")].iloc[0]
    values: Steering = {
        "layer": layer,
        "strength": strength,
        "residual_norm": norm,
        "pairs": len(matched),
        "questions": len(rows),
        "changed": answers.groupby("kind")["changed"].mean().to_dict(),
        "against_matched": primary[["effect", "low", "high", "p_value"]].to_dict(),
        "changed_at_zero_strength": trial["changed"][0],
        "changed_by_rounding": trial["changed"][1],
    }
    tables = {
        "steering": outcomes,
        "steering_strengths": trial,
        "steered_pairs": pairs,
        "steered_answers": answers,
        "pair_properties": _properties(pairs),
    }
    return Stage(values, tables)


def _try_strengths(setup: Setup, survey: Survey, layer: int, norm: float) -> pd.DataFrame:
    """How many answers random directions change on the choosing part. A strength is then picked where
    neither floor nor ceiling can hide a difference, without a look at the rivals."""
    width = setup.checkpoint.width
    directions = unit(setup.random("trial directions").standard_normal((_TRIAL_DIRECTIONS, width)))
    vectors = np.multiply.outer(_STRENGTHS, norm * directions).reshape(-1, width)
    labels = pd.MultiIndex.from_product([_STRENGTHS, range(_TRIAL_DIRECTIONS)], names=["strength", "direction"])
    rows = np.flatnonzero(survey.choosing)[: setup.settings.steered_questions]
    answers = _steer(setup, survey, layer, rows, vectors, labels, "Choosing a strength")
    return answers.groupby("strength", as_index=False)["changed"].mean()


def _steer(
    setup: Setup, survey: Survey, layer: int, rows: np.ndarray, vectors: np.ndarray, labels: pd.MultiIndex, title: str
) -> pd.DataFrame:
    """A row for each question and vector."""
    results = chain(*steer_in_shards(setup, title, steer, survey.fields(rows), layer, vectors))
    records = []
    for row, result in zip(rows, results, strict=True):
        question, before = survey.questions[row], result.baseline.text
        texts = {answer.text for answer in result.answers}
        changed = {text: not same_answer(before, text, question.text) for text in texts}
        was_right = setup.grade(question, before)
        for label, answer, divergence in zip(labels, result.answers, result.divergences, strict=True):
            is_right = setup.grade(question, answer.text)
            graded = was_right is not None and is_right is not None
            records.append(
                dict(zip(labels.names, label, strict=True))
                | {"row": row, "before": before, "after": answer.text, "divergence": divergence}
                | {"changed": changed[answer.text]}
                | {"right_to_wrong": float(bool(was_right) and not is_right) if graded else np.nan}
                | {"wrong_to_right": float(bool(is_right) and not was_right) if graded else np.nan}
            )
    return pd.DataFrame(records)


def _outcomes(setup: Setup, answers: pd.DataFrame) -> pd.DataFrame:
    """Each measure for each kind of axis, and its differences, with both signs averaged."""
    rows = []
    for measure in MEASURES:
        grid = answers.groupby(["kind", "pair", "row"])[measure].mean().unstack("row").dropna(axis=1)
        if grid.empty:
            continue
        cells = {kind: grid.loc[kind].to_numpy() for kind in KINDS}
        cells |= {f"rival - {other}": cells["rival"] - cells[other] for other in KINDS[1:]}
        for kind, values in cells.items():
            estimate = bootstrap.crossed_mean(values, setup.random("steering intervals"))
            rows.append({"measure": measure, "kind": kind, **estimate} | ({"p_value": np.nan} if kind in KINDS else {}))
    return pd.DataFrame(rows)


def _properties(pairs: pd.DataFrame) -> pd.DataFrame:
    """Rank correlations between a pair's properties and its effect, over rival and matched pairs together."""
    rows = []
    for outcome in ("changed", "divergence"):
        for name in PROPERTIES:
            low = high = rho = p_value = np.nan
            if pairs[name].nunique() > 1 and pairs[outcome].nunique() > 1:
                test = stats.pearsonr(pairs[name].rank(), pairs[outcome].rank())
                rho, p_value, (low, high) = test.statistic, test.pvalue, test.confidence_interval()
            corrected = np.minimum(1, p_value * len(PROPERTIES))
            rows.append(
                {"outcome": outcome, "property": name, "effect": rho, "low": low, "high": high, "p_value": corrected}
            )
    return pd.DataFrame(rows)
