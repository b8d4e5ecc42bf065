"""Measuring a detector on a new file, and setting its threshold again."""

import json
import shutil

import numpy as np
import pytest
import tiny
from conftest import starts_early
from logs import conversation, shop_log, write_lines
from sklearn.metrics import f1_score, roc_auc_score

import rivalry
from rivalry import Detector, RivalryError
from rivalry.cli import main


def test_the_figures_of_a_log_are_those_of_its_judgements(reader, tmp_path, capsys):
    rows = shop_log(40, seed=2)
    rows[0]["spans"], rows[1]["spans"], rows[2]["response"] = [], [{"start": 0, "end": 3}], ""
    path = str(write_lines(tmp_path / "log.jsonl", rows))
    assert main(["evaluate", str(reader.folder), path, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)

    del rows[2]
    judged = reader.judge(list(map(conversation, rows)), [row["response"] for row in rows])
    good, scores = np.array([not row["spans"] for row in rows]), np.array([each.p_correct for each in judged])
    assert (found["responses"], found["unjudged"], set(found["groups"])) == (40, 1, {"a", "b"})
    assert found["auroc"] == pytest.approx(roc_auc_score(good, scores), abs=0.01)
    assert found["auroc_interval"][0] < found["auroc"] < 1
    assert found["f1"] == pytest.approx(f1_score(~good, scores < 0.5))
    assert found["decisions"]["share_answered"] == (scores >= 0.5).sum() / 40
    assert found["decisions"]["error"] == pytest.approx(1 / (scores >= 0.5).sum())
    both = sum(row["spans"][0]["end"] - row["spans"][0]["start"] for row in rows[2:] if row["spans"])
    assert found["span_f1"] == pytest.approx(2 * both / (2 * both + len(judged[0].spans[0].text) + 3))
    assert main(["evaluate", str(reader.folder), path]) == 0 and "0.5 (in use)" in capsys.readouterr().out


def test_a_short_answer_detector_is_measured_on_its_own_answers(detector):
    questions = [fact.text for fact in tiny.facts()[::40]]
    found, judged = rivalry.evaluate(detector, questions, grader=starts_early), detector.ask(questions, explain=False)
    good = [starts_early("", each.answer, []) for each in judged]
    assert found.auroc == pytest.approx(roc_auc_score(good, [each.p_correct for each in judged]), abs=0.02)
    assert found.decisions.share_answered == pytest.approx(np.mean([not each.abstain for each in judged]), abs=0.02)
    assert found.baseline == "answer probability" and found.span_f1 is None


def test_a_budget_set_later_is_the_one_that_a_fit_would_set(detector, tmp_path):
    folder = shutil.copytree(detector.folder, tmp_path / "copy")
    assert main(["threshold", str(folder), "--threshold", "0.99"]) == 0
    strict = Detector.load(folder)
    assert strict.id != detector.id and strict.ask("Who wrote Emma?", explain=False)[0].threshold == 0.99
    assert strict.card.held_out.share_answered < detector.card.held_out.share_answered
    assert rivalry.set_threshold(folder, max_error=0.2) == detector.card


def test_a_threshold_that_cannot_be_had_changes_nothing(reader, tmp_path):
    before = (reader.folder / "detector.json").read_bytes()
    with pytest.raises(RivalryError, match="The next that one can is"):
        rivalry.set_threshold(reader.folder, max_error=0.001)
    with pytest.raises(RivalryError, match="either"):
        rivalry.set_threshold(reader.folder)
    assert rivalry.set_threshold(reader.folder, 0.9, out=tmp_path / "copy") == Detector.load(tmp_path / "copy").card
    assert (reader.folder / "detector.json").read_bytes() == before
    assert Detector.load(reader.folder, threshold=0.9).id == Detector.load(tmp_path / "copy").id
