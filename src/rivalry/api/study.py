"""Running a study: the experiments, then their folder, then the report."""

from contextlib import closing
from typing import Any

from rivalry.api.stored_study import Study, load_study
from rivalry.inputs.inputs import take_questions
from rivalry.questions.grading import Grader
from rivalry.report.page import write_report
from rivalry.results.run import save_run
from rivalry.settings.study import resolve
from rivalry.study.folder import claim_folder
from rivalry.study.run import run_experiments
from rivalry.study.setup import Setup


def run_study(*, grader: Grader | None = None, **options: Any) -> Study:
    """Run or resume a study. The options are those of `rivalry study`, with underscores.

    `questions` may also be a DataFrame, or a list of strings or dictionaries.
    `grader(question, answer, gold_answers)` replaces `rivalry.grade`, and returns True, False or None.
    """
    in_memory = take_questions(options)
    setup = Setup(resolve(options), in_memory, grader)
    with closing(setup.inputs), claim_folder(setup) as folder:
        save_run(folder.path, run_experiments(setup, folder))
        study = load_study(folder.path)
        write_report(study)
    return study
