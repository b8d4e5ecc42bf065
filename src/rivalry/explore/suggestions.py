"""Prompts to start from: a study's questions, closest contests first, or a few of ours."""

from dataclasses import dataclass

from rivalry.explore.requests import Typed
from rivalry.explore.subject import Subject
from rivalry.questions.prompts import Prompt
from rivalry.results.run import Run

_EXAMPLES = [
    "In which country is the city of Odesa?",
    "What is the capital of Australia?",
    "Who directed the film Jaws?",
]


@dataclass(frozen=True)
class Suggestion:
    question: str
    typed: Typed
    """With the answers of the study's contest, where it found one."""


def suggestions(subject: Subject) -> list[Suggestion]:
    if (study := subject.study) is None:
        return [Suggestion(text, Typed(text=text, form="question")) for text in _EXAMPLES]
    rivals = {}
    if (contests := study.tables.get("contests")) is not None and len(contests):
        closeness = contests[["winner_samples", "loser_samples"]].min(axis=1)
        closest = contests.loc[closeness.sort_values(ascending=False, kind="stable").index]
        rivals = {row.row: (row.winner, row.loser) for row in closest.itertuples()}
    order = {row: place for place, row in enumerate(rivals)}
    asked, found = study_questions(study, subject.model.prompt), []
    for row in sorted(range(len(asked)), key=lambda row: order.get(row, len(order))):
        question, (first, second) = asked[row]["question"], rivals.get(row, ("", ""))
        if len(asked[row]) == 1:
            typed = Typed(text=question, form="question", first=first, second=second)
        else:  # only the whole prompt can hold the other columns
            typed = Typed(text=subject.model.render(asked[row]), first=first, second=second)
        found.append(Suggestion(question, typed))
    return found


def study_questions(study: Run, prompt: Prompt) -> list[dict[str, str]]:
    """Each with the other columns that the prompt names. Empty where the run lacks one, as format 1 does."""
    table = study.questions
    # A column of the user's whose name is also one of ours is stored with `input_` before it.
    stored = {f"input_{name}" if f"input_{name}" in table else name: name for name in prompt.other_columns}
    if not all(column in table for column in stored):
        return []
    return table[["question", *stored]].astype(object).fillna("").rename(columns=stored).to_dict("records")
