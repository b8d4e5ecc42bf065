import re
import runpy
import sys
from pathlib import Path

import tiny

from rivalry.settings import FitOptions, ServerOptions, Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def test_the_example_runs(llama, question_file, tmp_path, monkeypatch):
    saes = tiny.save_gemma_scope(tmp_path / "saes", [1])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["own_model.py", str(llama), str(saes), str(question_file)])
    runpy.run_path(str(ROOT / "examples/own_model.py"))
    assert "My model" in (tmp_path / "gap.svg").read_text()


def test_links_between_pages_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []


def test_the_commands_in_the_docs_use_real_options():
    known = {"study": Settings, "fit": FitOptions, "serve": ServerOptions}
    commands = [
        found for page in PAGES for found in re.findall(r"rivalry (study|fit|serve)\b([^\n`#]*)", page.read_text())
    ]
    used = {(name, option) for name, rest in commands for option in re.findall(r"--([\w-]+)", rest)} - {
        (n, "help") for n in known
    }
    assert (
        len(used) > 10 and [each for each in used if each[1].replace("-", "_") not in known[each[0]].model_fields] == []
    )


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*pytest$", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text()
