"""Resuming, refusing and upgrading a run folder, and finding its SAEs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
from comparing import assert_same
from conftest import starts_early
from filelock import FileLock

import rivalry
from rivalry import RivalryError
from rivalry.inputs import inputs
from rivalry.study import steering

pytestmark = pytest.mark.usefixtures("no_figure_files")


@pytest.fixture
def copy(study, tmp_path):
    return shutil.copytree(study.folder, tmp_path / "copy")


@pytest.fixture
def format_1(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("formats") / "1", tmp_path / "stored"))


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_an_interrupted_study_with_a_damaged_stage_and_a_new_cache_ends_the_same(study, small, tmp_path, monkeypatch):
    monkeypatch.setenv("RIVALRY_CACHE", str(tmp_path / "cache"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(steering, "_outcomes", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        rivalry.run_study(**small, out=tmp_path / "run")
    with pytest.raises(RivalryError, match="has not finished"):
        rivalry.load_study(tmp_path / "run")
    (tmp_path / "run/stages/features-1/arrays.safetensors").write_bytes(b"cut short")
    assert_same(rivalry.run_study(**small, out=tmp_path / "run"), study)


def test_a_run_resumes_with_its_own_saes_once_the_cache_is_cleared(study, small, copy, tmp_path, monkeypatch):
    monkeypatch.setenv("RIVALRY_CACHE", str(tmp_path / "cache"))
    shutil.rmtree(copy / "stages/steering")
    assert_same(rivalry.run_study(**small, out=copy), study)
    assert not (tmp_path / "cache/saes").exists()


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


def test_a_changed_stage_is_computed_again_with_all_that_depends_on_it(study, small, copy, monkeypatch, capsys):
    def computed_again():
        return {line.split()[3] for line in capsys.readouterr().err.splitlines() if "other code or inputs" in line}

    receipt = copy / "stages/prediction/stage.json"
    receipt.write_text(json.dumps(json.loads(receipt.read_text()) | {"key": "of an earlier version"}))
    assert_same(rivalry.run_study(**small, out=copy), study)
    assert computed_again() == {"prediction"}

    monkeypatch.setattr("rivalry.study.asking._VERSION", 0)
    monkeypatch.setattr("rivalry.study.setup.grade", starts_early)
    changed = rivalry.run_study(**small, out=copy)
    assert computed_again() == {path.name for path in (copy / "stages").iterdir()}
    reporting = changed.questions[changed.questions["part"] == "reporting"]
    right = sum(starts_early("", answer, []) for answer in reporting["answer"])
    assert changed.summary["controlled"]["prediction"]["right"] == right


def test_a_damaged_summary_is_named(copy):
    summary = json.loads((copy / "summary.json").read_text())
    del summary["checks"]["accuracy"]
    (copy / "summary.json").write_text(json.dumps(summary))
    with pytest.raises(RivalryError, match="damaged at checks.accuracy"):
        rivalry.load_study(copy)


def test_a_format_1_study_is_set_aside_whole_even_if_that_is_interrupted(format_1, monkeypatch):
    folder, options, rename = Path("run"), {"config": "study.toml", "grader": starts_early}, Path.rename
    before = files_in(folder)
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(RivalryError, match="seed is 0 there"):
        rivalry.run_study(**options, seed=1)
    with pytest.raises(RivalryError, match="model is 'model' there and 'other' here"):
        rivalry.run_study(**options, model=shutil.copytree("model", "other"))
    assert not (folder / "format-1").exists()

    def stop_midway(path, target):
        if path.name == "features":
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", stop_midway)
        rivalry.run_study(**options)
    after = rivalry.run_study(**options)
    assert files_in(folder / "format-1") == before and (folder / "notes.txt").read_text() == "mine"
    assert after.summary["format"] == 2 and "first_token_probability" in after.questions
    assert_same(rivalry.run_study(**options), after)


def test_a_study_gives_the_sae_that_it_trained(study, llama, copy, tmp_path, monkeypatch):
    monkeypatch.setenv("RIVALRY_CACHE", str(tmp_path / "empty"))
    model = rivalry.Model(llama, study.summary["settings"]["prompt"])
    states = [response.states[0] for response in model.respond(study.questions["question"][:5].tolist(), [2])]
    moved = rivalry.load_study(copy)
    np.testing.assert_allclose(moved.sae(2).encode(np.stack(states)), study.features(2)[:5].toarray(), atol=1e-3)
    with pytest.raises(RivalryError, match="no layer 0. It has 1, 2"):
        moved.sae(0)
    shutil.rmtree(copy / "kept-saes")
    with pytest.raises(RivalryError, match="copy of it is gone"):
        moved.sae(2)


def test_a_study_gives_the_sae_that_it_was_given_and_no_other(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tiny.save_gemma_scope(tmp_path / "work/saes", [1, 2]).parent)
    found = rivalry.run_study(**small, sae="saes", gate="relu", limit=3, out=tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    assert found.sae(1).fingerprint == rivalry.load_sae("work/saes", 1).with_gate("relu").fingerprint
    shutil.copy(*(next(Path(f"work/saes/layer_{layer}").rglob("*.npz")) for layer in (2, 1)))
    with pytest.raises(RivalryError, match="holds another"):
        found.sae(1)


def test_a_study_keeps_an_sae_that_it_was_given_as_an_object(small, tmp_path):
    sae = rivalry.load_sae(tiny.save_gemma_scope(tmp_path / "saes", [1]))
    found = rivalry.run_study(**small | {"layers": [1]}, sae=sae, limit=3, out=tmp_path / "run")
    shutil.rmtree(tmp_path / "saes")
    assert rivalry.load_study(found.folder).sae(1).fingerprint == sae.fingerprint


@pytest.mark.parametrize("trained_here", [False, True])
def test_a_format_1_study_gives_its_sae(format_1, tmp_path, monkeypatch, trained_here):
    stored, expected = rivalry.load_study(Path("run").absolute()), rivalry.load_sae("saes", 1).fingerprint
    saes = Path("saes").absolute()
    if trained_here:
        stored.summary["sae"]["trained_here"] = True
        monkeypatch.setenv("RIVALRY_CACHE", str(tmp_path / "cache"))
        saes = shutil.move(saes, tmp_path / "cache/saes/model-b")
        tiny.save_gemma_scope(tmp_path / "cache/saes/model-a", [1])
    monkeypatch.chdir(tmp_path)
    assert stored.sae(1).fingerprint == expected
    stored.summary["settings"]["layers"].reverse()  # so that the SAE meets states which it did not encode
    with pytest.raises(RivalryError, match="holds another"):
        stored.sae(1)
