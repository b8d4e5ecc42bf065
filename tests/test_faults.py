import errno
import multiprocessing
import os
import random
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import pytest
from comparing import assert_same
from filelock import FileLock

import rivalry
from rivalry import RivalryError
from rivalry.cli import main

pytestmark = pytest.mark.usefixtures("no_figure_files")


def run_until_killed(options, cache, writes):
    """The kill comes as a file is opened for writing or renamed, which is when it can do harm."""
    os.environ["RIVALRY_CACHE"], counter = str(cache), count(1)

    def watch(event, arguments):
        writing = event == "os.rename" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if writing and next(counter) == writes:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    rivalry.run_study(**options)


@pytest.mark.skipif(sys.platform == "win32", reason="it forks")
def test_a_study_killed_twenty_times_ends_the_same(study, small, tmp_path, monkeypatch):
    options, moments = small | {"out": tmp_path / "run"}, random.Random(0)
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["rivalry.api.study", "sae_lens", "transformers.models.llama.modeling_llama"])
    for attempt in range(20):
        writes = moments.randint(1, 10 + 4 * attempt)
        process = processes.Process(target=run_until_killed, args=(options, tmp_path / "cache", writes))
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert (tmp_path / "run/stages/steering").exists()  # the kills were spread over the study
    monkeypatch.setenv("RIVALRY_CACHE", str(tmp_path / "cache"))
    assert_same(rivalry.run_study(**options), study)
    assert not list((tmp_path / "run").rglob("*.partial"))


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), 1, "The disk is full"), (KeyboardInterrupt(), 130, "Stopped")],
)
def test_a_fault_is_named_and_a_rerun_completes(study, small, tmp_path, monkeypatch, capsys, fault, status, message):
    secret = "hf_" + "x" * 30
    monkeypatch.setenv("HF_TOKEN", secret)
    typed = small | {"layers": "1,2", "out": tmp_path / "run"}
    command = ["study", *(f"--{name.replace('_', '-')}={value}" for name, value in typed.items())]
    write = Path.write_bytes

    def fail_midway(path, content):
        if "features-2" in str(path):
            write(path, content[:10])
            raise fault
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fail_midway)
        assert main(command) == status
    assert message in (said := capsys.readouterr().err).splitlines()[-1]
    assert main(command) == 0 and "Asking questions" not in (again := capsys.readouterr()).err
    assert_same(rivalry.load_study(tmp_path / "run"), study)
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert secret not in said + again.err + again.out and secret.encode() not in stored


def test_two_fits_never_share_a_folder(fit_options, tmp_path):
    with FileLock(tmp_path / ".detector.json.lock"), pytest.raises(RivalryError, match="Another run"):
        rivalry.fit_detector(**fit_options, out=tmp_path)


@pytest.mark.parametrize("part", ["predictor.safetensors", "private/feature_labels.json"])
def test_the_same_fit_mends_a_damaged_detector(detector, fit_options, tmp_path, part):
    folder = shutil.copytree(detector.folder, tmp_path / "detector")
    (folder / part).write_text("{}")
    with pytest.raises(RivalryError, match=f"{part} is damaged"):
        rivalry.Detector.load(folder)
    rivalry.fit_detector(**fit_options, out=folder)
    assert rivalry.Detector.load(folder).ask("Who?") == detector.ask("Who?")


def test_a_damaged_sae_is_never_used_and_is_trained_again(llama, tmp_path, capsys):
    source = ["--model", str(llama)]
    train = ["sae", "train", *source, "--layers=1,2", "--sae-steps=5", "--corpus-size=20", "--out", str(tmp_path)]
    check = ["sae", "check", *source, "--limit=5", "--sae", str(tmp_path)]
    assert main(train) == 0
    for file in (tmp_path / "layer_2/sae_weights.safetensors", tmp_path / "layer_2/cfg.json"):
        whole = file.read_bytes()
        file.write_bytes(whole[:-8] + bytes(8))
        assert main(check) == 2 and "layer_2" in capsys.readouterr().err.splitlines()[-1]
        assert main(train) == 0 and file.read_bytes() == whole
