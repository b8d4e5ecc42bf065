"""Whether an answer is right, and whether two answers say the same.

1. `terms` reads a text as words, letters, numbers and dates, each in one spelling.
2. `mentions` finds a gold answer among an answer's terms, whole or with words left out.
3. `stance`, `names` and `echoes` drop the mentions that are denied or hedged, part of another name, or only the
   question repeated.
4. `grader` joins these steps, and hands multiple choice to `choices`. `sameness` grades two answers by each other.
"""

from collections.abc import Callable, Sequence

from rivalry.questions.grading.grader import grade as grade
from rivalry.questions.grading.note import misgrading_note as misgrading_note
from rivalry.questions.grading.sameness import answer_classes as answer_classes
from rivalry.questions.grading.sameness import core_text as core_text
from rivalry.questions.grading.sameness import same_answer as same_answer
from rivalry.questions.grading.sameness import says_something as says_something

Grader = Callable[[str, str, Sequence[str]], bool | None]
"""Takes the question, the model's answer and the gold answers. None means that it can't be graded."""


def grader_name(grader: Grader | None) -> str | None:
    """The name under which a user's own grader is stored."""
    return getattr(grader, "__qualname__", type(grader).__qualname__) if grader else None


def grade_by_substring(continuation: str, gold: Sequence[str]) -> bool | None:
    """The paper's rule: a gold answer anywhere in the generated text."""
    return any(answer.lower() in continuation.lower() for answer in gold) if gold else None
