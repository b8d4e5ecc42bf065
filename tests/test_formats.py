"""The folders under formats/ were stored by earlier versions. They never change, and every version must open them."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from conftest import starts_early

import rivalry
from rivalry import Detector
from rivalry.cli import main
from rivalry.inputs.sae_commands import check_saes
from rivalry.settings.model import SaeOptions

FORMATS = Path(__file__).with_name("formats")


@pytest.fixture(params=sorted(FORMATS.glob("[0-9]*")), ids=lambda folder: folder.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))


def test_a_run_opens_whole(stored):
    study = rivalry.load_study("run")
    assert all(verdict["tested"] for verdict in study.verdicts)
    assert set(study.tables) == {path.stem for path in Path("run/tables").iterdir()}
    assert study.features(1).shape == (len(study.questions), 48)
    assert main(["report", "run"]) == 0 and study.verdicts[0]["claim"] in Path("run/report.html").read_text()


def test_a_run_is_run_again_under_its_own_settings(stored):
    before = rivalry.load_study("run")
    shutil.rmtree("run/stages/features-1")
    after = rivalry.run_study(config="study.toml", grader=starts_early)
    older = before.summary["format"] < after.summary["format"]
    kept = rivalry.load_study(f"run/format-{before.summary['format']}") if older else after
    # A later version may count rival answers in another way.
    found, expected = (each.questions.drop(columns="loser", errors="ignore") for each in (kept, before))
    pd.testing.assert_frame_equal(found, expected, atol=1e-4)


def test_saes_describe_the_model_as_they_did(stored):
    study = rivalry.load_study("run")
    prompt, limit = study.summary["settings"]["prompt"], len(study.questions)
    health = check_saes(SaeOptions(model="model", sae="saes", prompt=prompt, limit=limit))
    assert health["unexplained_variance"].tolist() == pytest.approx(
        study.tables["health"]["unexplained_variance"].tolist(), rel=1e-3
    )


def test_a_detector_judges_as_it_did(stored):
    held_out = pd.DataFrame(json.loads(next(Path("detector").rglob("held_out.json")).read_text())[:20])
    judged = Detector.load("detector").ask(held_out["question"].tolist())
    assert [each.answer for each in judged] == held_out["answer"].tolist() and all(each.explanation for each in judged)
    assert [each.p_correct for each in judged] == pytest.approx(held_out["p_correct"].tolist(), abs=0.01)
    assert main(["report", "detector"]) == 0


@pytest.mark.parametrize("stored", sorted(FORMATS.glob("*/reader/..")), indirect=True)
def test_a_reading_detector_judges_as_it_did(stored):
    rows = json.loads(Path("reader/private/held_out.json").read_text())
    asked = [{"context": row["source"], "question": row["question"]} for row in rows]
    judged = Detector.load("reader").ask(asked, [row["answer"] for row in rows], explain=False)
    assert [each.p_correct for each in judged] == pytest.approx([row["p_correct"] for row in rows], abs=0.005)
    assert main(["threshold", "reader", "--threshold", "0.9"]) == 0


@pytest.mark.parametrize(
    ("manifest", "command"),
    [
        ("run/summary.json", "report run"),
        ("run/run.json", "study --config study.toml"),
        ("saes/layer_1/rivalry-sae.json", "sae check --model model --sae saes"),
        ("detector/detector.json", "ask detector Who?"),
    ],
)
def test_a_newer_format_is_refused(stored, capsys, manifest, command):
    Path(manifest).write_text(json.dumps(json.loads(Path(manifest).read_text()) | {"format": 99}))
    assert main(command.split()) == 2 and "has format 99" in capsys.readouterr().err
