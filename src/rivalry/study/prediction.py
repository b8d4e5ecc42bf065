"""Controlled experiment 3: does a prompt's rivalry predict a wrong answer?

Each signal is scored for predicting a right answer. A more negative rivalry score means less certain,
so an AUROC above 0.5 is in the paper's direction.
"""

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rivalry.stats import bootstrap
from rivalry.stats.measures import rankable
from rivalry.stats.ranking import auroc, group_means
from rivalry.store.stages import Stage, skipped
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey, active_counts

FEWEST_OF_EACH = 10


def predict_errors(setup: Setup, survey: Survey) -> Stage:
    table, groups = survey.table, survey.groups
    graded = table["correct"].notna().to_numpy()
    if not graded.any():
        return skipped("there are no gold answers")
    correct = table["correct"].fillna(False).to_numpy(dtype=bool)
    choosing, reporting = graded & survey.choosing, graded & ~survey.choosing
    for name, part in {"reporting": reporting, "choosing": choosing}.items():
        right, wrong = _comparable(correct[part], groups[part])
        if min(right, wrong) < FEWEST_OF_EACH:
            return skipped(
                f"the {name} part has {right} right and {wrong} wrong answers in groups that have both, "
                f"and needs {FEWEST_OF_EACH} of each"
            )

    scores = {layer: rankable(data.rivalry) for layer, data in survey.layers.items()}
    layer = max(scores, key=lambda layer: float(auroc(scores[layer][choosing], correct[choosing], groups[choosing])))
    signals = {"rivalry": scores[layer]} | _baselines(survey, layer, correct, choosing)

    labels, own_groups = correct[reporting], groups[reporting]
    weights = bootstrap.resamples(len(labels), setup.random("prediction intervals"))

    def ranked(signal: np.ndarray, within: np.ndarray | None) -> np.ndarray:
        """The AUROC, followed by that of each resample."""
        return np.append(auroc(signal[reporting], labels, within), auroc(signal[reporting], labels, within, weights))

    rows, added = [], {}
    confidence = logit(np.clip(table["softmax_confidence"].to_numpy(), 1e-6, 1 - 1e-6))
    alone, joined = (_fit(columns, correct, choosing) for columns in ([confidence], [confidence, scores[layer]]))
    for scope, within in {"overall": None, "within groups": own_groups}.items():
        figures = {name: ranked(signal, within) for name, signal in signals.items()}
        for name, own in figures.items():
            lead = _estimate(own - figures["rivalry"])
            paired = {"lead_over_rivalry": lead["effect"], "lead_low": lead["low"], "lead_high": lead["high"]}
            rows.append({"signal": name, "scope": scope, **_estimate(own, null=0.5)} | paired)
        added[scope] = _estimate(ranked(joined, within) - ranked(alone, within))
    by_layer = {each: _estimate(ranked(score, own_groups), null=0.5) for each, score in scores.items()}
    values = {
        "layer": layer,
        "questions": len(labels),
        "right": labels.sum(),
        "within_groups": by_layer[layer],
        "added_to_softmax": added,
    }
    layers = pd.DataFrame({"layer": each, **estimate} for each, estimate in by_layer.items())
    return Stage(values, {"prediction": pd.DataFrame(rows), "prediction_layers": layers})


def _estimate(figures: np.ndarray, null: float = 0.0) -> bootstrap.Estimate:
    return bootstrap.estimate(figures[0], figures[1:], null)


def _comparable(correct: np.ndarray, groups: np.ndarray) -> tuple[int, int]:
    mixed = np.isin(groups, np.intersect1d(groups[correct], groups[~correct]))
    return (correct & mixed).sum(), (~correct & mixed).sum()


def _baselines(survey: Survey, layer: int, correct: np.ndarray, choosing: np.ndarray) -> dict[str, np.ndarray]:
    table, features = survey.table, survey.layers[layer].features

    def oriented(signal: np.ndarray) -> np.ndarray:
        """These have no direction of their own, so the choosing part gives them their better one."""
        return signal if auroc(signal[choosing], correct[choosing]) >= 0.5 else -signal

    return {
        "softmax confidence": table["softmax_confidence"].to_numpy(),
        "answer probability": table["answer_probability"].to_numpy(),
        "response entropy": -table["entropy"].to_numpy(),
        "group alone": group_means(survey.groups, correct.astype(float), choosing),
        "active feature count": oriented(active_counts(features)),
        "active feature norm": oriented(np.sqrt(features.power(2).sum(axis=1))),
    }


def _fit(columns: list[np.ndarray], correct: np.ndarray, choosing: np.ndarray) -> np.ndarray:
    inputs = np.column_stack(columns)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(inputs[choosing], correct[choosing])
    return model.decision_function(inputs)
