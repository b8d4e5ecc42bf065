"""The user's own two conditions, from a column of the question file."""

import math
from collections.abc import Sequence

from rivalry.errors import RivalryError
from rivalry.questions.table import Question

_MARKS_UNCERTAIN = {"true", "yes", "1", "uncertain", "ambiguous"}


class Contrast:
    """COLUMN=VALUE. The value may be left out where the column has two, and one is plainly the uncertain one."""

    def __init__(self, text: str) -> None:
        self.column, _, self.value = (part.strip() for part in text.partition("="))

    def settle(self, questions: Sequence[Question]) -> None:
        """Find the value where it was left out, and refuse a column that can't split the questions."""
        values = {question.columns[self.column].casefold() for question in questions} - {""}
        if not self.value and len(values) == 2 and len(marked := values & _MARKS_UNCERTAIN) == 1:
            self.value = marked.pop()
        if len(values) < 2 or self.value.casefold() not in values:
            shown = ", ".join(map(repr, sorted(values)[:6])) or "none"
            raise RivalryError(
                f"The values of the column {self.column} are {shown}. A contrast needs two or more, "
                f"and --contrast {self.column}=VALUE names the one that takes the uncertain side."
            )

    def side(self, question: Question) -> float:
        """1 on the uncertain side, 0 on the other, and NaN where the cell is blank."""
        value = question.columns[self.column].casefold()
        return float(value == self.value.casefold()) if value else math.nan

    def __str__(self) -> str:
        return f"{self.column} = {self.value}"
