import shutil
import subprocess
import sys

import httpx
import pytest
from huggingface_hub.errors import GatedRepoError

from rivalry.cli import main
from rivalry.engine import checkpoint
from rivalry.settings.study import resolve


def test_importing_and_help_load_no_heavy_library():
    code = "import sys, rivalry, rivalry.cli; rivalry.cli.main(['study', '--help']); print({'torch', 'sae_lens'} & set(sys.modules))"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "--preset" in output and output.endswith("set()\n")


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

    monkeypatch.setattr(checkpoint, "hf_hub_download", gated)
    assert main(["study", "--preset", "paper"]) == 2
    assert "google/gemma-2-2b-it is gated: accept its licence" in capsys.readouterr().err
