"""The whole study, once its setup is checked.

1. Survey: ask each question, and encode its activations.
2. Run the paper's three experiments in the paper's way.
3. Ask the same three things with controls, which gives the verdicts, and then the paper's open questions.
4. Name the answers that compete, find their features, and steer between them.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from rivalry.results.run import Findings
from rivalry.results.summary import Controlled, Published, Summary
from rivalry.store.digests import digest
from rivalry.store.files import FORMAT
from rivalry.store.stages import Stage
from rivalry.study import checks, labels, localisation, prediction, published, reduction, rivals, steering
from rivalry.study.extra_columns import add_extra_columns
from rivalry.study.folder import RunFolder
from rivalry.study.named.experiment import name_rivals
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey, take_survey
from rivalry.study.verdicts import judge


def run_experiments(setup: Setup, folder: RunFolder) -> Findings:
    """Work that `folder` already holds is reused, and new work is added to it."""
    survey = take_survey(setup, folder)
    tables = {"health": pd.DataFrame(survey.health)}

    def run[Values](name: str, experiment: Callable[..., Stage[Values]], *arguments: object, version: int) -> Values:
        """Raise an experiment's `version` when its results change, so that no folder keeps the old ones."""
        key = digest(version, survey.digest, arguments)
        stage = folder.stage(name, key, partial(experiment, setup, survey, *arguments))
        tables.update(stage.tables)
        return stage.values

    by_layer = run("published-rivalry", published.rivalry_by_layer, version=1)
    paper = Published(
        rivalry=by_layer,
        steering=run("published-steering", published.steering, by_layer["peak_layer"], version=1),
        prediction=run("published-prediction", published.prediction, by_layer["peak_layer"], version=1),
    )
    layer = run("steering-layer", localisation.choose_layer, version=1)
    controlled = Controlled(
        rivalry=run("rivalry", localisation.rivalry_by_layer, version=2),
        pairs=run("pairs", rivals.strongest_pairs, version=1),
        steering=run("steering", steering.steer_rivals, layer, version=2),
        reduction=run("reduction", reduction.remove_weaker_rivals, layer, version=1),
        prediction=run("prediction", prediction.predict_errors, version=4),
    )
    named = name_rivals(setup, survey, folder)
    tables |= named.tables
    run("labels", labels.label_features, labels.paired_features(tables), version=1)

    checked = checks.run_checks(survey)
    fingerprints = {str(number): data.sae_fingerprint for number, data in survey.layers.items()}
    summary: Summary = {
        "format": FORMAT,
        "verdicts": judge(controlled["rivalry"], controlled["steering"], controlled["prediction"], setup.contrast),
        "doubts": checks.doubts(setup, survey, checked, tables.get("steered_pairs")),
        **setup.description(len(survey.questions), fingerprints),
        "checks": checked,
        "health": survey.health,
        "published": paper,
        "controlled": controlled,
        "named": named.values,
        "tables": sorted(tables),
    }
    features = {number: data.activations for number, data in survey.layers.items()}
    questions = add_extra_columns(_question_table(survey, paper, controlled).assign(**named.columns), survey.questions)
    return Findings(summary, questions, tables, features, folder.seconds)


def _question_table(survey: Survey, paper: Published, controlled: Controlled) -> pd.DataFrame:
    peak, predicted = paper["rivalry"]["peak_layer"], controlled["prediction"]
    return survey.table.assign(
        condition=np.array(["certain", "", "uncertain"])[survey.conditions.sides + 1],
        rivalry=survey.layers[peak if "skipped" in predicted else predicted["layer"]].rivalry,
        published_rivalry=survey.layers[peak].rivalry,
    )
