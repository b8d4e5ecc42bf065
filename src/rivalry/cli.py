"""The `rivalry` command: a thin edge over the Python interface. Heavy imports wait until a command runs."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from rivalry.errors import RivalryError
from rivalry.settings import ColumnOptions, SaeOptions, Settings, TrainingOptions, explain

app = App(
    name="rivalry",
    help="Where a language model's SAE features compete when it is unsure, and whether that matters.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
sae = App(name="sae", help="Train sparse autoencoders, or check their health.")
app.command(sae)
_FLAT = Parameter(name="*")


def _given(options: Any) -> dict[str, Any]:
    """Only what was typed, so that a preset or a TOML file can supply the rest."""
    given = options.model_dump(exclude_unset=True) if options else {}
    if "prompt" in given:
        given["prompt"] = given["prompt"].replace("\\n", "\n")  # a shell makes a real line break hard to type
    return given


@app.command
def study(*, options: Annotated[Settings | None, _FLAT] = None) -> None:
    """Run the three experiments, or resume them, and write a report."""
    from rivalry.report.wording import terminal_summary
    from rivalry.results import REPORT
    from rivalry.study.run import run_study

    finished = run_study(**_given(options))
    print(f"\n{terminal_summary(finished)}\n\nReport: {finished.folder / REPORT}")


@app.command
def report(run: Path, /, *others: Path, out: Path | None = None) -> None:
    """Rebuild a run's report, or compare runs on one page. Loads no model.

    Args:
        run: A run folder.
        others: Run folders to compare it with.
        out: The comparison's file, by default comparison.html.
    """
    from rivalry.report.comparison import write_comparison
    from rivalry.report.page import write_report
    from rivalry.results import load_study

    studies = [load_study(folder) for folder in (run, *others)]
    if out and not others:
        raise RivalryError("--out names a comparison's file. One run's report is written in its own folder.")
    print(write_comparison(studies, out or Path("comparison.html")) if others else write_report(studies[0]))


@app.command
def questions(
    file: str,
    /,
    *,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    options: Annotated[ColumnOptions | None, _FLAT] = None,
) -> None:
    """Show how a question file is read.

    Args:
        file: facts, popqa, or a file.
        as_json: Print every question, as one line of JSON each.
    """
    from rivalry.questions.sources import load_questions
    from rivalry.questions.table import Columns

    options = options or ColumnOptions()
    found = load_questions(file, Columns(options.question_column, options.answer_column, options.group_column))
    print(found.describe(), file=sys.stderr if as_json else sys.stdout)
    for question in found.questions if as_json else found.questions[:10]:
        if as_json:
            print(json.dumps({"question": question.text, "answers": question.answers, "group": question.group}))
        else:
            print(f"  {question.text!r:.100}  answers: {list(question.answers)!r:.80}  group: {question.group!r:.40}")


@sae.command
def train(
    *, corpus: Path | None = None, out: Path | None = None, options: Annotated[TrainingOptions | None, _FLAT] = None
) -> None:
    """Train TopK SAEs on a share of the questions, or on a text.

    Args:
        corpus: A text file to train on, in place of questions.
        out: The folder for the SAEs. By default the cache that studies use.
    """
    from rivalry.sae.commands import train_saes

    folder, health = train_saes(TrainingOptions.checked(_given(options)), corpus, out)
    print(f"{health.round(3).to_string(index=False)}\n\nSAEs: {folder}")


@sae.command
def check(*, options: Annotated[SaeOptions | None, _FLAT] = None) -> None:
    """Measure how well SAEs describe a model's activations on your questions."""
    from rivalry.sae.commands import check_saes

    print(check_saes(SaeOptions.checked(_given(options))).round(3).to_string(index=False))


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        app(arguments, print_error=False, exit_on_error=False)
    except BrokenPipeError:  # the reader, such as `head`, has all it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (RivalryError, CycloptsError, OSError) as error:
        cause = error.__cause__
        message = explain(cause) if isinstance(cause, ValidationError) else str(error)
        print("error:", " ".join(message.split()), file=sys.stderr)
        return 1 if isinstance(error, OSError) else 2
    except KeyboardInterrupt:
        print("Stopped. Finished work is kept, and the same command resumes it.", file=sys.stderr)
        return 130
    return 0
