"""How a question file is read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BeforeValidator

from rivalry.settings.base import Name, Options, split_commas

if TYPE_CHECKING:
    from rivalry.questions.table import Columns


class ColumnOptions(Options):
    """What each column of a question file holds. Any of them may be a nested field, such as annotations.answer."""

    question_column: str | None = None
    """The column of questions. By default it is found by its name."""
    answer_column: str | None = None
    """The column of gold answers. A dot names a nested field, as in annotations.answer."""
    group_column: str | None = None
    """The column of relations or topics. With none, a question's first two words or its template serve."""
    choice_columns: Annotated[tuple[str, ...] | None, BeforeValidator(lambda value: value and split_commas(value))] = (
        None
    )
    """The column that lists a question's choices, or a column for each, such as x,y. none asks without them."""
    answer_form: Literal["label", "text", "from-0", "from-1"] | None = None
    """How the answer names the right choice. By default the whole file decides."""
    answer_separator: Name | None = None
    """What parts several gold answers in one cell, or none. By default the whole file decides."""
    context_column: str | None = None
    """A story or passage that the model sees before the question. none shows none, and merges all repeats."""
    rating_column: str | None = None
    """The column that says whether a row's answer is right, as COLUMN or COLUMN=VALUE,VALUE. none takes all as gold."""

    def columns(self, others: Sequence[str] = (), given: str | None = None) -> "Columns":
        """These options for the reader, with the `others` that a prompt or a contrast needs."""
        from rivalry.questions.table import Columns  # too slow for --help

        return Columns(
            self.question_column,
            self.answer_column,
            self.group_column,
            others,
            given,
            choices=self.choice_columns,
            answer_form=self.answer_form,
            answer_separator=self.answer_separator,
            context=self.context_column,
            rating=self.rating_column,
        )


class LogColumnOptions(ColumnOptions):
    """The same for a file that may be a log."""

    response_column: str | None = None
    """A log's column of responses. By default it is found by its name."""
    spans_column: str | None = None
    """A log's column of bad spans, or none to use its labels alone."""

    def columns(self, others: Sequence[str] = (), given: str | None = None) -> "Columns":
        return replace(super().columns(others, given), response=self.response_column, spans=self.spans_column)
