"""The commands for studies, contests, question files and SAEs."""

import json
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from rivalry.cli.common import FLAT, given, show, with_line_breaks
from rivalry.errors import RivalryError
from rivalry.settings.columns import ColumnOptions
from rivalry.settings.contest import ExplainOptions
from rivalry.settings.model import SaeOptions, TrainingOptions
from rivalry.settings.study import Settings


def study(*, options: Annotated[Settings | None, FLAT] = None) -> None:
    """Run the three experiments, or resume them, and write a report."""
    from rivalry.api.study import run_study
    from rivalry.report.wording import terminal_summary
    from rivalry.results.run import REPORT

    finished = run_study(**given(options))
    show(f"\n{terminal_summary(finished)}\n\nReport: {finished.folder / REPORT}")


def explain_text(
    text: str,
    /,
    *,
    answers: Annotated[tuple[str, str] | None, Parameter(allow_leading_hyphen=True)] = None,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    options: Annotated[ExplainOptions | None, FLAT] = None,
) -> None:
    """Show which answers to a text compete, how the lead grows through the layers, and the features on each side.

    Args:
        text: Any text, as the model should see it. \\n is a line break.
        answers: Two answers to compare. By default, the model's own and its likeliest rival.
        as_json: Print one line of JSON.
    """
    from rivalry.api.contest import explain_as_typed

    contest = explain_as_typed(with_line_breaks(text), answers, options or ExplainOptions())
    show(json.dumps(contest.as_dict()) if as_json else contest)


def report(run: Path, /, *others: Path, out: Path | None = None) -> None:
    """Rebuild a run's report, or compare runs on one page. Loads no model.

    Args:
        run: A run folder, or a detector's.
        others: Run folders to compare it with.
        out: The comparison's file, by default comparison.html.
    """
    from rivalry.api.stored_study import load_study
    from rivalry.report.comparison import write_comparison
    from rivalry.report.detector_page import write_detector_report
    from rivalry.report.page import write_report
    from rivalry.results.detector import CARD

    if out and not others:
        raise RivalryError("--out names a comparison's file. One run's report is written in its own folder.")
    if others:
        show(
            write_comparison(
                [load_study(folder) for folder in (run, *others)], (out or Path("comparison.html")).expanduser()
            )
        )
    else:
        show(write_detector_report(run) if (run / CARD).is_file() else write_report(load_study(run)))


def questions(
    file: str,
    /,
    *,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    options: Annotated[ColumnOptions | None, FLAT] = None,
) -> None:
    """Show how a question file is read.

    Args:
        file: facts, popqa, or a file.
        as_json: Print every question, as one line of JSON each.
    """
    from rivalry.questions.sources import load_questions

    found = load_questions(file, (options or ColumnOptions()).columns())
    show(found.describe(), file=sys.stderr if as_json else sys.stdout)
    for question in found.questions if as_json else found.questions[:10]:
        if as_json:
            show(json.dumps({"question": question.text, "answers": question.answers, "group": question.group}))
        else:
            show(f"  {question.text!r:.100}  answers: {list(question.answers)!r:.80}  group: {question.group!r:.40}")


def train(
    *, corpus: Path | None = None, out: Path | None = None, options: Annotated[TrainingOptions | None, FLAT] = None
) -> None:
    """Train TopK SAEs on a share of the questions, or on a text.

    Args:
        corpus: A text file to train on, in place of questions.
        out: The folder for the SAEs. By default the cache that studies use.
    """
    from rivalry.inputs.sae_commands import train_saes

    folder, health = train_saes(TrainingOptions.checked(given(options)), corpus, out)
    show(f"{health.round(3).to_string(index=False)}\n\nSAEs: {folder}")


def check(*, options: Annotated[SaeOptions | None, FLAT] = None) -> None:
    """Measure how well SAEs describe a model's activations on your questions."""
    from rivalry.inputs.sae_commands import check_saes

    show(check_saes(SaeOptions.checked(given(options))).round(3).to_string(index=False))
