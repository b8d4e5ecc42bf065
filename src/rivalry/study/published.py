"""The paper's three experiments, as its author ran them. They are shown beside the verdicts, and give none."""

import numpy as np
import pandas as pd

from rivalry.results.summary import FlipRates, PublishedPrediction, PublishedRivalry, PublishedSteering, Skipped
from rivalry.stats.measures import low_tail, rivalry_axes, unit
from rivalry.stats.published import SampledPairs, mann_whitney_p, sample_pairs
from rivalry.stats.ranking import auroc, roc_table
from rivalry.store.stages import Stage
from rivalry.study.asking import AMBIGUOUS, UNAMBIGUOUS
from rivalry.study.interventions import flips_in_shards
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey, skipped

_FEWEST_PROMPTS = 3
_RANDOM_VECTORS = 10
_CALIBRATION_BINS = 8


def _rows(survey: Survey, condition: str) -> np.ndarray:
    return np.flatnonzero(survey.table["published_condition"] == condition)


def _pairs(setup: Setup, survey: Survey, layer: int, condition: str) -> SampledPairs:
    rows = _rows(survey, condition)
    rows = rows if len(rows) >= _FEWEST_PROMPTS else rows[:0]
    return sample_pairs(survey.layers[layer].features[rows], setup.random("published features", layer, condition))


def rivalry_by_layer(setup: Setup, survey: Survey) -> Stage[PublishedRivalry]:
    """Experiment 1. Where the conditions can't be compared, the middle layer stands in for the peak."""
    rows = []
    for layer in setup.layers:
        ambiguous, unambiguous = (_pairs(setup, survey, layer, name) for name in (AMBIGUOUS, UNAMBIGUOUS))
        p_value = mann_whitney_p(ambiguous, unambiguous)
        rows.append((layer, low_tail(ambiguous.correlations), low_tail(unambiguous.correlations), p_value))
    table = pd.DataFrame(rows, columns=["layer", AMBIGUOUS, UNAMBIGUOUS, "p_value"])
    table["gap"] = table[UNAMBIGUOUS] - table[AMBIGUOUS]
    table["significant"] = table["p_value"] < 0.05 / len(table)
    if table["gap"].isna().all():
        values: PublishedRivalry = {
            "skipped": f"a condition has fewer than {_FEWEST_PROMPTS} questions, or no pair of active features",
            "peak_layer": setup.layers[len(setup.layers) // 2],
        }
    else:
        peak = table.loc[table["gap"].idxmax()]
        significant = table.loc[table["significant"], "layer"].tolist()
        values = {"peak_layer": peak["layer"], "peak_gap": peak["gap"], "significant_layers": significant}
    return Stage(values, {"published_layers": table})


def steering(setup: Setup, survey: Survey, layer: int) -> Stage[PublishedSteering | Skipped]:
    """Experiment 2."""
    settings = setup.settings
    sampled = _pairs(setup, survey, layer, AMBIGUOUS)
    if not len(sampled.correlations):
        return skipped("the ambiguous condition has too few questions, or no pair of active features")
    strongest = np.argsort(sampled.correlations, kind="stable")[: settings.pairs]
    first, second = sampled.first[strongest], sampled.second[strongest]
    axes = rivalry_axes(setup.sae(layer).decoder, first, second)
    noise = setup.random("published directions").standard_normal((len(axes), _RANDOM_VECTORS, axes.shape[1]))
    directions = np.stack([axes, unit(unit(noise).mean(axis=1))])
    vectors = np.multiply.outer(settings.multipliers, directions)
    questions = survey.fields(_rows(survey, AMBIGUOUS)[: settings.steered_questions])
    flat = vectors.reshape(-1, axes.shape[1])
    flipped = flips_in_shards(setup, "Steering, the paper's way", questions, layer, flat)
    rates = flipped.mean(axis=1).reshape(vectors.shape[:-1])
    pairs = pd.DataFrame({"feature_a": first, "feature_b": second, "correlation": sampled.correlations[strongest]})
    parts, summaries = [], []
    for multiplier, (rivalry, random) in zip(settings.multipliers, rates, strict=True):
        parts.append(pairs.assign(multiplier=multiplier, rivalry=rivalry, random=random, gap=rivalry - random))
        ahead = (rivalry > random).sum()
        summaries.append(
            FlipRates(multiplier=multiplier, rivalry=rivalry.mean(), random=random.mean(), pairs_ahead=ahead)
        )
    values = PublishedSteering(layer=layer, pairs=len(pairs), questions=len(questions), flip_rates=summaries)
    return Stage(values, {"published_steering": pd.concat(parts, ignore_index=True)})


def prediction(setup: Setup, survey: Survey, layer: int) -> Stage[PublishedPrediction | Skipped]:
    """Experiment 3. The author negates the score, so above 0.5 means that more rivalry goes with right answers."""
    table, rivalry = survey.table, survey.layers[layer].rivalry
    used = ((table["published_condition"] != "") & table["published_correct"].notna()).to_numpy() & ~np.isnan(rivalry)
    correct = table["published_correct"][used].to_numpy(dtype=bool)
    if table["published_correct"].isna().all():
        return skipped("there are no gold answers", too_small=False)
    if correct.all() or not correct.any():
        return skipped("its two conditions need both right and wrong answers")
    signals = {"minus rivalry": -rivalry[used], "softmax confidence": table["first_token_probability"].to_numpy()[used]}
    bins = []
    for name, scores in signals.items():
        scaled = (scores - scores.min()) / (np.ptp(scores) or 1)
        for rows in np.array_split(np.argsort(scores, kind="stable"), min(_CALIBRATION_BINS, len(scores))):
            bins.append(
                {"signal": name, "score": scaled[rows].mean(), "accuracy": correct[rows].mean(), "questions": len(rows)}
            )
    values: PublishedPrediction = {
        "layer": layer,
        "questions": len(correct),
        "right": correct.sum(),
        "auroc": {name: float(auroc(scores, correct)) for name, scores in signals.items()},
    }
    return Stage(values, {"published_roc": roc_table(signals, correct), "published_calibration": pd.DataFrame(bins)})
