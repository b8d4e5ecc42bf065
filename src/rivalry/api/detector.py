"""Fit a detector, save it, then write its page."""

from contextlib import closing
from typing import Any, Unpack

from rivalry.api.options import DetectorFitOptions
from rivalry.api.signatures import shows_options
from rivalry.detector.detector import Detector
from rivalry.detector.short.fitting import Fitting
from rivalry.inputs.objects import split_objects
from rivalry.questions.grading import Grader
from rivalry.report.detector_page import write_detector_report
from rivalry.results.detector import claimed, read_card, save_detector
from rivalry.settings.fit import FitOptions


@shows_options(FitOptions)
def fit_detector(
    *, tokenizer: Any = None, grader: Grader | None = None, **options: Unpack[DetectorFitOptions]
) -> Detector:
    """Fit and store a detector. The options are those of `rivalry fit`, with underscores.

    `model`, `tokenizer`, `sae`, `questions` and `grader` may be Python objects, as in `run_study`.
    """
    settings, objects = split_objects(dict(options), tokenizer)
    fitting = Fitting(FitOptions.checked(settings), objects, grader)
    out = fitting.options.out
    with closing(fitting.inputs), claimed(out):
        if not fitting.is_stored():
            save_detector(fitting.fit(), out)
        write_detector_report(out)
    return Detector(out, read_card(out), fitting.inputs.checkpoint)
