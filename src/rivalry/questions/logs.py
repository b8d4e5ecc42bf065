"""A log: conversations, the responses that a model wrote to them, and perhaps what people thought of those."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

from rivalry.errors import RivalryError
from rivalry.questions import names
from rivalry.questions.cells import cell_text, json_value, one_line, structured
from rivalry.questions.chats import is_chat
from rivalry.questions.conversations import Messages, last_reply, question_of, reply_text, source_text, turns_of
from rivalry.questions.files import FileRows
from rivalry.questions.header import NONE, Header, cell_at, root
from rivalry.questions.marks import Marks, marked_spans, spans_column
from rivalry.questions.names import plain
from rivalry.questions.ratings import Rating, find_label, is_feedback
from rivalry.questions.records import rows_from_python
from rivalry.questions.rows import Row
from rivalry.questions.sources import BUILT_IN
from rivalry.questions.table import Columns

_LONGEST_GOLD_WORDS = 8
_OR_QUESTIONS = "To fit on its questions alone, give --kind short-answers."


@dataclass(frozen=True)
class Logged:
    """A row of a log."""

    messages: Messages
    response: str
    """Exactly as the file has it, since spans count its characters."""
    group: str
    extra: dict[str, Any]
    """The row's other columns, as JSON holds them."""
    good: bool | None = None
    marks: Marks | None = None
    """The bad characters. None where nobody said which they are."""

    @property
    def is_synthetic(self) -> bool:
        """Whether its column `synthetic` says that it was made up. Such a row trains a detector, and measures nothing."""
        return cell_text(self.extra.get("synthetic")).lower() in ("true", "1", "yes")


class Log:
    """Which column of a log plays which role. `source` is a path, or rows in Python."""

    def __init__(self, source: Any, columns: Columns) -> None:
        def heads_a_log(name: str) -> bool:
            usual = (
                "request",
                *names.HISTORY,
                *names.SOURCES,
                *(word for tier in names.LOGGED_QUESTION for word in tier),
            )
            return columns.is_question(name) or plain(name) in usual

        rows: Iterable[Row]
        if isinstance(source, str | Path):
            self.name, rows = Path(source).name, FileRows(Path(source).expanduser(), heads_a_log)
        else:
            self.name, rows = "the table", list(rows_from_python(source, heads_a_log))
        self.header = header = Header(self.name, rows)
        self._columns = columns
        asked = self._choose(columns.question, names.LOGGED_QUESTION, "--question-column")
        chats = [*asked, *header.named(names.HISTORY), *header.present(names.NESTED_QUESTION)]
        self._chat = [name for name in chats if any(is_chat(structured(c)) for c in header.examples(name))][:1]
        self._question = [name for name in asked if name not in self._chat]
        self._system = header.named(names.SYSTEM)[:1] or header.present(names.NESTED_SYSTEM)
        self._response = self._choose(columns.response or columns.given, names.RESPONSE, "--response-column")
        self._sure_response = bool(self._response)
        self._response = self._response or header.choose(names.RESPONSE_OR_GOLD, "--response-column")
        self._sources = [] if columns.context == NONE else self._find_sources()
        self._group = self._choose(columns.group, names.GROUP, "--group-column") or header.named(names.WRITER)[:1]
        self._spans = spans_column(header, columns.spans)
        self._spent = {*self._chat, *self._question, *self._system, *self._response, *self._sources}

    @classmethod
    def if_it_is_one(cls, source: Any, columns: Columns) -> "Log | None":
        """None for questions with gold answers or with none. A log that lacks a column is still a log."""
        if columns.answer or (isinstance(source, str) and source in BUILT_IN):
            return None
        try:
            log = cls(source, columns)
            return log if log._is_one() else None
        except RivalryError:
            if columns.response or columns.spans:
                raise
            return None  # reading it as questions names the fault

    def _is_one(self) -> bool:
        header, columns = self.header, self._columns
        gold = header.named([*names.ALIASES, *(word for tier in names.ANSWER for word in tier)])
        if columns.response or columns.spans or (self._spans and (self._response or not gold)):
            return True
        try:
            label = self._label
        except RivalryError:  # a scale, whose good values the user has yet to name
            return self._sure_response and not gold
        if self._sure_response:
            is_training_file = any(plain(self._response[0]) in names.REPLY.get(plain(q), ()) for q in self._question)
            is_graded_run = gold and not self._sources and plain(self._response[0]) not in names.RESPONSE[0]
            return not is_graded_run if label else not (gold or is_training_file)
        if not label or header.named(names.CHOICES):
            return False
        lengths = [len(self._exchange(row)[1].split()) for row in header.sample]
        if self._sources and (is_feedback(label.column) or not (gold or any(lengths))):
            return True
        return median(lengths) > (_LONGEST_GOLD_WORDS // 2 if self._sources or self._chat else _LONGEST_GOLD_WORDS)

    def describe(self, labelled: bool = False) -> str:
        """Which columns are read as what."""
        labels = [self._label.column, *self._thumbs_down] if labelled and self._label else []
        roles = {
            "the conversation": [*self._system, *self._sources, *self._chat, *self._question],
            "the response": self._response or self._chat,
            "the labels": [*labels, self._spans] if labelled and self._spans else labels,
        }
        listed = (f"{role} in {', '.join(map(repr, found))}" for role, found in roles.items() if found)
        return f"{self.name} is read as a log, with {'; '.join(listed)}."

    def rows(self, labelled: bool = False) -> Iterator[Logged]:
        """One pass over the file. With `labelled`, the labels are read too, and the file must have some."""
        header = self.header
        self.check()
        if labelled and not self._label and not self._spans:
            raise self._lacks("`label` or `spans`", f"Name it with --rating-column. {_OR_QUESTIONS}")
        for row in header.rows:
            messages, response = self._exchange(row)
            with header.blaming(row):
                good, marks = self._labels_of(row, response) if labelled else (None, None)
                group = one_line(cell_at(row, self._group[0])) if self._group else ""
                extra = {name: json_value(cell) for name, cell in row.cells.items() if name not in self._spent}
            yield Logged(messages, response, group, extra, good, marks)

    def check(self) -> None:
        """Refuse a file that lacks the conversation or the response."""
        if not (self._chat or self._question or self._sources):
            raise self._lacks("`messages`, `question` or `context`", "Name it with --question-column.")
        if not self._response and not any(self._exchange(row)[1] for row in self.header.sample):
            raise self._lacks("`response`", "Name it with --response-column.")

    def _lacks(self, column: str, advice: str) -> RivalryError:
        return RivalryError(f"{self.name} has no column {column}. Its columns are {self.header}. {advice}")

    @cached_property
    def _label(self) -> Rating | None:
        taken = [*self._spent, *self._thumbs_down, *filter(None, [self._spans])]
        try:
            return find_label(self.header, self._columns.rating, taken)
        except RivalryError:
            if self._columns.rating or not self._spans:
                raise
            return None

    @cached_property
    def _thumbs_down(self) -> list[str]:
        """Beside a column of thumbs up, a row with neither has no vote."""
        both = self.header.named(["thumbsup", "thumbsdown"])
        return both[1:] if not self._columns.rating else []

    def _labels_of(self, row: Row, response: str) -> tuple[bool | None, Marks | None]:
        good = self._label.of(row) if self._label else None
        if self._thumbs_down and self._label and plain(self._label.column) == "thumbsup":
            down = Rating(self._thumbs_down[0], self._label.right).of(row)
            good = None if bool(good) == bool(down) else bool(good)
        marks = marked_spans(cell_at(row, self._spans), response) if self._spans else None
        if good and marks:
            raise ValueError("the response is labelled good, and has bad spans")
        if good is None and self._spans and (marks is not None or not self._label):
            good = not marks
        return good, () if good else marks or None

    def _choose(self, wanted: str | None, tiers: Any, option: str) -> list[str]:
        return [self.header.find(wanted)] if wanted else self.header.choose(tiers, option)

    def _find_sources(self) -> list[str]:
        header, taken = self.header, [*map(root, self._chat), *self._question, *self._response]
        if self._columns.context:
            return [header.find(self._columns.context)]
        if found := [name for name in header.names if names.holds_sources(name) and name not in taken]:
            return found
        if self._question and plain(self._question[0]) != "input" and header.named(["input"]):  # Alpaca's form
            return header.named(["input"])
        # These may hold a data set's name or a gold answer as well as a passage.
        sizes = {
            n: [len(str(c).split()) for c in header.examples(n)] for n in header.named(names.SOURCES_IF_LONG, taken)
        }
        return [name for name, words in sizes.items() if words and median(words) > 3 * _LONGEST_GOLD_WORDS][:1]

    def _exchange(self, row: Row) -> tuple[Messages, str]:
        """The conversation, and the response to it."""
        with self.header.blaming(row):
            chat = structured(cell_at(row, self._chat[0])) if self._chat else None
            messages = chat if isinstance(chat, list) else [{"role": "user", "content": chat}]
            written = reply_text(cell_at(row, self._response[0])) if self._response else ""
            # The conversation may hold the question, and end with the response, though those have columns too.
            asked = cell_text(cell_at(row, self._question[0])) if self._question else ""
            if self._chat and asked and asked == _last_question(messages):
                asked = ""
            if (reply := last_reply(messages)) is not None and (not asked or cell_text(reply) == cell_text(written)):
                messages, written = messages[:-1], written if self._response else reply
            said = [("system", self._system), ("tool", self._sources), ("user", self._question if asked else [])]
            system, sources, question = (
                [{"role": role, "content": source_text(cell_at(row, column))} for column in columns]
                for role, columns in said
            )
            return [*system, *sources, *messages, *question], written


def _last_question(messages: Messages) -> str | None:
    with suppress(RivalryError):  # judging names the fault
        return question_of(turns_of(messages))
    return None
