"""The live page's calls, routes and command, with no browser."""

import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pandas as pd
import pytest
import tiny
from fastapi.testclient import TestClient
from reference import Reference
from serving import running, sending, until
from test_contest import ANSWERS, TEXT, lead_by_hooks, rotation_sae

import rivalry
from rivalry import explore
from rivalry.cli import main
from rivalry.explore.app import create_app
from rivalry.explore.examples import Examples
from rivalry.explore.subject import load_subject
from rivalry.explore.suggestions import suggestions
from rivalry.settings.explore import ExploreOptions

TYPED = {"text": TEXT, "first": ANSWERS[0], "second": ANSWERS[1]}


@pytest.fixture(scope="module")
def model(llama):
    return rivalry.Model(llama)


def client_of(run=None, **given):
    options = ExploreOptions(**given)
    return TestClient(create_app(load_subject(run, options), options), base_url="http://127.0.0.1:8060")


@pytest.mark.parametrize("answers", [ANSWERS, (" South Africa", " South Sudan")])
def test_a_steered_contest_equals_plain_hooks(llama, model, answers):
    sae = rivalry.load_sae(rotation_sae(1))
    contest = rivalry.explain(model, TEXT, sae, answers)
    unmoved = explore.steer(model, contest)
    assert unmoved.probabilities == pytest.approx([each.probability for each in contest.answers], rel=0.01)
    for axis in (explore.feature_axis(model, contest, sae), explore.gradient_axis(model, contest, 1)):
        push = axis.at(0.2)
        edit = (1, range(axis.positions.start, axis.positions.stop), lambda states, push=push: states + push.vector)
        outcome = explore.steer(model, contest, [push])
        assert outcome.lead == pytest.approx(lead_by_hooks(Reference(llama), answers, [edit]), abs=0.02)
        assert outcome.by_layer["lead"].iloc[-1] == pytest.approx(outcome.lead)
        assert outcome.text and model.generate([TEXT], 12, [push])[0].text.startswith(outcome.text)
        swept = explore.sweep(model, contest, [[push], [axis.at(0.005)], [axis.at(-0.005)]])
        assert swept[0] == pytest.approx(outcome.probabilities, rel=0.01)
        if "South" not in answers[0]:  # one token is pushed, so a small push must go the gradient's way
            assert np.log(swept[1]) @ [1, -1] < contest.lead < np.log(swept[2]) @ [1, -1]


def test_the_studys_axis_leads_between_the_answers_features(model, study):
    sae, copy = study.sae(1), rivalry.load_study(study.folder)
    copy.tables["answer_features"] = pd.DataFrame(
        {"layer": 1, "answer": ["Burkina Faso", "Peru"], "feature": [3, 5], "weight": [2.0, 0.5]}
    )
    contest = rivalry.explain(model, TEXT, answers=ANSWERS)
    first, second = (row / np.linalg.norm(row) for row in sae.decoder[[3, 5]])
    length = np.linalg.norm(model.read([TEXT], 1)[0].states[1][-1])
    expected = length * (second - first) / np.linalg.norm(second - first)
    assert explore.study_axis(model, contest, sae, copy).vector == pytest.approx(expected, abs=1e-3)
    with pytest.raises(rivalry.RivalryError, match="names no features"):
        explore.study_axis(model, contest, study.sae(2), copy)


def test_examples_are_a_features_strongest_tokens(study):
    subject = load_subject(study.folder, ExploreOptions())
    examples, sae = Examples(subject), subject.saes[1]
    examples.strongest(1, 0, 20)  # later batches add to earlier ones
    readings = subject.model.read(subject.model.tokenize(study.questions["question"][:40].tolist()), 1)
    states = [each.states[1][3:] for each in readings]  # after "<s>Q:"
    peaks = np.array([(sae.encode(each) * (sae.errors(each)[1] <= 0.5)[:, None]).max(axis=0) for each in states])
    feature = int(np.count_nonzero(peaks, axis=0).argmax())
    found = [max(each.activations) for each in examples.strongest(1, feature, 40)]
    assert found == pytest.approx(np.sort(peaks[:, feature])[::-1][:5], rel=1e-3) and found[-1] > 0


def test_a_runs_other_columns_fill_its_prompt(study, tmp_path):
    subject = load_subject(study.folder, ExploreOptions())
    subject.model.prompt = type(subject.model.prompt)("From {source}: {question}")
    table = study.questions
    assert {each.typed.text for each in suggestions(subject)} == set(
        "From " + table["source"] + ": " + table["question"]
    )


def test_it_has_the_servers_guards(llama):
    client = client_of(model=llama, sae="none", max_request_bytes=500)
    assert "<title>" in client.get("/").text
    assert client.get("/", headers={"Host": "evil.example"}).status_code == 403
    assert client.post("/api/contest", json=TYPED, headers={"Origin": "http://evil.example"}).status_code == 403
    assert client.post("/api/contest", json={"text": "a" * 600}).status_code == 413
    locked = client_of(model=llama, sae="none", api_key="secret")
    assert "tiny-llama" not in locked.get("/").text and locked.get("/api/about").status_code == 401
    assert locked.post("/api/contest", json=TYPED).status_code == 401


@pytest.mark.parametrize(
    ("move", "cause"),
    [
        ({"typed": TYPED | {"second": " "}}, "Name both answers"),
        ({"typed": TYPED | {"second": TYPED["first"]}}, "two answers that differ"),
        ({"typed": {"text": "word " * 40}}, "raise --max-prompt-tokens"),
        ({"typed": {"text": "Hi", "first": "word " * 40, "second": "no"}}, "An answer has"),
        ({"typed": TYPED, "axis": "features-7", "strength": 0.1}, "no axis"),
        ({"typed": TYPED, "strength": 9}, "strength"),
        ({"typed": TYPED, "scalings": [{"layer": 1, "feature": 2, "position": 3, "factor": 0}]}, "no feature 1/2"),
    ],
)
def test_a_bad_move_is_named(llama, move, cause):
    response = client_of(model=llama, sae="none", max_prompt_tokens=30).post("/api/outcome", json=move)
    assert response.status_code == 400 and cause in response.json()["error"]["message"]


def test_the_command_refuses_before_it_serves(study, llama, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    other, moved = tiny.save_model(tmp_path / "other", sharpness=2), shutil.copytree(llama, tmp_path / "moved")
    free = [str(study.folder), "--port", "0"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refusals = {
            "Can't listen": ["--port", str(taken.getsockname()[1])],
            "API_KEY": ["--host", "0.0.0.0"],
            "not a run folder": [str(tmp_path), "--port", "0"],
            "its own SAEs": [*free, "--sae", "none"],
            "is not the model of the study": [*free, "--model", str(other)],
        }
        for cause, arguments in refusals.items():
            assert main(["explore", *arguments]) == 2 and cause in capsys.readouterr().err
    assert main(["explore", *free, "--model", str(moved)]) == 0 and "Open http://127.0.0.1:" in capsys.readouterr().err


def test_a_closed_pages_request_leaves_the_queue(llama, monkeypatch):
    queued, goes_on = [], threading.Event()

    class Watched(ThreadPoolExecutor):
        def submit(self, work):
            super().submit(goes_on.wait)
            queued.append(super().submit(work))
            return queued[-1]

    monkeypatch.setattr("rivalry.explore.app.ThreadPoolExecutor", Watched)
    with running(client_of(model=llama, sae="none").app) as address:
        try:
            with sending(address, TYPED, route="/api/contest"):
                until(lambda: queued)
            until(queued[0].cancelled)
        finally:
            goes_on.set()
        assert httpx.post(f"{address}/api/contest", json=TYPED, timeout=120, trust_env=False).status_code == 200
