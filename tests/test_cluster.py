"""On a real local Ray cluster, which all these tests share."""

import os
import signal
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pandas as pd
import psutil
import pytest
import tiny
from comparing import assert_same

import rivalry
from rivalry import Model, RivalryError
from rivalry.cli import main
from rivalry.detector import scoring
from rivalry.engine.checkpoint import find_checkpoint
from rivalry.settings.model import ClusterOptions
from rivalry.store.files import cache_root
from rivalry.workers.choice import make_workers
from rivalry.workers.connection import connected, share_out

pytestmark = pytest.mark.usefixtures("no_figure_files")


@pytest.fixture(scope="module")
def cluster():
    with connected("local"):  # a program may start one after another
        pass
    with connected("local") as ray:
        yield ray


def test_a_local_cluster_listens_on_loopback_alone_and_has_no_api_server(cluster):
    children = psutil.Process().children(recursive=True)
    listening = {each.laddr.ip for child in children for each in child.net_connections() if each.status == "LISTEN"}
    assert listening and listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not any("dashboard.py" in part for child in children for part in child.cmdline())


def test_two_workers_give_the_tables_of_one_process_though_one_is_killed(
    cluster, study, small, tmp_path, monkeypatch, capsys
):
    mark = tmp_path / "killed"

    def die_once(model, **options):
        if options["fewest"] and not mark.exists():  # on the second shard of questions
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return Model.respond(model, **options)

    monkeypatch.setenv("RIVALRY_CACHE", str(tmp_path / "cache"))  # so the workers read the SAEs' corpus too
    monkeypatch.setattr(Model, "respond", die_once)
    monkeypatch.setattr("rivalry.engine.engine.load_module", None)  # this process loads no model
    assert_same(rivalry.run_study(**small, ray=True, workers=2, out=tmp_path / "run"), study)
    assert mark.exists() and "A Ray worker was lost" in capsys.readouterr().err


def test_scores_from_workers_are_those_of_one_process(cluster, detector, tmp_path, monkeypatch):
    monkeypatch.setitem(scoring.BATCHES, "short answers", 8)
    pd.DataFrame({"question": [fact.text for fact in tiny.facts()[::100]]}).to_csv(tmp_path / "q.csv")
    score = ["score", str(detector.folder), str(tmp_path / "q.csv")]
    assert (
        main([*score, "--out", str(tmp_path / "one")]) == main([*score, "--ray", "--out", str(tmp_path / "two")]) == 0
    )
    assert (tmp_path / "one").read_bytes() == (tmp_path / "two").read_bytes()


def test_a_log_read_by_workers_gives_the_detector_of_one_process(
    cluster, reader, llama, log_file, tmp_path, monkeypatch
):
    monkeypatch.setenv("RIVALRY_CACHE", str(tmp_path / "cache"))
    assert rivalry.fit_detector(model=llama, questions=log_file, ray=True, out=tmp_path / "reader").id == reader.id


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a path that only this process can open")
def test_a_worker_is_sent_a_folder_that_it_lacks_and_its_errors_come_back(cluster, llama):
    handle = os.open(llama, os.O_RDONLY)
    checkpoint = replace(find_checkpoint(llama), name=f"/proc/self/fd/{handle}")
    with closing(make_workers(checkpoint, Model, ClusterOptions(ray="local", workers=1))) as workers:
        assert workers.call(Model.answer, ["Who?"]) == Model(llama).answer(["Who?"])
        assert Path(workers.call(lambda model: model.checkpoint.name)).is_relative_to(cache_root())
        with pytest.raises(RivalryError, match="^Give a list of questions"):
            workers.call(Model.answer, "Who?")
    os.close(handle)


@pytest.mark.parametrize(
    ("machines", "options", "expected"),
    [
        ([{"CPU": 8}], {}, (2, {"num_cpus": 4})),
        ([{"CPU": 1}], {}, (2, {"num_cpus": 0.5})),
        ([{}, {"CPU": 8}, {"CPU": 16}, {"CPU": 8}], {}, (3, {"num_cpus": 8})),
        ([{"CPU": 8, "GPU": 3}] * 2, {"gpus_per_worker": 2}, (2, {"num_gpus": 2, "num_cpus": 0})),
        ([{"CPU": 8, "GPU": 3}], {"device": "cpu", "workers": 4}, (4, {"num_cpus": 2})),
    ],
)
def test_machines_are_shared_out(machines, options, expected):
    assert share_out(machines, ClusterOptions(ray="auto", **options)) == expected


def test_more_workers_than_gpus_are_refused():
    with pytest.raises(RivalryError, match="room for 2 workers"):
        share_out([{"CPU": 8, "GPU": 2}], ClusterOptions(ray="auto", workers=3))
