"""Running a study: the experiments, then their folder, then the report."""

from contextlib import closing
from typing import Any, Unpack

from rivalry.api.options import StudyOptions
from rivalry.api.signatures import shows_options
from rivalry.api.stored_study import Study, load_study
from rivalry.inputs.objects import split_objects
from rivalry.questions.grading import Grader
from rivalry.report.page import write_report
from rivalry.results.run import save_run
from rivalry.settings.study import Settings, resolve
from rivalry.study.folder import claim_folder
from rivalry.study.run import run_experiments
from rivalry.study.setup import Setup


@shows_options(Settings)
def run_study(*, tokenizer: Any = None, grader: Grader | None = None, **options: Unpack[StudyOptions]) -> Study:
    """Run or resume a study. The options are those of `rivalry study`, with underscores.

    `model` may also be a `rivalry.Model`, or a loaded transformers model with its `tokenizer`.
    `sae` may also be a loaded SAE, ours or SAELens's, a list of them, or a dictionary of them by layer.
    `questions` may also be a DataFrame, or a list of strings or dictionaries.
    `grader(question, answer, gold_answers)` replaces `rivalry.grade`, and returns True, False or None.
    """
    settings, objects = split_objects(dict(options), tokenizer)
    setup = Setup(resolve(settings), objects, grader)
    with closing(setup.inputs), claim_folder(setup) as folder:
        save_run(folder.path, run_experiments(setup, folder))
        study = load_study(folder.path)
        write_report(study)
    return study
