"""The whole study.

1. Check the settings, the questions, the model and the SAEs, and train SAEs if none were given.
2. Survey: ask each question, and encode its activations.
3. Run the paper's three experiments in the paper's way.
4. Ask the same three things with controls, which gives the verdicts, and then the paper's open questions.
5. Store the results, and draw the report from what was stored.
"""

import re
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rivalry import progress
from rivalry.inputs.inputs import take_questions
from rivalry.questions.grading import Grader
from rivalry.report.page import write_report
from rivalry.results.run import MANIFEST, Study, load_study
from rivalry.settings.study import resolve
from rivalry.store.digests import digest
from rivalry.store.stages import Stage
from rivalry.study import checks, localisation, prediction, published, reduction, rivals, steering
from rivalry.study.folder import RunFolder
from rivalry.study.labels import label_features
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey, take_survey
from rivalry.study.verdicts import judge


def run_study(*, grader: Grader | None = None, **options: Any) -> Study:
    """Run or resume a study. The options are those of `rivalry study`, with underscores.

    `questions` may also be a DataFrame, or a list of strings or dictionaries.
    `grader(question, answer, gold_answers)` replaces the whole-word grader, and returns True, False or None.
    """
    in_memory = take_questions(options)
    setup = Setup(resolve(options), in_memory, grader)
    with closing(setup.inputs):
        return _run(setup)


def _run(setup: Setup) -> Study:
    folder = RunFolder(setup.settings.out or _own_folder(setup), setup.identity)
    progress.note(setup.question_set.describe())
    if reserved := len(setup.question_set.questions) - len(setup.questions):
        progress.note(f"{reserved:,} of them are in the SAEs' corpus, and are not measured.")
    if not (folder.path / MANIFEST).exists():
        setup.prepare()
    with folder.claimed(setup.record):
        setup.sae_weights = folder.stage("saes", lambda: Stage({"weights": setup.saes.fingerprint})).values["weights"]
        survey = take_survey(setup, folder)
        analyses = {"published": _published(setup, survey, folder), "controlled": _controlled(setup, survey, folder)}
        _publish(setup, survey, folder, analyses)
        study = load_study(folder.path)
        write_report(study)
    return study


def _own_folder(setup: Setup) -> Path:
    names = f"{Path(setup.checkpoint.name).name}-{Path(setup.question_set.name).stem}"
    return Path("runs", re.sub(r"[^\w.]+", "-", names.lower()) + "-" + digest(setup.identity)[:8])


def _published(setup: Setup, survey: Survey, folder: RunFolder) -> dict[str, Stage]:
    rivalry = folder.stage("published-rivalry", lambda: published.rivalry_by_layer(setup, survey))
    peak = rivalry.values["peak_layer"]
    return {
        "rivalry": rivalry,
        "steering": folder.stage("published-steering", lambda: published.steering(setup, survey, peak)),
        "prediction": folder.stage("published-prediction", lambda: published.prediction(survey, peak)),
    }


def _controlled(setup: Setup, survey: Survey, folder: RunFolder) -> dict[str, Stage]:
    layer = folder.stage("steering-layer", lambda: localisation.choose_layer(setup, survey)).values["layer"]
    return {
        "rivalry": folder.stage("rivalry", lambda: localisation.rivalry_by_layer(setup, survey)),
        "pairs": folder.stage("pairs", lambda: rivals.strongest_pairs(survey)),
        "steering": folder.stage("steering", lambda: steering.steer_rivals(setup, survey, layer)),
        "reduction": folder.stage("reduction", lambda: reduction.remove_weaker_rivals(setup, survey, layer)),
        "prediction": folder.stage("prediction", lambda: prediction.predict_errors(setup, survey)),
    }


def _publish(setup: Setup, survey: Survey, folder: RunFolder, analyses: dict[str, dict[str, Stage]]) -> None:
    values = {name: {key: stage.values for key, stage in stages.items()} for name, stages in analyses.items()}
    tables = {
        key: table for stages in analyses.values() for stage in stages.values() for key, table in stage.tables.items()
    }
    health = [layer.health for layer in survey.layers.values()]
    controlled, checked = values["controlled"], checks.run_checks(survey)
    peak = values["published"]["rivalry"]["peak_layer"]
    questions = survey.table.assign(
        condition=np.array(["certain", "", "uncertain"])[localisation.conditions(survey)[0] + 1],
        rivalry=survey.layers[controlled["prediction"].get("layer", peak)].rivalry,
        published_rivalry=survey.layers[peak].rivalry,
    )
    summary = {
        "verdicts": judge(controlled["rivalry"], controlled["steering"], controlled["prediction"], setup.contrast),
        "doubts": checks.doubts(setup, survey, checked, tables.get("steered_pairs")),
        **setup.description(measured=len(questions)),
        "checks": checked,
        "health": health,
        **values,
    }
    pair_tables = [tables[name] for name in ("pairs", "steered_pairs") if name in tables]
    tables |= folder.stage("labels", lambda: label_features(setup, survey.table, pair_tables)).tables
    features = {layer: data.features for layer, data in survey.layers.items()}
    folder.publish(summary, questions, tables | {"health": pd.DataFrame(health)}, features)
