import json
import shutil

import numpy as np
import pytest
import tiny
from comparing import assert_same
from filelock import FileLock
from sklearn.metrics import roc_auc_score

import rivalry
from rivalry import RivalryError
from rivalry.inputs import inputs
from rivalry.questions.prompts import PAPER_PROMPT
from rivalry.report.figures import FIGURES
from rivalry.settings.study import resolve
from rivalry.study import steering
from rivalry.study.verdicts import judge


@pytest.fixture
def copy(study, tmp_path):
    return shutil.copytree(study.folder, tmp_path / "copy")


def test_a_study_is_whole(study):
    assert all(verdict["tested"] for verdict in study.verdicts)
    assert not any(
        "skipped" in values for part in ("published", "controlled") for values in study.summary[part].values()
    )
    assert {path.stem for path in (study.folder / "figures").glob("*.png")} == set(FIGURES)
    record = json.loads((study.folder / "run.json").read_text())
    assert record["format"] == 2 and record["settings"]["seed"] == 0 and record["versions"]["torch"]
    assert study.summary["controlled"]["steering"]["changed_at_zero_strength"] == 0


def test_the_summary_follows_from_the_questions_table(study):
    table, summary = study.questions, study.summary
    assert table["entropy"].tolist() == [rivalry.response_entropy(list(words)) for words in table["first_words"]]
    used = table[(table["published_condition"] != "") & table["published_correct"].notna()]
    assert (used.loc[used["published_condition"] == "ambiguous", "entropy"] > 0.7).all()
    assert (used.loc[used["published_condition"] == "unambiguous", "entropy"] < 0.5).all()
    expected = roc_auc_score(used["published_correct"].astype(bool), -used["published_rivalry"])
    assert summary["published"]["prediction"]["auroc"]["minus rivalry"] == pytest.approx(expected)
    reporting = table[(table["part"] == "reporting") & table["correct"].notna()]
    overall = study.tables["prediction"].set_index(["signal", "scope"]).loc["rivalry", "overall"]
    assert overall["effect"] == pytest.approx(roc_auc_score(reporting["correct"].astype(bool), reporting["rivalry"]))


def test_steering_is_reported_on_questions_that_chose_nothing(study):
    answers = study.tables["steered_answers"]
    assert set(study.questions["part"][answers["row"]]) == {"reporting"} and set(answers["sign"]) == {1, -1}
    changed = answers.groupby("kind")["changed"].mean()
    assert study.verdicts[1]["effect"] == pytest.approx(changed["rival"] - changed["matched"])


def test_poorly_matched_controls_are_a_reason_for_doubt(study):
    rates = study.tables["steered_pairs"].groupby("kind")["firing_rate"].mean()
    assert any("poorly matched" in doubt for doubt in study.summary["doubts"]) == (rates.max() > 1.25 * rates.min())


def test_the_corpus_holds_no_measured_question(small, tmp_path):
    from rivalry.study.setup import Setup

    setup = Setup(resolve(small))
    assert len(setup.saes.trained_on) == 200
    reused = Setup(resolve(small | {"sae": setup.training.cache_folder}))
    assert reused.questions == setup.questions and setup.saes.trained_on.isdisjoint(q.key for q in setup.questions)


def test_an_interrupted_study_with_a_damaged_stage_and_a_new_cache_ends_the_same(study, small, tmp_path, monkeypatch):
    monkeypatch.setenv("RIVALRY_CACHE", str(tmp_path / "cache"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(steering, "_outcomes", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        rivalry.run_study(**small, out=tmp_path / "run")
    with pytest.raises(RivalryError, match="has not finished"):
        rivalry.load_study(tmp_path / "run")
    (tmp_path / "run/stages/features-1/arrays.safetensors").write_bytes(b"cut short")
    assert_same(rivalry.run_study(**small, out=tmp_path / "run"), study)


def test_a_run_does_not_resume_with_other_saes(small, copy, tmp_path, monkeypatch):
    monkeypatch.setenv("RIVALRY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("rivalry.sae.training._LEARNING_RATE", 1e-3)
    shutil.rmtree(copy / "stages/steering")
    with pytest.raises(RivalryError, match="no longer those"):
        rivalry.run_study(**small, out=copy)


def test_a_finished_study_loads_no_model(study, small, copy, monkeypatch):
    monkeypatch.setattr(inputs, "Model", None)
    assert_same(rivalry.run_study(**small, out=copy), study)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 1}, "seed is 0 there and 1 here"),
        ({"questions": "facts"}, "questions is"),
        ({"grader": lambda *_: True}, "grader is"),
    ],
)
def test_another_study_is_refused_and_nothing_is_lost(study, small, copy, change, cause):
    with pytest.raises(RivalryError, match=cause):
        rivalry.run_study(**small | change, out=copy)
    assert_same(rivalry.load_study(copy), study)


def test_foreign_busy_and_newer_folders_are_refused(small, copy, tmp_path):
    with pytest.raises(RivalryError, match="not a run folder"):
        rivalry.run_study(**small, out=tmp_path)
    with FileLock(copy / ".lock"), pytest.raises(RivalryError, match="Another run"):
        rivalry.run_study(**small, out=copy)
    (copy / "summary.json").write_text('{"format": 99}')
    with pytest.raises(RivalryError, match="format 99"):
        rivalry.load_study(copy)


def test_without_gold_answers_two_experiments_run_in_a_folder_of_their_own(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = rivalry.run_study(**small | {"questions": [fact.text for fact in tiny.facts()[::10]], "entropy": "answer"})
    assert [verdict["tested"] for verdict in found.verdicts] == [True, True, False]
    assert "no gold answers" in found.verdicts[2]["detail"] and found.questions["correct"].isna().all()
    assert found.questions["entropy"].tolist() == found.questions["answer_entropy"].tolist()
    assert found.folder.parent.name == "runs"


def test_own_contrast_grader_and_prompt_column(small, tmp_path):
    options = small | {"contrast": "source=b", "prompt": "{source}. " + PAPER_PROMPT, "out": tmp_path / "run"}
    found = rivalry.run_study(**options, grader=lambda question, answer, gold: len(answer) % 2 == 0)
    table = found.questions
    assert table["correct"].tolist() == [len(answer) % 2 == 0 for answer in table["answer"]]
    assert table.groupby("condition")["contrast"].mean()[["certain", "uncertain"]].tolist() == [0, 1]
    assert found.verdicts[0]["claim"] == "Questions with source = b have more rivalry" and found.verdicts[0]["tested"]
    with pytest.raises(RivalryError, match="its grader judged"):
        rivalry.run_study(**options, grader=lambda question, answer, gold: True)


def test_a_short_pool_grows_until_questions_run_out(small, tmp_path):
    found = rivalry.run_study(**small | {"pool": 50, "condition_size": 250}, out=tmp_path / "run")
    assert len(found.questions) == found.summary["questions"]["available"] - found.summary["questions"]["reserved"]
    assert any("The questions ran out" in doubt for doubt in found.summary["doubts"])


@pytest.mark.parametrize("limit", [1, 12])
def test_a_tiny_run_says_that_it_is_too_small(small, tmp_path, limit):
    found = rivalry.run_study(**small, limit=limit, out=tmp_path / "run")
    assert len(found.questions) == limit and all("too small to tell" in v["detail"] for v in found.verdicts)


def test_the_paper_preset_on_a_tiny_gemma(tmp_path, question_file):
    model = tiny.save_model(tmp_path / "gemma", "gemma2", sharpness=8, final_logit_softcapping=60.0)
    saes = tiny.save_gemma_scope(tmp_path / "gemma-scope-2b-pt-res", [0, 2])
    facts = tiny.facts()[::20]
    answers = rivalry.Model(model, PAPER_PROMPT, "bfloat16").respond([fact.text for fact in facts])
    rows = [
        {"question": f.text, "obj": a.greedy.text[:3] if n % 2 else "unknown"}
        for n, (f, a) in enumerate(zip(facts, answers, strict=True))
    ]
    found = rivalry.run_study(
        preset="paper",
        model=model,
        sae=saes,
        questions=rows,
        out=tmp_path / "run",
        permutations=99,
        steered_questions=10,
    )
    settings = found.summary["settings"]
    assert [settings[name] for name in ("prompt", "top_k", "gate", "dtype", "layers")] == [
        PAPER_PROMPT,
        50,
        "relu",
        "bfloat16",
        [0, 2],
    ]
    assert len(found.tables["published_steering"]) == 20 * 3
    assert len(list((found.folder / "figures").glob("paper_*.pdf"))) == 6


@pytest.mark.parametrize(
    ("effect", "p_value", "expected"), [(0.6, 0.01, "supported"), (0.4, 0.01, "contradicted"), (0.6, 0.2, "not shown")]
)
def test_verdicts_follow_the_primary_test(effect, p_value, expected):
    test = {"effect": effect, "low": 0, "high": 1, "p_value": p_value}
    confidence = {"signal": "answer probability", "within_groups": test, "added": {"within groups": test}}
    values = {"layer": 1, "within_groups": test, "better_confidence": confidence}
    assert judge({"skipped": "few"}, {"skipped": "few"}, values, None)[2]["verdict"] == expected


def test_a_real_model(tmp_path):
    sizes = {"limit": 150, "corpus_size": 150, "sae_steps": 80, "sae_width": 512, "pairs": 5, "steered_questions": 4}
    found = rivalry.run_study(
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        quick=True,
        layers=[20],
        whole_answer_sample=10,
        out=tmp_path / "run",
        **sizes,
    )
    table = found.questions
    assert found.summary["checks"]["accuracy"] > 0.1 and found.summary["checks"]["degenerate_answers"] < 0.1
    assert roc_auc_score(table["correct"].astype(bool), -table["entropy"]) > 0.6
    assert found.tables["health"]["unexplained_variance"].max() < 0.5 and np.isfinite(table["rivalry"]).all()
