"""Each question's whole answers, from its samples."""

import numpy as np

from rivalry.store.stages import Stage
from rivalry.study.named.tally import rivals_of, tally
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey


def count_answers(setup: Setup, survey: Survey) -> Stage:
    """The `tally` of the survey's questions, and whether each answer is `right`."""
    questions = survey.questions
    rivals = [rivals_of(each, setup.settings.rivals) for each in questions]
    texts, greedy = [each.text for each in questions], survey.table["answer"].tolist()
    table = tally(texts, greedy, survey.samples, rivals, survey.choosing)
    right = [setup.grade(questions[row], text) for row, text in zip(table["row"], table["text"], strict=True)]
    return Stage(tables={"answer_counts": table.assign(right=np.array(right, bool))})
