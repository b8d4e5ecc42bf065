"""What a verdict rests on: SAE seeds, groups, controls, and a fair contrast."""

from dataclasses import replace

import numpy as np
import pytest
import tiny

import rivalry
from rivalry import RivalryError
from rivalry.inputs.sae_commands import train_saes
from rivalry.report.wording import outcome, qualification
from rivalry.settings.model import TrainingOptions
from rivalry.settings.study import resolve
from rivalry.study import prediction, rival_axes, rivals, verdicts
from rivalry.study.setup import Setup


@pytest.mark.parametrize(
    ("effect", "p_value", "group", "headline"),
    [
        (0.7, 0.001, None, "supported"),
        (0.3, 0.001, None, "contradicted"),
        (0.52, 0.7, None, "not shown"),
        (0.62, 0.02, None, "supported (borderline)"),
        (0.42, 0.12, None, "not shown (borderline)"),
        (0.7, 0.001, "capitals", 'supported (rests on the group "capitals")'),
    ],
)
def test_a_headline_follows_the_primary_test(effect, p_value, group, headline):
    estimate = {"effect": effect, "low": effect - 0.1, "high": effect + 0.1, "p_value": p_value}
    verdict = verdicts.tested("A claim", estimate, {"by_seed": [effect], "rests_on": group}, 1, "", null=0.5)
    assert outcome(verdict) + qualification(verdict) == headline


@pytest.mark.parametrize("ties", [True, False])
def test_a_verdict_is_borderline_where_a_layer_with_another_was_nearly_chosen(copied_survey, ties):
    setup, survey = copied_survey
    correct, noise = survey.table["correct"].to_numpy(float), np.random.default_rng(0).random(len(survey.table))
    telling = correct + 1.5 * noise
    alike = survey.table.assign(telling=telling).groupby([survey.choosing, survey.group_names, correct], dropna=False)
    as_telling = alike["telling"].transform(lambda own: own.to_numpy()[::-1]).to_numpy()  # an equal AUROC
    second = np.where(survey.choosing, as_telling if ties else noise, -telling)
    seeds = [{1: replace(seed[1], rivalry=telling), 2: replace(seed[2], rivalry=second)} for seed in survey.seeds]
    values = prediction.predict_errors(setup, replace(survey, seeds=seeds)).values
    verdict = verdicts.judge({"skipped": "few"}, {"skipped": "few"}, values, None)[2]
    assert verdict["p_value"] < 0.002
    assert verdict["borderline"] == ("a layer with another verdict" in verdict["detail"]) == ties


def test_a_pair_is_steered_where_it_fires_away_from_its_active_side(study):
    values, pairs = study.summary["controlled"]["steering"], study.tables["steered_pairs"].query("kind == 'rival'")
    cells = study.tables["steered_answers"].query("kind == 'rival'").merge(pairs, on="pair")
    features = study.features(values["layer"]).toarray()
    a, b = (features[cells["row"], cells[side]] for side in ("feature_a", "feature_b"))
    assert (np.maximum(a, b) > 0).all() and (np.sign(b - a) == cells["sign"]).all()


def test_split_features_are_listed_and_never_steered(copied_survey, monkeypatch):
    monkeypatch.setattr(rivals, "is_split", lambda _, pairs: pairs["feature_a"].to_numpy() % 2 == 0)
    listed = rivals.strongest_pairs(*copied_survey).tables["pairs"]
    steered = rival_axes.choose_pairs(*copied_survey, 1, 0).query("kind == 'rival'")
    assert listed["split"].any() and len(steered) and (steered["feature_a"] % 2 == 1).all()


def test_each_effect_is_shown_by_group_and_without_it(study):
    for name in ("rivalry", "prediction"):
        table = study.tables[f"{name}_groups"]
        assert set(table["scope"]) == {"alone", "without"} and set(table["group"]) & set(study.questions["group"])


@pytest.mark.parametrize(("cause", "way"), [("length", "group"), ("group", "none")])
def test_a_contrast_that_balancing_would_empty_is_refused_early_with_a_way_forward(run, tmp_path, capsys, cause, way):
    opening = "Think of all that you have ever read, and of what it said, before you reply. " * (cause == "length")
    rows = [
        {"question": opening * (n % 2) + fact.text, "hard": bool(n % 2), "group": n % 2 * (cause == "group")}
        for n, fact in enumerate(tiny.facts()[::25])
    ]
    with pytest.raises(RivalryError, match=f"differ in {cause}.* --balance {way}"):
        run(questions=rows, contrast="hard")
    assert "━" not in capsys.readouterr().err and not (tmp_path / "run").exists()
    found = run(
        questions=rows, contrast="hard", balance=way, layers=[1], sae=tiny.save_gemma_scope(tmp_path / "sae", [1])
    )
    assert found.verdicts[0]["tested"] and any("tells the controlled two" in each for each in found.summary["doubts"])


def test_a_study_trains_three_saes_a_layer_and_its_seed_reaches_them(small, copied_survey, tmp_path):
    _, survey = copied_survey
    assert len({layers[1].sae_fingerprint for layers in survey.seeds}) == 3
    folders = [Setup(resolve(small | {"seed": seed})).training.cache_folders for seed in (0, 1, -1)]
    assert len({folder for three in folders for folder in three}) == 9
    options = {name: value for name, value in small.items() if name in TrainingOptions.model_fields} | {"layers": [1]}
    for seed in (0, 1):
        folder, _ = train_saes(TrainingOptions.checked(options | {"seed": seed}), None, None)
        assert folder == folders[seed][0]
        assert (rivalry.load_sae(folder, 1).fingerprint == survey.layers[1].sae_fingerprint) == (seed == 0)
    with pytest.raises(RivalryError, match="another seed"):
        train_saes(TrainingOptions.checked(options), None, folder)
