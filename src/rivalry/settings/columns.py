"""How a question file is read."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rivalry.settings.base import Options

if TYPE_CHECKING:
    from rivalry.questions.table import Columns


class ColumnOptions(Options):
    question_column: str | None = None
    """The column of questions. By default it is found by its name."""
    answer_column: str | None = None
    """The column of gold answers."""
    group_column: str | None = None
    """The column of relations or topics. With none, a question's first two words serve."""

    def columns(self, others: Sequence[str] = (), given: str | None = None) -> "Columns":
        from rivalry.questions.table import Columns  # too slow for --help

        return Columns(self.question_column, self.answer_column, self.group_column, others, given)
