"""The commands that fit and use a detector."""

import json
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from rivalry.cli.common import FLAT, given, load_detector, show
from rivalry.errors import RivalryError
from rivalry.settings.detector import AskOptions, ScoreOptions, ThresholdOptions
from rivalry.settings.fit import FitOptions


def fit(*, options: Annotated[FitOptions, FLAT]) -> None:
    """Fit a detector: on a log of labelled responses, or on questions that the model answers."""
    from rivalry.api.detector import fit_detector
    from rivalry.report.detector_wording import detector_results

    detector = fit_detector(**given(options))
    show("", *detector_results(detector.card).values(), f"\nDetector: {detector.folder}", sep="\n")


def ask(
    detector: Path,
    question: str = "",
    /,
    *,
    answer: Annotated[str | None, Parameter(name=("--answer", "--response"), allow_leading_hyphen=True)] = None,
    context: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None,
    column: dict[str, str] | None = None,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    options: Annotated[AskOptions | None, FLAT] = None,
) -> None:
    """Say whether to trust one answer, where it goes wrong, and what competed with it.

    Args:
        detector: grounding, or a folder made by `rivalry fit`.
        question: The question.
        answer: The response to judge. Without one, a short-answer detector judges its model's own.
        context: A passage that the response should rest on. It may be given several times.
        column: Another column of the fitted prompt, as in --column.passage "text".
        as_json: Print one line of JSON.
    """
    from rich.console import Console

    from rivalry.report.detector_wording import describe_judgement
    from rivalry.report.judgement_view import describe_reading

    if not (question.strip() or context):
        raise RivalryError("Give a detector folder and a question. `rivalry fit --out FOLDER` makes the folder.")
    loaded = load_detector(detector, options)
    quote = bool(options and options.quote_questions)
    fields = ({"context": "\n\n".join(context)} if context else {}) | (column or {}) | {"question": question}
    if context and loaded.card.kind != "reading" and "{context}" not in loaded.card.prompt:
        raise RivalryError(f"{detector} was fitted with no context. `rivalry ask grounding` takes one.")
    judgement = loaded.ask([fields], [answer], quote_questions=quote)[0].as_dict()
    if as_json:
        show(json.dumps(judgement))
    elif loaded.card.kind == "reading":
        console = Console(highlight=False, soft_wrap=True)
        console.print(describe_reading(judgement, console))
    else:
        show(describe_judgement(judgement, loaded.card))


def score(detector: Path, file: Path, /, *, out: Path, options: Annotated[ScoreOptions | None, FLAT] = None) -> None:
    """Judge each row of a file. The same command resumes an unfinished run.

    Args:
        detector: grounding, or a folder made by `rivalry fit`.
        file: A log or a question file, of any length.
        out: The JSON Lines file to write.
    """
    options = options or ScoreOptions()
    loaded = load_detector(detector, options)
    from rivalry.detector.scoring import score_file

    counts = score_file(loaded, file, out, options.columns(given=options.given_column), options)
    show(f"{counts['scored']:,} scored, {counts['answered'] / counts['scored']:.1%} of them answered: {out}")


def evaluate(
    detector: Path,
    file: str,
    /,
    *,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    options: Annotated[ScoreOptions | None, FLAT] = None,
) -> None:
    """Measure a detector on a labelled file: ranking, calibration, and the error at each threshold.

    Args:
        detector: grounding, or a folder made by `rivalry fit`.
        file: A log of labelled responses, or questions with gold answers.
        as_json: Print one line of JSON.
    """
    loaded = load_detector(detector, options)
    from rivalry.detector.evaluating import evaluate_file
    from rivalry.report.judgement_view import describe_evaluation

    found = evaluate_file(loaded, file, options or ScoreOptions())
    show(found.model_dump_json() if as_json else describe_evaluation(found))


def threshold(
    detector: Path, /, *, out: Path | None = None, options: Annotated[ThresholdOptions | None, FLAT] = None
) -> None:
    """Store another threshold or error budget in a detector, with no refit.

    Args:
        detector: grounding, or a folder made by `rivalry fit`.
        out: A folder for a copy, which leaves the detector as it is.
    """
    from rivalry.api.threshold import set_threshold
    from rivalry.report.detector_wording import detector_results

    show(detector_results(set_threshold(detector, out=out, **given(options)))["abstaining"])


COMMANDS = (fit, ask, score, evaluate, threshold)
