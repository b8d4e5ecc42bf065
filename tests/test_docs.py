import ast
import inspect
import re
import runpy
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path

import openai
import pandas as pd
import pytest
import tiny
from conftest import starts_early
from fastapi.testclient import TestClient

import rivalry
from rivalry import Detector
from rivalry.cli import main
from rivalry.server.app import create_app
from rivalry.settings.fit import DEFAULT_OBSERVER, FitOptions
from rivalry.settings.model import TrainingOptions
from rivalry.settings.server import ServerOptions
from rivalry.settings.study import PAPER, Settings
from rivalry.workers.local import Workers

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)
SMALL = {
    "limit": 16,
    "layers": [1],
    "sae_width": 64,
    "sae_steps": 5,
    "corpus_size": 30,
    "pairs": 1,
    "steered_questions": 2,
}


def test_the_example_runs(llama, question_file, tmp_path, monkeypatch, no_figure_files):
    saes = tiny.save_gemma_scope(tmp_path / "saes", [1])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["own_model.py", str(llama), str(saes), str(question_file)])
    runpy.run_path(str(ROOT / "examples/own_model.py"))
    assert "My model" in (tmp_path / "gap.svg").read_text()


def test_the_steering_example_runs_in_under_40_lines(llama, study, tmp_path, monkeypatch, capsys):
    study.sae(1).save(tmp_path)
    example = ROOT / "examples/steer_a_feature.py"
    monkeypatch.setattr(sys, "argv", [example.name, str(llama), str(tmp_path / "layer_1")])
    runpy.run_path(str(example))
    moves = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert moves[2] == 0 < moves[4] and len(example.read_text().splitlines()) < 40


def test_no_benchmark_reaches_into_the_engine_or_imports_a_private_name():
    imports = [
        f"{node.module}.{alias.name}"
        for script in (ROOT / "benchmarks").glob("*.py")
        for node in ast.walk(ast.parse(script.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("rivalry")
        for alias in node.names
    ]
    assert imports and [name for name in imports if re.search(r"\._|\.engine\.", name)] == []


def test_links_between_pages_lead_somewhere():
    links = [
        (page.parent / path if path else page, anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert links and [target for target, _ in links if not target.exists()] == []

    def anchors(page):
        headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    assert [(target.name, anchor) for target, anchor in links if anchor and anchor not in anchors(target)] == []


def test_the_reference_lists_the_options_as_declared():
    script = runpy.run_path(str(ROOT / "scripts/make_reference.py"))
    assert script["PAGE"].read_text() == script["page"]() and script["TYPES"].read_text() == script["types"]()
    assert {"model", "sae_k", "tokenizer"} <= inspect.signature(rivalry.run_study).parameters.keys()


def test_every_public_name_has_a_docstring():
    found = {name: getattr(rivalry, name) for name in rivalry.__all__}
    for name, kind in list(found.items()):
        members = inspect.getmembers_static(kind) if inspect.isclass(kind) and kind is not rivalry.RivalryError else []
        found |= {
            f"{name}.{key}": member
            for key, member in members
            if key[0] != "_" and (inspect.isroutine(member) or isinstance(member, property))
        }
    # A dataclass with no docstring gets its signature as one.
    assert [name for name, each in found.items() if (each.__doc__ or f"{name}(").startswith(f"{name}(")] == []


@pytest.fixture
def readers_folder(question_file, reader, log_file, tmp_path, monkeypatch, no_figure_files):
    """All that the manual names, as tiny stand-ins. A folder of a Hub model's name is used in its place."""
    monkeypatch.chdir(tmp_path)
    model = tiny.save_model(tmp_path / "my/model", sharpness=4)
    (model / "chat_template.jinja").write_text("{% for turn in messages %}{{ turn.content }}\n{% endfor %}A:")
    for name in set(re.findall(r"(?:HuggingFaceTB|google|openai-community)/[\w.-]+", MANUAL)) | {
        Settings().model,
        DEFAULT_OBSERVER,
    }:
        shutil.copytree(model, name)
    for name in ("my/saes", "gpt2-small-res-jb", "gemma-scope-2b-pt-res", "downloads/gemma-scope-2b-pt-res"):
        tiny.save_gemma_scope(Path(name), [1])
    table = pd.read_json(question_file, lines=True).assign(passage="See the atlas.", memory="Peru", context="Chile")
    table.to_csv("mine.csv")
    table[:20].to_csv("questions.csv")
    table.to_json("rag.jsonl", orient="records", lines=True)
    shutil.copy(log_file, "logs.jsonl")
    shutil.copytree(reader.folder, "grounding")
    Path("book.txt").write_text(" ".join(table["question"]))
    monkeypatch.setattr("rivalry.questions.sources._download_popqa", lambda: question_file)
    monkeypatch.setattr("rivalry.detector.short.fitting.grade", starts_early)
    for module in ("api.contest", "explore.subject"):
        monkeypatch.setattr(f"rivalry.{module}.spread_layers", lambda _: SMALL["layers"])
    monkeypatch.setitem(PAPER, "sae_ids", ())
    # Other tests cover these, which are slow or never return.
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: None)
    monkeypatch.setattr("uvicorn.Server.run", lambda *_, **__: None)
    for module in ("inputs.inputs", "detector.scoring"):
        monkeypatch.setattr(f"rivalry.{module}.make_workers", lambda checkpoint, build, _: Workers(checkpoint, build))

    def shrink(options, given):
        if given.get("questions") == "logs.jsonl":
            return options(**given)
        smaller = SMALL | ({"limit": 400} if options is FitOptions else {})
        return options(**given | {name: size for name, size in smaller.items() if name in options.model_fields})

    for options in (Settings, FitOptions, TrainingOptions):
        monkeypatch.setattr(options, "checked", classmethod(shrink))


def test_the_manuals_commands_and_examples_run(readers_folder, monkeypatch):
    ran = []
    names = {page: {} for page in PAGES}  # a page's examples build on each other
    blocks = (
        (page, *each) for page in PAGES for each in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)
    )
    for page, language, block in blocks:
        if language == "python":
            if "OpenAI" in block:
                client = TestClient(create_app(Detector.load("detector"), ServerOptions()))
                monkeypatch.setattr(openai, "OpenAI", partial(openai.OpenAI, http_client=client))
            exec(block, names[page])
            continue
        for line in re.findall(r"^rivalry (.*)", block, re.MULTILINE):
            arguments = shlex.split(line, comments=True)
            if arguments[0] == "fit":
                shutil.rmtree(arguments[arguments.index("--out") + 1], ignore_errors=True)
            for folder in (each for each in arguments if arguments[0] == "report" and each.startswith("runs/")):
                if not Path(folder).exists():
                    shutil.copytree("runs/mine", folder)
            assert main(arguments) == 0, line
            ran.append(arguments[0])
    assert set(ran) == {
        "study",
        "explain",
        "explore",
        "report",
        "sae",
        "fit",
        "ask",
        "score",
        "evaluate",
        "threshold",
        "serve",
    }


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*pytest$", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text()
