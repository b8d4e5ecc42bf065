import json
import re
import shutil
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from comparing import assert_same
from sklearn.metrics import roc_auc_score

import rivalry
from rivalry import RivalryError
from rivalry.answering.steering import Steered
from rivalry.questions.prompts import PAPER_PROMPT
from rivalry.report.explorers import explorer_data
from rivalry.report.figures import FIGURES
from rivalry.report.wording import terminal_summary
from rivalry.settings.study import resolve
from rivalry.stats.ranking import auroc
from rivalry.study import prediction, published, reduction, steering
from rivalry.study.setup import Setup
from rivalry.study.verdicts import judge


def assert_no_nan(study):
    page = re.sub(r"<(script|style).*?</\1>", "", (study.folder / "report.html").read_text(), flags=re.DOTALL)
    texts = [terminal_summary(study), study._repr_html_(), page, (study.folder / "verdicts.tex").read_text()]
    assert not re.findall(r".{0,40}(?:\b(?:nan|inf|None)\b|\b1 (?:questions|answers))", "\n".join(texts))


def test_a_study_is_whole(study):
    assert all(verdict["tested"] for verdict in study.verdicts)
    assert not any(
        "skipped" in values for part in ("published", "controlled") for values in study.summary[part].values()
    )
    assert {path.stem for path in (study.folder / "figures").glob("*.png")} == {
        name for name in FIGURES if not name.startswith("named")
    }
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
    first_seed = auroc(*(reporting[name].to_numpy() for name in ("rivalry", "correct", "group")))
    assert study.verdicts[2]["by_seed"][0] == pytest.approx(first_seed)
    for verdict in study.verdicts:
        assert len(verdict["by_seed"]) == 3 and verdict["effect"] == pytest.approx(np.mean(verdict["by_seed"]))
    assert len(set(study.verdicts[0]["by_seed"])) == 3


def test_steering_is_reported_on_questions_that_chose_nothing(study):
    answers = study.tables["steered_answers"]
    assert set(study.questions["part"][answers["row"]]) == {"reporting"} and set(answers["sign"]) == {1, -1}
    changed = answers.groupby("kind")["changed"].mean()
    assert study.verdicts[1]["by_seed"][0] == pytest.approx(changed["rival"] - changed["matched"])


def test_poorly_matched_controls_are_a_reason_for_doubt(study):
    rates = study.tables["steered_pairs"].groupby("kind")["firing_rate"].mean()
    assert any("poorly matched" in doubt for doubt in study.summary["doubts"]) == (rates.max() > 1.25 * rates.min())


def test_the_corpus_holds_no_measured_question(small, tmp_path):
    setup = Setup(resolve(small))
    assert len(setup.saes.trained_on) == 200
    reused = Setup(resolve(small | {"sae": setup.training.cache_folders[0]}))
    assert reused.questions == setup.questions and setup.saes.trained_on.isdisjoint(q.key for q in setup.questions)


def test_without_gold_answers_two_experiments_run_in_a_folder_of_their_own(
    small, tmp_path, monkeypatch, no_figure_files
):
    monkeypatch.chdir(tmp_path)
    found = rivalry.run_study(**small | {"questions": [fact.text for fact in tiny.facts()[::10]], "entropy": "answer"})
    assert [verdict["tested"] for verdict in found.verdicts] == [True, True, False]
    assert "no gold answers" in found.verdicts[2]["detail"] and found.questions["correct"].isna().all()
    assert found.questions["entropy"].tolist() == found.questions["answer_entropy"].tolist()
    assert found.folder.parent.name == "runs"


def test_own_contrast_grader_and_prompt_column(run):
    options = {"contrast": "source=b", "prompt": "{source}. " + PAPER_PROMPT}
    found = run(**options, grader=lambda question, answer, gold: len(answer) % 2 == 0)
    table = found.questions
    assert table["correct"].tolist() == [len(answer) % 2 == 0 for answer in table["answer"]]
    assert table.groupby("condition")["contrast"].mean()[["certain", "uncertain"]].tolist() == [0, 1]
    assert found.verdicts[0]["claim"] == "Questions with source = b have more rivalry" and found.verdicts[0]["tested"]
    with pytest.raises(RivalryError, match="its grader judged"):
        run(**options, grader=lambda question, answer, gold: True)


def test_a_short_pool_grows_until_questions_run_out(run):
    found = run(pool=50, condition_size=250)
    assert len(found.questions) == found.summary["questions"]["available"] - found.summary["questions"]["reserved"]
    assert any("The questions ran out" in doubt for doubt in found.summary["doubts"])


@pytest.mark.parametrize("limit", [1, 12])
def test_a_tiny_run_says_that_it_is_too_small(run, limit):
    found = run(limit=limit)
    assert_no_nan(found)
    assert len(found.questions) == limit and all("too small to tell" in v["detail"] for v in found.verdicts)
    assert {verdict["verdict"] for verdict in found.verdicts + found.named_verdicts} == {"not tested"}


@pytest.mark.parametrize(("grade", "word"), [(True, "right"), (False, "wrong")])
def test_answers_that_are_all_alike_in_grade_are_called_so(run, capsys, grade, word):
    found = run(limit=60, top_k=1, grader=lambda *_: grade)
    assert found.verdicts[2]["detail"] == f"This run can't tell: all 60 graded answers are {word}."
    assert (found.questions["entropy"] == 0).all()
    assert_no_nan(found)
    before_asking = capsys.readouterr().err.partition("Asking questions")[0]
    assert ("0 of 60 answers are graded right" in before_asking) == (not grade)


def test_our_analysis_counts_the_same_answer_once_and_the_papers_does_not(run, monkeypatch):
    def respond(*arguments, **options):
        answers = ["Truman Capote.", "truman capote", "Truman Capote. The name of the author of"]
        samples = {"first_words": ["paris", "paris."], "sampled_answers": answers}
        return [replace(response, **samples) for response in real(*arguments, **options)]

    real = rivalry.Model.respond
    monkeypatch.setattr(rivalry.Model, "respond", respond)
    (row,) = run(limit=1).questions.itertuples()
    assert (row.entropy, row.first_word_entropy, row.controlled_entropy, row.answer_entropy) == (1, 1, 0, 0)


def test_a_steered_answer_has_changed_only_where_it_says_something_else(copied_survey, monkeypatch):
    texts = ["Truman Capote.", "Truman Capote. The name of the author of", "truman capote", "Harper Lee."]
    before, *after = (SimpleNamespace(text=text) for text in texts)
    monkeypatch.setattr(steering, "steer_in_shards", lambda *_: [Steered(before, after, [0, 0, 0])])
    pushes = pd.DataFrame([{"row": 0, "size": 1, "axis": np.ones(2)}] * 3)
    assert steering._steer(*copied_survey, 1, pushes, "")["changed"].tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("column", "signal"), [("softmax_confidence", "softmax confidence"), ("answer_probability", "answer probability")]
)
def test_rivalry_stands_beside_the_better_confidence(copied_survey, column, signal):
    setup, survey = copied_survey
    perfect = 0.2 + 0.6 * survey.table["correct"].fillna(False).astype(float)
    survey = replace(survey, table=survey.table.assign(**{column: perfect}))
    values = prediction.predict_errors(setup, survey).values
    better = values["better_confidence"]
    assert (better["signal"], better["within_groups"]["effect"]) == (signal, 1)
    assert better["added"]["within groups"]["high"] <= 0
    assert f"{signal}, has 1.000" in judge({"skipped": "few"}, {"skipped": "few"}, values, None)[2]["detail"]


def test_the_published_analysis_keeps_the_first_tokens_probability(copied_survey):
    setup, survey = copied_survey
    perfect = survey.table["published_correct"].fillna(False).astype(float)
    survey = replace(survey, table=survey.table.assign(first_token_probability=perfect))
    assert published.prediction(setup, survey, 1).values["auroc"]["softmax confidence"] == 1


def test_the_users_columns_come_through_and_overwrite_nothing(run):
    rows = [
        {"question": "Who is A?", "id": 2**60 + 1, "entropy": "high", "tags": ["x", "é"], "=odd": 1, "meta": {}},
        {"question": "Who is B?", "entropy": "=1+1", "tags": [], "=odd": "two", "meta": {}},
    ]
    found = run(questions=rows)
    table = found.questions.sort_values("question")
    assert table["entropy"].between(0, 1).all() and table["input_entropy"].tolist() == ["high", "=1+1"]
    assert table["id"].tolist() == [2**60 + 1, pd.NA] and list(map(list, table["tags"])) == [["x", "é"], []]
    assert table["=odd"].tolist() == ["1", "two"] and table["meta"].tolist() == ["{}", "{}"]
    sheet = pd.read_csv(found.folder / "questions.csv", dtype=str).sort_values("question")
    assert sheet[["id", "tags", "'=odd"]].iloc[0].tolist() == [str(2**60 + 1), '["x", "é"]', "1"]
    assert sheet["input_entropy"].iloc[1] == "'=1+1"
    assert run(questions=[row | {"id": 7} for row in rows]).questions["id"].tolist() == [7, 7]


def test_no_result_depends_on_the_scale_of_a_decoder_row(run, tmp_path):
    plain = tiny.save_gemma_scope(tmp_path / "plain", [1])
    (file,) = shutil.copytree(plain, tmp_path / "rescaled").rglob("*.npz")
    weights = dict(np.load(file))
    scales = 2 ** np.random.default_rng(0).integers(-10, 11, len(weights["W_dec"])).astype(np.float32)  # so exact
    shrunk = {name: weights[name] / scales for name in ("W_enc", "b_enc", "threshold")}
    np.savez(file, **weights | shrunk | {"W_dec": weights["W_dec"] * scales[:, None]})
    first, second = (run(f"{name}-run", sae=tmp_path / name, layers=[1]) for name in ("plain", "rescaled"))
    assert {"steering", "reduction", "prediction", "published_steering"} <= set(first.tables)
    assert explorer_data(first)["activations"] == explorer_data(second)["activations"]
    for study in (first, second):
        del study.summary["sae"], study.tables["features"]["decoder_norm"]
    assert_same(first, second)


def test_removing_a_rival_removes_what_it_adds_to_the_decoded_state(run, tmp_path, monkeypatch):
    from sae_lens import TopKSAE, TopKSAEConfig

    torch.manual_seed(0)
    sae = TopKSAE(TopKSAEConfig(k=12, d_in=tiny.WIDTH, d_sae=64, normalize_activations="layer_norm"))
    sae.W_enc.data.normal_()
    sae.W_dec.data.normal_().mul_(torch.rand(64, 1) * 3)
    sae.cfg.metadata.hook_name = "blocks.1.hook_resid_post"
    sae.save_model(tmp_path / "sae")
    steered = []
    monkeypatch.setattr(reduction, "steer_in_shards", partial(record, steered, reduction.steer_in_shards))
    found = run(sae=tmp_path / "sae", layers=[1])

    ((setup, _, questions, _, vectors),) = steered
    removals, controls = np.swapaxes(vectors, 0, 1)
    states = torch.tensor(
        np.stack([each.states[0] for each in setup.workers.call(rivalry.Model.respond, questions, [1])])
    )
    for state, removal in zip(states.split(1), removals, strict=True):
        activations = sae.encode(state.expand(65, -1))
        decoded = sae.decode(activations * (1 - torch.eye(65, 64))).detach().numpy()  # the last row keeps them all
        errors = np.linalg.norm(decoded[:-1] - decoded[-1] - removal, axis=1)
        assert errors.min() < 1e-3 * np.linalg.norm(removal)
    np.testing.assert_allclose(*np.linalg.norm([removals, controls], axis=2), rtol=1e-4)
    assert len(removals) == found.summary["controlled"]["reduction"]["questions"]


def record(calls, function, *arguments, **options):
    calls.append(arguments)
    return function(*arguments, **options)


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


def test_a_real_model(tmp_path, no_figure_files):
    sizes = {"limit": 120, "corpus_size": 150, "sae_steps": 80, "sae_width": 512, "pairs": 5, "steered_questions": 4}
    found = rivalry.run_study(
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        quick=True,
        layers=[27],
        contests=20,
        whole_answer_sample=10,
        out=tmp_path / "run",
        **sizes,
    )
    table = found.questions
    assert found.summary["checks"]["accuracy"] > 0.1 and found.summary["checks"]["degenerate_answers"] < 0.1
    assert roc_auc_score(table["correct"].astype(bool), -table["entropy"]) > 0.6
    assert found.tables["health"]["unexplained_variance"].max() < 0.5 and np.isfinite(table["rivalry"]).all()
