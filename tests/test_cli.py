import shutil
import subprocess
import sys

import httpx
import pytest
from huggingface_hub.errors import GatedRepoError

from rivalry import RivalryError, progress
from rivalry.cli import main
from rivalry.settings.detector import ScoreOptions
from rivalry.settings.fit import FitOptions
from rivalry.settings.server import ServerOptions
from rivalry.settings.study import PAPER, Settings, resolve


def test_importing_and_help_load_no_heavy_library():
    code = "import sys, rivalry, rivalry.cli; rivalry.cli.main(['study', '--help']); print({'torch', 'sae_lens'} & set(sys.modules))"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "--preset" in output and output.endswith("set()\n")


def test_a_command_exits_without_the_libraries_complaints():
    """Triton lists its objects as leaks if they are not collected at exit."""
    code = "import torch._dynamo, rivalry.cli; rivalry.cli.main()"
    assert subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, check=True).stderr == b""


def test_options_lie_over_the_file_and_the_file_over_the_preset(tmp_path):
    (tmp_path / "study.toml").write_text(
        'preset = "paper"\ntop-k = 7\nseed = 1\nlayers = [0, 2]\n', encoding="utf-8-sig"
    )
    settings = resolve({"config": tmp_path / "study.toml", "seed": 2, "quick": True})
    assert (settings.gate, settings.top_k, settings.seed, settings.layers, settings.limit) == (
        "relu",
        7,
        2,
        (0, 2),
        500,
    )


def test_none_and_defaults_lie_over_a_preset_or_a_file(tmp_path):
    (tmp_path / "study.toml").write_text('preset = "paper"\nchat = true\nseed = 3\ncontrast = "source"')
    over = {"top_k": None, "sae": None, "limit": None, "contrast": None, "seed": 0, "chat": False, "gate": "own"}
    settings = resolve({"config": tmp_path / "study.toml", "quick": True, "model": None} | over)
    assert {name: getattr(settings, name) for name in over} == over
    assert (settings.model, settings.sae_ids) == (PAPER["model"], ())
    assert resolve({"config": tmp_path / "study.toml", "preset": None}).top_k is None
    (tmp_path / "study.toml").write_text('preset = "paper"\ntop_k = "none"')
    assert resolve({"config": tmp_path / "study.toml"}).top_k is None


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("--preset paper --top-k none --gate own --dtype auto", {"top_k": None, "gate": "own", "dtype": "auto"}),
        ("--quick --limit none --permutations 999", {"limit": None, "permutations": 999}),
        ("--preset paper --layers 5", {"layers": (5,), "sae": PAPER["sae"], "sae_ids": ()}),
        ("--layers 8,0-2,1", {"layers": (0, 1, 2, 8)}),
    ],
)
def test_what_is_typed_reaches_the_settings(monkeypatch, typed, expected):
    def stop(settings, *_):
        assert {name: getattr(settings, name) for name in expected} == expected
        raise KeyboardInterrupt

    monkeypatch.setattr("rivalry.api.study.Setup", stop)
    assert main(["study", *typed.split()]) == 130


@pytest.mark.parametrize("options", [Settings, FitOptions, ScoreOptions, ServerOptions])
def test_every_number_has_both_limits(options):
    def numbers(schema):
        inner = [schema["items"]] if "items" in schema else schema.get("anyOf", [])
        return [schema] if schema.get("type") in ("integer", "number") else [n for each in inner for n in numbers(each)]

    found = [number for schema in options.model_json_schema()["properties"].values() for number in numbers(schema)]
    assert found and all(sum(key.endswith(("inimum", "aximum")) for key in number) == 2 for number in found), found


def test_no_escape_in_a_name_reaches_the_terminal(tmp_path, capsys):
    name = "a\x1b[2J\x9b\u202eb"
    (tmp_path / f"{name}.csv").write_text(f"question,{name}\nWho is it?,007\n")
    assert main(["questions", str(tmp_path / f"{name}.csv"), "--answer-column", name]) == 0
    assert main(["questions", str(tmp_path / f"{name}.csv"), "--answer-column", "other"]) == 2
    assert main(["study", f"--{name}"]) == 2
    progress.note(name)
    said = "".join(capsys.readouterr()) + str(RivalryError(name))
    assert not {"\x1b", "\x9b", "\u202e"} & set(said) and said.count(r"a\u001b[2J") >= 4


def test_an_accent_in_the_settings_reads_the_same_however_it_was_saved(tmp_path):
    (tmp_path / "study.toml").write_text('prompt = "Re\u0301ponds: {question}"', encoding="utf-8")
    assert resolve({"config": tmp_path / "study.toml"}).prompt == "R\u00e9ponds: {question}"


def test_the_command_resumes_pythons_study(study, small, tmp_path, capsys):
    out = shutil.copytree(study.folder, tmp_path / "run")
    typed = small | {"layers": "1,2", "prompt": small["prompt"].replace("\n", "\\n"), "out": out}
    assert main(["study", *(f"--{name.replace('_', '-')}={value}" for name, value in typed.items())]) == 0
    output = capsys.readouterr().out
    assert all(verdict["detail"] in output for verdict in study.verdicts) and str(out / "report.html") in output


def test_reports_are_rebuilt_and_compared_without_a_model(study, tmp_path):
    first, second = (shutil.copytree(study.folder, tmp_path / name) for name in ("a", "b"))
    (first / "report.html").unlink()
    code = "import sys; from rivalry.cli import main; main(['report', 'a']); main(['report', 'a', 'b']); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert study.verdicts[0]["claim"] in (first / "report.html").read_text()
    assert "Relative depth is" in (tmp_path / "comparison.html").read_text()
    assert main(["report", str(first), str(second), "--out", str(second / "report.html")]) == 2


def test_questions_as_json(tmp_path, capsys):
    (tmp_path / "q.csv").write_text("text,answer\nWho is it?,007\n")
    assert main(["questions", str(tmp_path / "q.csv"), "--json", "--question-column", "text"]) == 0
    assert capsys.readouterr().out == '{"question": "Who is it?", "answers": ["007"], "group": "who is"}\n'


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--limit 0", "limit can't be '0'"),
        ("--layers 1,x", "layers"),
        ("--layers 5-0", "a range runs upwards"),
        ("--layers 0-9", "no layer"),
        ("--permutations 1000000000", "at most 100,000"),
        ("--sae-width 1000000000", "at most 262,144"),
        ("--sae-steps 1000000000", "at most 1,000,000"),
        ("--answer-tokens 100000", "at most 4,096"),
        ("--multipliers 5,1e300", "at most 10,000"),
        ("--layers 9", "no layer 9"),
        ("--colour red", "--colour"),
        ("--questions missing.csv", "no question file"),
        ("--config missing.toml", "missing.toml"),
        ("--prompt {passage}{question}", "no column 'passage'"),
        ("--prompt hello", "must contain {question}"),
        ("--contrast relation", "--contrast relation=VALUE"),
        ("--device abacus", "abacus"),
        ("--sae nowhere", "neither a folder nor"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(llama, tmp_path, capsys, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    assert main(["study", "--model", str(llama), *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not list(tmp_path.iterdir())


def test_a_gated_model_gets_instructions(monkeypatch, capsys):
    def gated(name, *_, **__):
        raise GatedRepoError("401", response=httpx.Response(401, request=httpx.Request("GET", "http://localhost")))

    monkeypatch.setattr("rivalry.engine.hub.hf_hub_download", gated)
    assert main(["study", "--preset", "paper"]) == 2
    assert "google/gemma-2-2b-it is gated: accept its licence" in capsys.readouterr().err
