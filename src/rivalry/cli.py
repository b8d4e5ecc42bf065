"""The `rivalry` command: a thin edge over the Python interface. Heavy imports wait until a command runs."""

import errno
import io
import json
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, TextIO

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from rivalry.errors import RivalryError, first_line, printable
from rivalry.settings.base import explain
from rivalry.settings.columns import ColumnOptions
from rivalry.settings.contest import ExplainOptions
from rivalry.settings.detector import AskOptions, DetectorOptions, FitOptions, ScoreOptions, ServerOptions
from rivalry.settings.model import SaeOptions, TrainingOptions
from rivalry.settings.study import Settings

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


def _print(*parts: object, sep: str = " ", file: TextIO | None = None) -> None:
    """All output goes through here, since file names, column names and answers may hold terminal escapes."""
    print(printable(sep.join(map(str, parts))), file=file)


def _given(options: Any) -> dict[str, Any]:
    """Only what was typed, so that a preset or a TOML file can supply the rest."""
    given = options.model_dump(exclude_unset=True) if options else {}
    if "prompt" in given:
        given["prompt"] = _with_line_breaks(given["prompt"])
    return given


def _with_line_breaks(typed: str) -> str:
    return typed.replace("\\n", "\n")  # a shell makes a real one hard to type


@app.command
def study(*, options: Annotated[Settings | None, _FLAT] = None) -> None:
    """Run the three experiments, or resume them, and write a report."""
    from rivalry.api.study import run_study
    from rivalry.report.wording import terminal_summary
    from rivalry.results.run import REPORT

    finished = run_study(**_given(options))
    _print(f"\n{terminal_summary(finished)}\n\nReport: {finished.folder / REPORT}")


@app.command(name="explain")
def explain_text(
    text: str,
    /,
    *,
    answers: Annotated[tuple[str, str] | None, Parameter(allow_leading_hyphen=True)] = None,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    options: Annotated[ExplainOptions | None, _FLAT] = None,
) -> None:
    """Show which answers to a text compete, how the lead grows through the layers, and the features on each side.

    Args:
        text: Any text, as the model should see it. \\n is a line break.
        answers: Two answers to compare. By default, the model's own and its likeliest rival.
        as_json: Print one line of JSON.
    """
    from rivalry.api.contest import explain_as_typed

    contest = explain_as_typed(_with_line_breaks(text), answers, options or ExplainOptions())
    _print(json.dumps(contest.as_dict()) if as_json else contest)


@app.command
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
        _print(
            write_comparison(
                [load_study(folder) for folder in (run, *others)], (out or Path("comparison.html")).expanduser()
            )
        )
    else:
        _print(write_detector_report(run) if (run / CARD).is_file() else write_report(load_study(run)))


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

    found = load_questions(file, (options or ColumnOptions()).columns())
    _print(found.describe(), file=sys.stderr if as_json else sys.stdout)
    for question in found.questions if as_json else found.questions[:10]:
        if as_json:
            _print(json.dumps({"question": question.text, "answers": question.answers, "group": question.group}))
        else:
            _print(f"  {question.text!r:.100}  answers: {list(question.answers)!r:.80}  group: {question.group!r:.40}")


@sae.command
def train(
    *, corpus: Path | None = None, out: Path | None = None, options: Annotated[TrainingOptions | None, _FLAT] = None
) -> None:
    """Train TopK SAEs on a share of the questions, or on a text.

    Args:
        corpus: A text file to train on, in place of questions.
        out: The folder for the SAEs. By default the cache that studies use.
    """
    from rivalry.inputs.sae_commands import train_saes

    folder, health = train_saes(TrainingOptions.checked(_given(options)), corpus, out)
    _print(f"{health.round(3).to_string(index=False)}\n\nSAEs: {folder}")


@sae.command
def check(*, options: Annotated[SaeOptions | None, _FLAT] = None) -> None:
    """Measure how well SAEs describe a model's activations on your questions."""
    from rivalry.inputs.sae_commands import check_saes

    _print(check_saes(SaeOptions.checked(_given(options))).round(3).to_string(index=False))


def _load_detector(folder: Path, options: DetectorOptions | None) -> Any:
    from rivalry.results.detector import read_card

    read_card(folder)  # a wrong folder is refused before the slow import
    from rivalry.detector.detector import Detector

    options = options or DetectorOptions()
    return Detector.load(folder, options.model, device=options.device, trust_remote_code=options.trust_remote_code)


@app.command
def fit(*, options: Annotated[FitOptions, _FLAT]) -> None:
    """Fit a detector: a calibrated probability that the model's answer is right."""
    from rivalry.api.detector import fit_detector
    from rivalry.report.detector_wording import detector_results

    detector = fit_detector(**_given(options))
    _print("", *detector_results(detector.card).values(), f"\nDetector: {detector.folder}", sep="\n")


@app.command
def ask(
    detector: Path,
    question: str = "",
    /,
    *,
    answer: str | None = None,
    column: dict[str, str] | None = None,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    options: Annotated[AskOptions | None, _FLAT] = None,
) -> None:
    """Answer a question, say whether to trust the answer, and show what competed with it.

    Args:
        detector: A folder made by `rivalry fit`.
        question: The question.
        answer: Judge this answer in place of the model's own.
        column: Another column of the fitted prompt, as in --column.passage "text".
        as_json: Print one line of JSON.
    """
    from rivalry.report.detector_wording import describe_judgement

    if not question.strip():
        raise RivalryError("Give a detector folder and a question. `rivalry fit --out FOLDER` makes the folder.")
    loaded = _load_detector(detector, options)
    quote = bool(options and options.quote_questions)
    judgement = loaded.ask([(column or {}) | {"question": question}], [answer], quote_questions=quote)[0].as_dict()
    _print(json.dumps(judgement) if as_json else describe_judgement(judgement, loaded.card))


@app.command
def score(detector: Path, file: Path, /, *, out: Path, options: Annotated[ScoreOptions | None, _FLAT] = None) -> None:
    """Answer and judge each question of a file. The same command resumes an unfinished run.

    Args:
        detector: A folder made by `rivalry fit`.
        file: A question file of any length.
        out: The JSON Lines file to write.
    """
    options = options or ScoreOptions()
    loaded = _load_detector(detector, options)
    from rivalry.detector.scoring import score_file

    counts = score_file(loaded, file, out, options.columns(given=options.given_column), options)
    _print(f"{counts['scored']:,} scored, {counts['answered'] / counts['scored']:.1%} of them answered: {out}")


@app.command
def serve(detector: Path, /, *, options: Annotated[ServerOptions | None, _FLAT] = None) -> None:
    """Serve a detector over HTTP, with a scoring route and OpenAI's chat route.

    Args:
        detector: A folder made by `rivalry fit`.
    """
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise RivalryError('The server needs the serve extra. In the checkout, run: pip install ".[serve]"')
    settings = ServerOptions.checked({"api_key": os.environ.get("RIVALRY_API_KEY") or None} | _given(options))
    loaded = _load_detector(detector, settings)
    from rivalry.server.app import serve

    serve(loaded, settings)


def _with_ray_address(arguments: Sequence[str]) -> list[str]:
    """--ray alone means a local cluster. The parser has no options whose value may be left out."""
    following = [*arguments[1:], "--"]
    pairs = zip(arguments, following, strict=False)
    return ["--ray=local" if word == "--ray" and after.startswith("-") else word for word, after in pairs]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack an answer's letters
    try:
        app(_with_ray_address(sys.argv[1:] if arguments is None else arguments), print_error=False, exit_on_error=False)
    except BrokenPipeError:  # the reader, such as `head`, has all it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (RivalryError, CycloptsError, OSError) as error:
        cause = error.__cause__
        message = explain(cause) if isinstance(cause, ValidationError) else str(error)
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            message = f"The disk is full ({error}). Make room, and the same command resumes the finished work."
        _print("error:", " ".join(message.split()), file=sys.stderr)
        return 1 if isinstance(error, OSError) else 2
    except MemoryError as error:
        _print(f"error: Memory ran out ({first_line(error)}). Finished work is kept.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        _print("Stopped. Finished work is kept, and the same command resumes it.", file=sys.stderr)
        return 130
    return 0
