"""The commands that fit and use a detector."""

import json
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from rivalry.cli.common import FLAT, given, load_detector, show
from rivalry.errors import RivalryError
from rivalry.settings.detector import AskOptions, ScoreOptions
from rivalry.settings.fit import FitOptions


def fit(*, options: Annotated[FitOptions, FLAT]) -> None:
    """Fit a detector: a calibrated probability that the model's answer is right."""
    from rivalry.api.detector import fit_detector
    from rivalry.report.detector_wording import detector_results

    detector = fit_detector(**given(options))
    show("", *detector_results(detector.card).values(), f"\nDetector: {detector.folder}", sep="\n")


def ask(
    detector: Path,
    question: str = "",
    /,
    *,
    answer: str | None = None,
    column: dict[str, str] | None = None,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    options: Annotated[AskOptions | None, FLAT] = None,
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
    loaded = load_detector(detector, options)
    quote = bool(options and options.quote_questions)
    judgement = loaded.ask([(column or {}) | {"question": question}], [answer], quote_questions=quote)[0].as_dict()
    show(json.dumps(judgement) if as_json else describe_judgement(judgement, loaded.card))


def score(detector: Path, file: Path, /, *, out: Path, options: Annotated[ScoreOptions | None, FLAT] = None) -> None:
    """Answer and judge each question of a file. The same command resumes an unfinished run.

    Args:
        detector: A folder made by `rivalry fit`.
        file: A question file of any length.
        out: The JSON Lines file to write.
    """
    options = options or ScoreOptions()
    loaded = load_detector(detector, options)
    from rivalry.detector.scoring import score_file

    counts = score_file(loaded, file, out, options.columns(given=options.given_column), options)
    show(f"{counts['scored']:,} scored, {counts['answered'] / counts['scored']:.1%} of them answered: {out}")
