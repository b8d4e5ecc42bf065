import json
import os
import shutil
from pathlib import Path

import hypothesis
import logs
import pytest
import tiny
import torch
from browsers import browser, driver, launched, page  # noqa: F401
from reference import Reference
from threadpoolctl import threadpool_limits

import rivalry
from rivalry.questions.prompts import DEFAULT_PROMPT, PAPER_PROMPT
from rivalry.settings.study import resolve
from rivalry.study.folder import claim_folder
from rivalry.study.setup import Setup
from rivalry.study.survey import take_survey

# Two test processes run at once, and tiny models gain nothing from threads.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
threadpool_limits(1)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RIVALRY_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("models") / "tiny-llama", sharpness=4)


@pytest.fixture(scope="session")
def real():
    """A real model, and the same one in plain transformers."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return rivalry.Model(name, dtype="float32"), Reference(name, DEFAULT_PROMPT)


@pytest.fixture(scope="session")
def question_file(llama, tmp_path_factory):
    """Real questions. For half of them the gold answer is the random model's own, so that some are right."""
    facts = tiny.facts()[::15]
    responses = rivalry.Model(llama, PAPER_PROMPT).respond([fact.text for fact in facts])
    path = tmp_path_factory.mktemp("questions") / "own.jsonl"
    with path.open("w") as file:
        for n, (fact, response) in enumerate(zip(facts, responses, strict=True)):
            answers = [response.greedy.text.replace("|", " ")] if n % 2 else fact.answers
            row = {"question": fact.text, "answers": answers, "group": fact.group, "source": "ab"[n % 3 == 0]}
            print(json.dumps(row), file=file)
    return path


@pytest.fixture(scope="session")
def small(llama, question_file):
    """The options of a study that takes seconds."""
    sizes = {"condition_size": 30, "pairs": 6, "steered_questions": 30, "permutations": 99, "whole_answer_sample": 40}
    saes = {"sae_width": 96, "sae_k": 12, "sae_steps": 60, "corpus_size": 200, "layers": [1, 2]}
    return {"model": llama, "questions": question_file, "prompt": PAPER_PROMPT} | sizes | saes


@pytest.fixture(scope="session")
def study(small, tmp_path_factory):
    return rivalry.run_study(**small, out=tmp_path_factory.mktemp("runs") / "study")


@pytest.fixture
def no_figure_files(monkeypatch):
    """They take most of a small study's time. Shared studies are made before this, and have them."""
    for module in ("exports", "detector_page"):
        monkeypatch.setattr(f"rivalry.report.{module}.save_figures", lambda *_: None)


@pytest.fixture
def run(small, tmp_path, no_figure_files):
    """Runs a study like the shared one."""
    return lambda out="run", **changes: rivalry.run_study(**small | changes, out=tmp_path / out)


@pytest.fixture(scope="module")
def copied_survey(study, small, tmp_path_factory):
    setup = Setup(resolve(small | {"out": shutil.copytree(study.folder, tmp_path_factory.mktemp("copy") / "run")}))
    with claim_folder(setup) as folder:
        return setup, take_survey(setup, folder)


def starts_early(question, answer, gold):
    """A grader whose verdict the random model's states can predict."""
    return answer[:1].lower() < "k"


@pytest.fixture(scope="session")
def fit_options(llama):
    sae = {"sae_width": 96, "sae_k": 12, "sae_steps": 100}
    return {"model": llama, "prompt": PAPER_PROMPT, "limit": 1500, "max_error": 0.2, "grader": starts_early} | sae


@pytest.fixture(scope="session")
def detector(fit_options, tmp_path_factory):
    return rivalry.fit_detector(**fit_options, out=tmp_path_factory.mktemp("detectors") / "detector")


@pytest.fixture(scope="session")
def log_file(tmp_path_factory):
    return logs.write_lines(tmp_path_factory.mktemp("logs") / "shop.jsonl", logs.shop_log())


@pytest.fixture(scope="session")
def reader(llama, log_file, tmp_path_factory):
    """A reading detector, which flags what logs.py calls a promise."""
    return rivalry.fit_detector(model=llama, questions=log_file, out=tmp_path_factory.mktemp("detectors") / "reader")
