"""Fit a detector, save it, then write its page."""

from contextlib import closing
from typing import Any

from rivalry.detector.detector import Detector
from rivalry.detector.fitting import Fitting
from rivalry.inputs.inputs import take_questions
from rivalry.questions.grading import Grader
from rivalry.report.detector_page import write_detector_report
from rivalry.results.detector import claimed, read_card, save_detector
from rivalry.settings.detector import FitOptions


def fit_detector(*, grader: Grader | None = None, **options: Any) -> Detector:
    """Fit and store a detector. The options are those of `rivalry fit`; `questions` and `grader` are as in a study."""
    in_memory = take_questions(options)
    fitting = Fitting(FitOptions.checked(options), in_memory, grader)
    out = fitting.options.out
    with closing(fitting.inputs), claimed(out):
        if not fitting.is_stored():
            save_detector(fitting.fit(), out)
        write_detector_report(out)
    return Detector.open(out, read_card(out), fitting.inputs.checkpoint)
