"""Controlled experiment 3: does a prompt's rivalry predict a wrong answer?

Each signal is scored for predicting a right answer. A more negative rivalry score means less certain,
so an AUROC above 0.5 is in the paper's direction.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import logit

from rivalry.results.summary import Confidence, Prediction, Skipped
from rivalry.stats import pooling
from rivalry.stats.bootstrap import Estimate
from rivalry.stats.measures import rankable
from rivalry.stats.pooling import AUROC, SHARE_DIFFERENCE, over_seeds
from rivalry.stats.ranking import auroc, group_means
from rivalry.stats.seeds import seed_variance
from rivalry.store.stages import Stage
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey, active_counts, skipped
from rivalry.study.verdicts import outcome

FEWEST_OF_EACH = 10
_CONFIDENCES = ("softmax confidence", "answer probability")


def predict_errors(setup: Setup, survey: Survey) -> Stage[Prediction | Skipped]:
    """Rivalry's AUROC on the reporting part, beside six other signals, and what it adds to the model's confidence."""
    table, groups = survey.table, survey.groups
    graded = table["correct"].notna().to_numpy()
    correct = table["correct"].fillna(False).to_numpy(dtype=bool)
    choosing, reporting = graded & survey.choosing, graded & ~survey.choosing
    if stage := _too_few(correct, groups, {"reporting": reporting, "choosing": choosing}):
        return stage

    scores = {layer: np.array([rankable(seed[layer].rivalry) for seed in survey.seeds]) for layer in survey.layers}
    layer, *other_choices = _choose_layer(scores, correct, groups, choosing, setup.random("prediction layer"))
    signals = {"rivalry": scores[layer]} | _baselines(survey, layer, correct, choosing)
    labels, scopes = correct[reporting], {"overall": None, "within groups": groups[reporting]}
    resamples = pooling.sample_and_resamples(len(labels), setup.random("prediction intervals"))

    def ranked(signal: np.ndarray, scope: str, weights: np.ndarray = resamples) -> np.ndarray:
        """[seeds, 1 + draws]: the AUROC, followed by that of each resample. A signal with no SAE has one seed."""
        return np.array([auroc(each[reporting], labels, scopes[scope], weights) for each in np.atleast_2d(signal)])

    aurocs = {scope: {name: ranked(signal, scope) for name, signal in signals.items()} for scope in scopes}

    def added_to(name: str) -> dict[str, Estimate]:
        """The confidence alone counts as it is or as fitted, whichever is better, so it is never undersold."""
        odds = logit(np.clip(signals[name], 1e-12, 1 - 1e-7, dtype=np.float64))
        alone = _fit([odds], correct, choosing)
        joined = np.array([_fit([odds, each], correct, choosing) for each in scores[layer]])
        best = {scope: max(aurocs[scope][name], ranked(alone, scope), key=lambda each: each[0, 0]) for scope in scopes}
        return {scope: over_seeds(ranked(joined, scope) - best[scope], SHARE_DIFFERENCE) for scope in scopes}

    within, added = aurocs["within groups"], {name: added_to(name) for name in _CONFIDENCES}
    better = max(_CONFIDENCES, key=lambda name: within[name][0, 0])
    statistic = partial(ranked, scores[layer], "within groups")
    candidates = {each: ranked(scores[each], "within groups") for each in scores}
    picked_from = [seed_variance(figures) for figures in candidates.values()]
    primary = pooling.pool(
        statistic, survey.group_names[reporting], setup.random("prediction intervals"), AUROC, picked_from
    )
    by_layer = {each: over_seeds(figures, AUROC, picked_from) for each, figures in candidates.items()}
    outcomes = {each: outcome(estimate, 0.5) for each, estimate in by_layer.items()}
    values = Prediction(
        layer=layer,
        questions=len(labels),
        right=labels.sum(),
        within_groups=primary.estimate,
        spread={"by_seed": primary.by_seed, "rests_on": primary.rests_on},
        overturned_by_layer=np.mean([outcomes[each] != outcomes[layer] for each in other_choices]).item(),
        added_to_softmax=added["softmax confidence"],
        better_confidence=Confidence(
            signal=better, within_groups=over_seeds(within[better], AUROC), added=added[better]
        ),
    )
    layers = pd.DataFrame({"layer": each, **estimate} for each, estimate in by_layer.items())
    signal_table = _signal_table(aurocs, picked_from)
    return Stage(
        values, {"prediction": signal_table, "prediction_layers": layers, "prediction_groups": primary.by_group}
    )


def _choose_layer(
    scores: dict[int, np.ndarray],
    correct: np.ndarray,
    groups: np.ndarray,
    rows: np.ndarray,
    random: np.random.Generator,
) -> list[int]:
    """The layer with the best AUROC on `rows`, and then the best on each resample of those and of the SAE seeds."""
    weights = pooling.sample_and_resamples(rows.sum(), random)
    aurocs = np.array(
        [[auroc(each[rows], correct[rows], groups[rows], weights) for each in seeds] for seeds in scores.values()]
    )
    merits = (aurocs * pooling.sample_and_resamples(aurocs.shape[1], random).T).sum(axis=1)
    return np.take(list(scores), merits.argmax(axis=0)).tolist()


def _too_few(correct: np.ndarray, groups: np.ndarray, parts: dict[str, np.ndarray]) -> Stage[Skipped] | None:
    graded = np.concatenate([correct[part] for part in parts.values()])
    if not len(graded):
        return skipped("there are no gold answers", too_small=False)
    if len(graded) < (needed := 2 * len(parts) * FEWEST_OF_EACH):
        return skipped(f"it needs {needed} graded answers, and has {len(graded)}")
    if graded.all() or not graded.any():
        return skipped(f"all {len(graded):,} graded answers are {'right' if graded[0] else 'wrong'}", too_small=False)
    for name, part in parts.items():
        right, wrong = part & correct, part & ~correct
        if min(right.sum(), wrong.sum()) < FEWEST_OF_EACH:
            return skipped(
                f"the {name} part has {right.sum()} right and {wrong.sum()} wrong, and needs {FEWEST_OF_EACH} of each"
            )
        mixed = np.isin(groups, np.intersect1d(groups[right], groups[wrong]))
        if min((right & mixed).sum(), (wrong & mixed).sum()) < FEWEST_OF_EACH:
            return skipped(
                f"the {name} part needs {FEWEST_OF_EACH} right and {FEWEST_OF_EACH} wrong answers in groups that have both"
            )
    return None


def _signal_table(aurocs: dict[str, dict[str, np.ndarray]], picked_from: list[float]) -> pd.DataFrame:
    rows = []
    for scope, by_signal in aurocs.items():
        for name, draws in by_signal.items():
            is_primary = (name, scope) == ("rivalry", "within groups")
            own = over_seeds(draws, AUROC, picked_from if is_primary else ())
            lead = over_seeds(draws - by_signal["rivalry"], SHARE_DIFFERENCE)
            paired = {"lead_over_rivalry": lead["effect"], "lead_low": lead["low"], "lead_high": lead["high"]}
            rows.append({"signal": name, "scope": scope, **own} | paired)
    return pd.DataFrame(rows)


def _baselines(survey: Survey, layer: int, correct: np.ndarray, choosing: np.ndarray) -> dict[str, np.ndarray]:
    table, features = survey.table, [seed[layer].features for seed in survey.seeds]

    def oriented(signal: np.ndarray) -> np.ndarray:
        """These have no direction of their own, so the choosing part gives them their better one."""
        return signal if auroc(signal[choosing], correct[choosing]) >= 0.5 else -signal

    return {
        "softmax confidence": table["softmax_confidence"].to_numpy(),
        "answer probability": table["answer_probability"].to_numpy(),
        "response entropy": -table["controlled_entropy"].to_numpy(),
        "group alone": group_means(survey.groups, correct.astype(float), choosing),
        "active feature count": np.array([oriented(active_counts(each)) for each in features]),
        "active feature norm": np.array([oriented(np.sqrt(each.power(2).sum(axis=1))) for each in features]),
    }


def _fit(columns: list[np.ndarray], correct: np.ndarray, choosing: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    inputs = np.column_stack(columns)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(inputs[choosing], correct[choosing])
    return model.decision_function(inputs)
