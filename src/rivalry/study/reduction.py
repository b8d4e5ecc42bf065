"""Does reducing rivalry help? Where two rivals are both active, remove the weaker, and compare with a control."""

import numpy as np
import pandas as pd

from rivalry.results.summary import Reduction, Skipped
from rivalry.stats import bootstrap
from rivalry.stats.measures import unit
from rivalry.stats.ranking import calibration_error
from rivalry.store.stages import Stage
from rivalry.study import rivals
from rivalry.study.interventions import steer_in_shards
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey, skipped

TREATMENTS = ("unchanged", "weaker rival removed", "control removed")
_MOST_QUESTIONS_PER_STEERED = 8
_FEWEST_QUESTIONS = 10


def choose_removals(sizes: np.ndarray, pairs: np.ndarray) -> tuple[int, int] | None:
    """Given each feature's contribution on one prompt and pairs [n, 2], strongest first: the weaker side of
    the first pair that is wholly active, and the active feature nearest to it in size that is in no such pair."""
    active = pairs[(sizes[pairs] > 0).all(axis=1)]
    others = np.setdiff1d(np.flatnonzero(sizes > 0), active)
    if not len(active) or not len(others):
        return None
    weaker = active[0, sizes[active[0]].argmin()]
    return weaker, others[np.abs(sizes[others] - sizes[weaker]).argmin()]


def remove_weaker_rivals(setup: Setup, survey: Survey, layer: int) -> Stage[Reduction | Skipped]:
    """Accuracy and calibration of the reporting part's answers, under each of the `TREATMENTS`."""
    if stage := rivals.too_few(survey):
        return stage
    graded = np.flatnonzero(~survey.choosing & survey.table["correct"].notna().to_numpy())
    if not len(graded):
        return skipped("there are no gold answers", too_small=False)
    listed = rivals.LayerPairs(survey, layer).rivals.head(rivals.LISTED)
    pairs = listed[["feature_a", "feature_b"]].to_numpy()
    decoder, data = setup.sae(layer).decoder, survey.layers[layer]
    removals = {}
    for row in graded:
        sizes = data.features[[row]].toarray()[0] * data.scales[row]
        if features := choose_removals(sizes, pairs):
            # The control is scaled to the rival's size, so the two differ in direction alone.
            removals[row] = -sizes[features[0]] * unit(decoder[list(features)])
    rows = np.array(list(removals)[: _MOST_QUESTIONS_PER_STEERED * setup.settings.steered_questions])
    if len(rows) < _FEWEST_QUESTIONS:
        return skipped(
            f"it needs {_FEWEST_QUESTIONS} questions on which two rivals are active together, and has {len(rows)}"
        )

    vectors = [removals[row] for row in rows]
    title, questions = "Removing weaker rivals", survey.fields(rows)
    results = steer_in_shards(setup, title, questions, layer, vectors, every_token=False)
    answers = [[result.baseline, *result.answers] for result in results]
    correct = np.array(
        [
            [bool(setup.grade(survey.questions[row], answer.text)) for answer in treated]
            for row, treated in zip(rows, answers, strict=True)
        ],
        dtype=float,
    )
    probability = np.array([[answer.probability for answer in treated] for treated in answers])
    measures = {"accuracy": correct, "brier": (probability - correct) ** 2}
    table = pd.DataFrame({"treatment": TREATMENTS} | {name: values.mean(axis=0) for name, values in measures.items()})
    table["calibration_error"] = [calibration_error(*columns) for columns in zip(probability.T, correct.T, strict=True)]
    differences = [
        {
            "measure": name,
            "against": TREATMENTS[other],
            **bootstrap.mean(values[:, 1] - values[:, other], setup.random("reduction")),
        }
        for name, values in measures.items()
        for other in (0, 2)
    ]
    result = Reduction(layer=layer, questions=len(rows), share_with_active_rivals=len(removals) / len(graded))
    return Stage(result, {"reduction": table, "reduction_differences": pd.DataFrame(differences)})
