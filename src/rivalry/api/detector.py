"""Fit a detector, save it, then write its page. Measure it on a new file."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from rivalry.api.options import DetectorFitOptions
from rivalry.api.signatures import shows_options
from rivalry.detector.detector import Detector
from rivalry.detector.evaluating import evaluate_file
from rivalry.detector.reading.fitting import ReaderFitting
from rivalry.detector.short.fitting import Fitting
from rivalry.errors import RivalryError
from rivalry.inputs.objects import Objects, split_objects
from rivalry.questions.grading import Grader
from rivalry.questions.logs import Log
from rivalry.report.detector_page import write_detector_report
from rivalry.results.detector import claimed, read_card, save_detector
from rivalry.results.evaluation import Evaluation
from rivalry.settings.detector import DetectorOptions, ScoreOptions
from rivalry.settings.fit import READING_ONLY, SHORT_ANSWERS_ONLY, FitOptions


@shows_options(FitOptions)
def fit_detector(
    *, tokenizer: Any = None, grader: Grader | None = None, **options: Unpack[DetectorFitOptions]
) -> Detector:
    """Fit and store a detector. The options are those of `rivalry fit`, with underscores.

    `questions` is a log of labelled responses, or questions for the model to answer. `model`, `tokenizer`, `sae`,
    `questions` and `grader` may be Python objects, as in `run_study`.
    """
    given, objects = split_objects(dict(options), tokenizer)
    if isinstance(objects.questions, Iterator):  # it is read twice
        objects = replace(objects, questions=list(objects.questions))
    settings = FitOptions.checked(given)
    with ExitStack() as stack:
        fitting: ReaderFitting | Fitting
        if log := _log_to_fit_on(settings, objects, grader):
            fitting = ReaderFitting(settings, objects, log)
            checkpoint = fitting.checkpoint
        else:
            fitting = Fitting(settings, objects, grader)
            checkpoint = stack.enter_context(closing(fitting.inputs)).checkpoint
        stack.enter_context(claimed(settings.out))
        if not fitting.is_stored():
            save_detector(fitting.fit(), settings.out)
        write_detector_report(settings.out)
    return Detector(settings.out, read_card(settings.out), checkpoint)


def _log_to_fit_on(settings: FitOptions, objects: Objects, grader: Grader | None) -> Log | None:
    """An option that only one kind of detector takes decides the kind. Otherwise the file does."""
    source = settings.questions if objects.questions is None else objects.questions
    short = [f"--{name}" for name in SHORT_ANSWERS_ONLY if name in settings.model_fields_set] + ["a grader"] * bool(
        grader
    )
    reading = [f"--{name}" for name in READING_ONLY if name in settings.model_fields_set]
    if settings.kind:
        (reading if settings.kind == "reading" else short).append(f"--kind {settings.kind}")
    if short and reading:
        raise RivalryError(
            f"{short[0]} is for a short-answer detector, and {reading[0]} for one that reads.".replace("_", "-")
        )
    if short or reading:
        return Log(source, settings.columns()) if reading else None
    return Log.if_it_is_one(source, settings.columns())


def evaluate(detector: Detector | str | Path, file: Any, *, grader: Grader | None = None, **options: Any) -> Evaluation:
    """A detector's figures on a labelled log, or on questions with gold answers: a path, or rows in Python.

    The options are those of `rivalry evaluate`, with underscores.
    """
    settings = ScoreOptions.checked(options)
    if not isinstance(detector, Detector):
        detector = Detector.load(detector, **settings.model_dump(include=set(DetectorOptions.model_fields)))
    elif fixed := DetectorOptions.model_fields.keys() & options.keys():
        raise RivalryError(f"The detector is loaded, so give {min(fixed)} to Detector.load.")
    return evaluate_file(detector, list(file) if isinstance(file, Iterator) else file, settings, grader)
