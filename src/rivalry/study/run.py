"""The whole study.

1. Check the settings, the questions, the model and the SAEs, and train SAEs if none were given.
2. Survey: ask each question, and encode its activations.
3. Run the paper's three experiments in the paper's way.
4. Ask the same three things with controls, which gives the verdicts, and then the paper's open questions.
"""

import numpy as np
import pandas as pd

from rivalry.results.run import Findings
from rivalry.store.files import FORMAT
from rivalry.store.stages import Stage
from rivalry.study import checks, localisation, prediction, published, reduction, rivals, steering
from rivalry.study.folder import RunFolder
from rivalry.study.labels import label_features
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey, take_survey
from rivalry.study.verdicts import judge


def run_experiments(setup: Setup, folder: RunFolder) -> Findings:
    """Work that `folder` already holds is reused, and new work is added to it."""
    setup.sae_weights = folder.stage("saes", lambda: Stage({"weights": setup.saes.fingerprint})).values["weights"]
    survey = take_survey(setup, folder)
    analyses = {"published": _published(setup, survey, folder), "controlled": _controlled(setup, survey, folder)}
    return _findings(setup, survey, folder, analyses)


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


def _findings(setup: Setup, survey: Survey, folder: RunFolder, analyses: dict[str, dict[str, Stage]]) -> Findings:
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
    tables["health"] = pd.DataFrame(health)
    return Findings(
        {"format": FORMAT} | summary | {"tables": sorted(tables)}, questions, tables, features, folder.seconds
    )
