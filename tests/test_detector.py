import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
from playwright.sync_api import expect
from reference import Reference

import rivalry
from rivalry import Detector, RivalryError
from rivalry.answering.candidates import weighed_answers
from rivalry.cli import main
from rivalry.detector import scoring
from rivalry.detector.split import split_by_subject
from rivalry.questions.table import Columns
from rivalry.report.detector_wording import detector_results

QUESTIONS = [fact.text for fact in tiny.facts()[::200]]


def test_it_beats_the_models_own_confidence_on_held_out_questions(detector):
    held = detector.card.held_out
    ours, *own = (signal.effect for signal in held.signals[:3])
    assert ours > max(*own, 0.5) + 0.2 and held.calibration_error["detector"] < 0.1
    assert held.lead.low < held.lead.effect == pytest.approx(ours - max(own))
    assert held.share_answered > 0.1 and held.error_interval[0] <= 0.2


def test_a_loaded_detector_repeats_its_held_out_figures(detector):
    table = pd.DataFrame(json.loads((detector.folder / "private/held_out.json").read_text()))
    judged = Detector.load(detector.folder).ask([f"  {question} " for question in table["question"]], explain=False)
    assert [each.answer for each in judged] == table["answer"].tolist()
    assert [each.p_correct for each in judged] == pytest.approx(table["p_correct"].tolist(), abs=0.01)
    assert 1 - np.mean([each.abstain for each in judged]) == pytest.approx(
        detector.card.held_out.share_answered, abs=0.01
    )
    stored = {path.suffix for path in detector.folder.rglob("*.*") if path.parent.name != "figures"}
    assert stored == {".json", ".safetensors", ".html"}


def test_a_question_unlike_the_fitted_ones_is_flagged(detector):
    (strange,) = detector.ask("丁丁丁丁丁丁丁丁丁丁丁丁", explain=False)
    assert strange.unfamiliar and strange.abstain and "unlike" in strange.reason
    assert detector.card.held_out.unfamiliar < 0.06


def test_an_explanation_is_the_contest_of_the_answer_and_its_rival(detector, llama):
    judged = next(each for each in detector.ask(QUESTIONS) if all(c.features for c in each.explanation[:2]))
    (prompt,), sae, reference = detector.model.tokenize([judged.question]), detector.scorer.sae, Reference(llama)
    answers = weighed_answers(detector.model, [prompt], [()])[0][:2]
    assert [each.text.strip() for each in answers] == [judged.answer, judged.explanation[1].answer]

    def lead(*edits):
        totals = []
        for said in (list(each.token_ids) for each in answers):
            logits = reference.run(prompt + said, edits)[0][len(prompt) - 1 : -1]
            totals.append(logits.log_softmax(-1)[range(len(said)), said].sum().item())
        return totals[0] - totals[1]

    for candidate, sign in zip(judged.explanation, (1, -1), strict=False):
        feature = candidate.features[0]
        removal = (sae.layer, [feature.position], partial(sae.clamp, rows=[0], features=[feature.feature], values=[0]))
        assert sign * (lead() - lead(removal)) == pytest.approx(feature.push, abs=0.02)
        assert feature.push > 0 and not feature.fires_on


def test_only_the_models_own_answer_gets_a_probability(detector):
    own = max(detector.ask(QUESTIONS, explain=False), key=lambda each: each.p_correct - (each.answer_tokens > 12))
    odd = ["Ghana", f"not {own.answer}", "It is Ouagadougou. " * 100, 1969, "", "\ud83d"]
    asked = pd.DataFrame({"question": [own.question] * 7})
    same, *others, empty, broken = detector.ask(asked, [own.answer, *odd], explain=False, strict=False)
    assert same.p_correct == pytest.approx(own.p_correct, abs=0.01) and same.reason is None
    assert all(each.p_correct is None and each.abstain and "own answer" in each.reason for each in others)
    assert others[0].answer == "Ghana" and others[0].answer_probability is None
    assert empty.p_correct is None and "empty" in empty.reason and "Unicode" in broken.reason
    with pytest.raises(RivalryError, match="takes 1 to"):
        detector.ask(["word " * 400])


def test_its_own_answer_in_a_sentence_keeps_its_probability(detector, monkeypatch):
    assess = detector.scorer._assess

    def says_lima(fields):
        evidence, judged = assess(fields)
        return evidence, [replace(each, answer="Lima", p_correct=0.99, reason=None) for each in judged]

    monkeypatch.setattr(detector.scorer, "_assess", says_lima)
    chat = [{"role": "user", "content": "What is the capital of Peru?"}]
    same, other = detector.judge([chat] * 2, ["The capital city of Peru is Lima.", "Cusco"])
    assert (same.p_correct, same.abstain, same.answer) == (0.99, False, "The capital city of Peru is Lima.")
    assert other.p_correct is None and "'Lima'" in other.reason


def test_format_1_still_estimates_another_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "formats/1", tmp_path / "stored"))
    own, other = Detector.load("detector").ask([QUESTIONS[0]] * 2, [None, "Ghana"], explain=False)
    assert 0 < other.p_correct <= 1 - own.p_correct and other.abstain


def test_another_model_prompt_or_weights_are_refused(detector, llama, tmp_path):
    assert Detector.load(detector.folder, model=shutil.copytree(llama, tmp_path / "moved")).id == detector.id
    with pytest.raises(RivalryError, match="was fitted on tiny-llama"):
        Detector.load(detector.folder, model=tiny.save_model(tmp_path / "other"))
    with pytest.raises(RivalryError, match="another prompt"):
        Detector.load(detector.folder, prompt="{question}")
    damaged = shutil.copytree(detector.folder, tmp_path / "damaged")
    (damaged / "predictor.safetensors").write_bytes(b"")
    with pytest.raises(RivalryError, match="damaged"):
        Detector.load(damaged)


def test_a_folder_holds_one_detector(detector, fit_options, tmp_path):
    assert rivalry.fit_detector(**fit_options, out=detector.folder).id == detector.id
    with pytest.raises(RivalryError, match="max_error is 0.2 there and 0.3 here"):
        rivalry.fit_detector(**fit_options | {"max_error": 0.3}, out=detector.folder)

    def opposite(*case):
        return not fit_options["grader"](*case)

    opposite.__qualname__ = fit_options["grader"].__qualname__
    with pytest.raises(RivalryError, match="its grader judged otherwise"):
        rivalry.fit_detector(**fit_options | {"grader": opposite}, out=detector.folder)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(RivalryError, match="not a detector folder"):
        rivalry.fit_detector(**fit_options, out=tmp_path)


def test_gold_that_nothing_matches_is_shown_before_the_rest_is_answered(fit_options, tmp_path, monkeypatch):
    monkeypatch.setenv("RIVALRY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("rivalry.detector.short.evidence._SHARD", 30)
    notes = []
    monkeypatch.setattr(
        "rivalry.progress.note", lambda text: notes.append((text, len(list(tmp_path.rglob("stage.json")))))
    )
    with pytest.raises(RivalryError, match="Too few right"):
        rivalry.fit_detector(**fit_options | {"grader": None, "limit": 90}, out=tmp_path / "detector")
    assert [shards for text, shards in notes if "0 of 30 answers" in text and "gold:" in text] == [1]


@pytest.mark.parametrize(
    ("verdict", "message"),
    [(False, "Too few right answers: 0 of 1500"), (True, "Too few wrong answers: 0 of 1500"), (None, "None of the")],
)
def test_answers_of_one_kind_are_refused(fit_options, tmp_path, verdict, message):
    with pytest.raises(RivalryError, match=message):
        rivalry.fit_detector(**fit_options | {"grader": lambda *_: verdict}, out=tmp_path / "detector")
    assert not list(tmp_path.iterdir())


def test_without_gold_it_predicts_agreement_and_names_a_budget_it_can_keep(llama, tmp_path, capsys):
    (tmp_path / "q.txt").write_text("\n".join(fact.text for fact in tiny.facts()[::10]))
    saes = tiny.save_gemma_scope(tmp_path / "saes", [2])
    fit = [
        "fit",
        "--model",
        str(llama),
        "--questions",
        str(tmp_path / "q.txt"),
        "--sae",
        str(saes),
        "--answer-tokens",
        "2",
    ]
    assert main([*fit, "--max-error", "0.001", "--out", str(tmp_path / "strict")]) == 0
    output = capsys.readouterr().out
    assert "not that it is right" in output and "No threshold can promise" in output and "answers 0.0%" in output
    lowest = Detector.load(tmp_path / "strict").card.budget.lowest_budget
    assert main([*fit, "--max-error", str(lowest), "--out", str(tmp_path / "kept")]) == 0
    assert "Abstaining below" in capsys.readouterr().out
    assert Detector.load(tmp_path / "kept").ask("Who?", explain=False)[0].predicts == "agreement"
    assert main(["ask", str(tmp_path / "kept"), "What is the capital of Peru?"]) == 0
    assert "Probability that sampled answers agree" in (output := capsys.readouterr().out)
    assert "promotes" not in output and "does not describe the states" in output  # that SAE is random


def test_other_sae_ids_or_subjects_make_another_detector(fit_options, tmp_path):
    saes = tiny.save_gemma_scope(tmp_path / "saes", [2])
    shutil.copytree(saes / "layer_2/width_16k/average_l0_71", saes / "layer_2/width_16k/average_l0_20")
    table = pd.DataFrame({"question": [fact.text for fact in tiny.facts()[::15]]})
    options = fit_options | {"questions": table, "sae": saes, "out": tmp_path / "detector"}
    rivalry.fit_detector(**options)
    with pytest.raises(RivalryError, match="another detector: sae is"):
        rivalry.fit_detector(**options, sae_ids="layer_2/width_16k/average_l0_20")
    with pytest.raises(RivalryError, match="another detector: .*split is 'by question"):
        rivalry.fit_detector(**options | {"questions": table.assign(subject=table.index // 3)})


def test_its_id_covers_the_threshold_and_its_card_is_checked(detector, tmp_path):
    folder, card = shutil.copytree(detector.folder, tmp_path / "copy"), detector.card.model_dump(by_alias=True)

    def load_with(**budget):
        (folder / "detector.json").write_text(json.dumps(card | {"budget": budget}))
        return Detector.load(folder, None, "cpu")

    assert load_with(**card["budget"]).id == detector.id != load_with(**card["budget"] | {"threshold": 0.99}).id
    with pytest.raises(RivalryError, match="budget.threshold is wrong"):
        load_with(**card["budget"] | {"threshold": "high"})
    with pytest.raises(RivalryError, match="it has no budget.max_error"):
        load_with()


def test_the_claim_stands_beside_the_better_confidence(detector):
    ours, softmax, whole, *_ = detector.card.held_out.signals
    for better, worse in ((softmax, whole), (whole, softmax)):
        signals = [ours, better.model_copy(update={"effect": 0.8}), worse.model_copy(update={"effect": 0.7})]
        card = detector.card.model_copy(
            update={"held_out": detector.card.held_out.model_copy(update={"signals": signals})}
        )
        assert f"own signals, {better.signal}, has 0.800" in detector_results(card)["ranking"]


def test_ask_without_a_detector_says_how_to_make_one(tmp_path, capsys):
    assert main(["ask", str(tmp_path), "Who?"]) == main(["ask", "Who?"]) == 2
    assert capsys.readouterr().err.count("rivalry fit --out") == 2


def test_a_subject_stays_in_one_part():
    questions = [replace(fact, subject=f"subject {n % 300}") for n, fact in enumerate(tiny.facts())]
    parts = pd.Series(split_by_subject(questions, seed=0).parts)
    assert (parts.groupby(parts.index % 300).nunique() == 1).all() and parts.nunique() == 3


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.setitem(scoring.BATCHES, "short answers", 8)
    rows = pd.DataFrame({"question": [*QUESTIONS, QUESTIONS[0], "word " * 400], "answer": "Peru"})
    rows.assign(gold=["Peru", "Chad"] * (len(rows) // 2), ID=rows.index + 100).to_csv(tmp_path / "q.csv", index=False)
    return tmp_path / "q.csv"


def test_scoring_resumes_from_any_byte(detector, table, tmp_path):
    out, columns = tmp_path / "scores.jsonl", Columns(answer="gold")
    scoring.score_file(detector, table, out, columns)
    whole = out.read_bytes()
    lines = [json.loads(line) for line in whole.splitlines()]
    assert [line["question"] for line in lines[:-1]] == [*QUESTIONS, QUESTIONS[0]] and lines[-1]["p_correct"] is None
    assert {"answer", "p_correct", "abstain", "softmax_confidence", "correct"} <= set(lines[0]) and lines[9][
        "id"
    ] == "109"
    for cut in (5, whole.index(b"\n") + 1, len(whole) // 2, len(whole) - 1, len(whole)):
        out.write_bytes(whole[:cut])
        assert scoring.score_file(detector, table, out, columns)["scored"] == len(lines) and out.read_bytes() == whole


def test_scoring_given_answers_and_never_over_another_file(detector, table, tmp_path):
    score = ["score", str(detector.folder), str(table), "--given-column", "answer", "--out"]
    assert main([*score, str(tmp_path / "scores.jsonl")]) == 0
    scores = pd.read_json(tmp_path / "scores.jsonl", lines=True)
    assert set(scores["answer"]) == {"Peru"} and scores["correct"][:4].tolist() == [True, False, True, False]
    before = table.read_bytes()
    assert main([*score, str(table)]) == 2 and table.read_bytes() == before


def test_its_page(detector, page):
    (detector.folder / "report.html").unlink()
    assert main(["report", str(detector.folder)]) == 0
    page.goto((detector.folder / "report.html").as_uri())
    expect(page.locator("figure svg.marks")).to_have_count(3)
    page.get_by_role("link", name="worst mistakes").click()
    expect(page.locator("body")).to_contain_text("Trusted, but wrong")
