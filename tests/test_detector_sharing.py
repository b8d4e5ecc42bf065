"""A detector in other hands, without its owner's text."""

import json
import os
import shutil
from pathlib import Path

import pytest
import tiny
from conftest import starts_early

import rivalry
from rivalry import Detector, RivalryError
from rivalry.cli import main

QUESTIONS = [fact.text for fact in tiny.facts()[::600]]


def test_only_the_private_folder_holds_the_owners_text(detector):
    private = detector.folder / "private"
    held_out = json.loads((private / "held_out.json").read_text())
    examples = json.loads((private / "feature_labels.json").read_text())["fires_on"].values()
    texts = {row[name] for row in held_out for name in ("question", "answer", "gold")}.union(*examples)
    texts = [text.encode() for text in texts if len(text) > 12]  # a short one may turn up in the page's scripts
    files = [path for path in detector.folder.rglob("*") if path.is_file()]
    quoting = {path for path in files if any(map(path.read_bytes().__contains__, texts))}
    assert quoting == set(private.iterdir()) and len(quoting) == 3


def test_it_runs_and_reports_without_the_private_folder(detector, tmp_path):
    folder = shutil.copytree(detector.folder, tmp_path / "passed on", ignore=shutil.ignore_patterns("private"))
    passed_on = Detector.load(folder)
    assert passed_on.id == detector.id
    assert passed_on.ask(QUESTIONS, explain=False) == detector.ask(QUESTIONS, explain=False)
    judged = passed_on.ask(QUESTIONS, quote_questions=True)
    features = [feature for each in judged for candidate in each.explanation for feature in candidate.features]
    assert features and all(not feature.fires_on for feature in features)
    assert main(["report", str(folder)]) == 0 and not (folder / "private").exists()
    assert "ROC curves" in (folder / "report.html").read_text()


def test_ask_quotes_fitting_questions_only_on_request(detector, capsys):
    ask = ["ask", str(detector.folder), QUESTIONS[0]]
    assert main(ask) == 0 and "nats  feature" in (plain := capsys.readouterr().out) and "fires on" not in plain
    assert main([*ask, "--quote-questions"]) == 0 and "fires on" in capsys.readouterr().out


def test_its_files_are_as_readable_as_any_new_file(detector, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    usual = {path.is_dir(): path.stat().st_mode for path in tmp_path.iterdir()}
    assert [path for path in detector.folder.rglob("*") if path.stat().st_mode != usual[path.is_dir()]] == []


def test_a_file_that_may_not_be_read_is_not_called_damaged(detector, monkeypatch):
    plain_open, locked = Path.open, ["held_out.json", "feature_labels.json"]

    def guarded_open(path, *arguments, **options):  # modes would not stop root
        if path.name in locked:
            raise PermissionError(os.fspath(path))
        return plain_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", guarded_open)
    assert Detector.load(detector.folder).id == detector.id
    locked.append("sae_weights.safetensors")
    with pytest.raises(RivalryError, match="You may not read .*sae_weights"):
        Detector.load(detector.folder)


def test_a_detector_of_format_1_runs_without_its_text_and_is_never_fitted_over(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "formats/1", tmp_path / "stored"))
    before = [each.p_correct for each in Detector.load("detector").ask(QUESTIONS)]
    for name in ("held_out.json", "feature_labels.json"):
        Path("detector", name).unlink()
    passed_on = Detector.load("detector")
    assert [each.p_correct for each in passed_on.ask(QUESTIONS)] == before and passed_on.card.format == 1
    assert main(["report", "detector"]) == 0
    with pytest.raises(RivalryError, match="format 1"):
        rivalry.fit_detector(model="model", grader=starts_early, out="detector")
