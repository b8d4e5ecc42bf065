"""From rows to questions: which column is which, and the merging of repeats."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

from rivalry.errors import RivalryError
from rivalry.questions.cells import cell_answers, cell_text, json_value, one_line
from rivalry.questions.keys import normalise
from rivalry.questions.rows import MAX_CELL_CHARACTERS, Row
from rivalry.store.digests import digest

# Header names by role, without case or separators. A later tier serves only where the earlier ones are absent.
_QUESTION = (("question", "questions", "questiontext"), ("query", "prompt", "input", "problem", "q"))
_ANSWER = (
    ("bestanswer",),
    ("answer", "answers", "correctanswer", "correctanswers", "gold", "goldanswer", "goldanswers", "goldenanswers")
    + ("groundtruth", "expectedanswer", "referenceanswer", "rightanswer", "trueanswer", "answerstext"),
    ("obj", "target", "reference", "expected", "solution", "a"),
)
_ALIASES = ("possibleanswers", "aliases", "answeraliases", "acceptedanswers", "correctanswers")
_SUBJECT = ("subj", "subject", "entity")
_GROUP = (("group",), ("relation", "prop"), ("topic", "category"))

_HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True)
class Question:
    text: str
    answers: tuple[str, ...] = ()
    """Every accepted answer."""
    canonical: tuple[str, ...] = ()
    """Those of the answers that the file does not list as aliases."""
    group: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    """The other columns that were asked for."""
    subject: str = ""
    """What it asks about. Questions on one subject stay on one side of a detector's split."""
    extra: dict[str, Any] = field(default_factory=dict, compare=False)
    """The row's other columns, under their own names and as JSON holds them. `with_extra` adds them to a result."""

    @property
    def fields(self) -> dict[str, str]:
        return {**self.columns, "question": self.text}

    @cached_property
    def key(self) -> str:
        """Equal for questions that differ only in case or punctuation, so they are never split apart."""
        return digest(normalise(self.text))


def with_extra(ours: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """A result's fields, and then the user's. A name of theirs that is taken gets `input_` before it."""
    merged = dict(ours)
    for name, value in extra.items():
        free = name
        while free in merged or (free != name and free in extra):
            free = f"input_{free}"
        merged[free] = value
    return merged


@dataclass(frozen=True)
class Columns:
    """The user's say on columns. Those left as None are found by name."""

    question: str | None = None
    answer: str | None = None
    group: str | None = None
    others: Sequence[str] = ()
    given: str | None = None
    """That one of `others` which holds answers to be scored."""

    def is_question(self, name: str) -> bool:
        wanted = [_plain(self.question)] if self.question else [word for tier in _QUESTION for word in tier]
        return _plain(name) in wanted


@dataclass(frozen=True)
class QuestionSet:
    name: str
    questions: list[Question]
    merged: int
    """Rows that repeated an earlier question."""
    roles: dict[str, list[str]]
    title_rows: int

    def describe(self) -> str:
        roles = "; ".join(f"{role} from {', '.join(names)}" for role, names in self.roles.items() if names)
        text = f"{self.name}: {len(self.questions):,} questions ({roles})."
        if self.title_rows:
            text += f" {self.title_rows} rows above the header were passed over."
        if self.merged:
            text += f" {self.merged:,} repeated rows were merged, and their answers united."
        if not self.roles["answers"]:
            text += " No column of gold answers was found; --answer-column names one."
        elif ungraded := sum(not question.answers for question in self.questions):
            text += f" {ungraded:,} have no gold answer."
        return text


def to_questions(name: str, rows: Sequence[Row], columns: Columns) -> QuestionSet:
    """Repeats merge, unless they differ in a column that was asked for."""
    layout = Layout(name, rows, columns)
    merged: dict[tuple[str, ...], Question] = {}
    for question in map(layout.read, rows):
        identity = tuple(question.fields.values())
        if known := merged.get(identity):
            answers, canonical = known.answers + question.answers, known.canonical + question.canonical
            question = replace(known, answers=_distinct(answers), canonical=_distinct(canonical))
        merged[identity] = question
    return QuestionSet(name, list(merged.values()), len(rows) - len(merged), layout.roles, rows[0].title_rows)


class Layout:
    """Which column of some rows plays which role."""

    def __init__(self, name: str, rows: Sequence[Row], columns: Columns) -> None:
        if not rows:
            raise RivalryError(f"{name} has no questions.")
        self._name = name
        header = _Header(name, list(dict.fromkeys(column for row in rows for column in row.cells)))
        asked = header.choose(columns.question, _QUESTION, "--question-column")
        if not asked:
            raise RivalryError(f"{name} has no question column among {header}. Name it with --question-column.")
        self._others = {wanted: header.find(wanted) for wanted in columns.others}
        # A column of the model's own answers is never the gold one, whatever its name.
        gold = replace(header, names=[n for n in header.names if n != self._others.get(columns.given or "")])
        if any(_plain(column) == "b" for column in gold.names) and not columns.answer:  # then A is one of the choices
            gold = replace(gold, names=[column for column in gold.names if _plain(column) != "a"])
        self._canonical = gold.choose(columns.answer, _ANSWER, "--answer-column")
        spare = [] if columns.answer else [column for column in gold.names if column not in self._canonical]
        self._aliases = [column for column in spare if _plain(column) in _ALIASES]
        self._subject = [column for column in header.names if _plain(column) in _SUBJECT]
        group = header.choose(columns.group, _GROUP, "--group-column")
        self.roles = {"question": asked, "answers": self._canonical + self._aliases, "group": group}
        self._spent = {*asked, *self.roles["answers"], *(name for name in group if name == "group")}

    def read(self, row: Row) -> Question:
        used = (row.cells.get(column) for column in chain(*self.roles.values(), self._others.values()))
        if any(isinstance(cell, str) and len(cell) > MAX_CELL_CHARACTERS for cell in used):
            raise RivalryError(f"{self._name}, {row.place}: a cell has over {MAX_CELL_CHARACTERS:,} characters.")
        text, group, subject = (
            one_line(row.cells.get(names[0])) if names else ""
            for names in (self.roles["question"], self.roles["group"], self._subject)
        )
        if isinstance(row.cells.get(self.roles["question"][0]), dict | list):
            raise RivalryError(f"{self._name}, {row.place}: the question is a list or an object, not text.")
        if not text:
            raise RivalryError(f"{self._name}, {row.place}: the question is empty.")
        try:
            canonical, aliases = (
                [answer for column in source for answer in cell_answers(row.cells.get(column), _is_plural(column))]
                for source in (self._canonical, self._aliases)
            )
        except (ValueError, SyntaxError, RecursionError) as error:
            raise RivalryError(f"{self._name}, {row.place}: {error}.") from error
        question = Question(
            text=text,
            answers=_distinct(canonical + aliases),
            canonical=_distinct(canonical),
            group=group or " ".join(text.lower().split()[:2]),
            columns={wanted: cell_text(row.cells.get(column)) for wanted, column in self._others.items()},
            subject=subject,
            extra={name: json_value(cell) for name, cell in row.cells.items() if name not in self._spent},
        )
        if _HALF_CHARACTER.search("".join([*question.fields.values(), *question.answers, group])):
            raise RivalryError(
                f"{self._name}, {row.place}: the text has half of a character, as from an emoji cut in two."
            )
        return question


def _is_plural(column: str) -> bool:
    return _plain(column).endswith(("answers", "aliases"))


def _distinct(answers: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(answers))


@dataclass(frozen=True)
class _Header:
    source: str
    names: list[str]

    def __str__(self) -> str:
        return ", ".join(repr(name[:40]) for name in self.names[:20])

    def find(self, wanted: str) -> str:
        for name in [wanted] if wanted in self.names else self.names:
            if _plain(name) == _plain(wanted):
                return name
        raise RivalryError(f"{self.source} has no column {wanted!r}. Its columns are {self}.")

    def choose(self, given: str | None, tiers: Sequence[Sequence[str]], option: str) -> list[str]:
        """The one column for a role, or none."""
        if given:
            return [self.find(given)]
        for tier in tiers:
            found = [name for name in self.names if _plain(name) in tier]
            if len(found) > 1:
                raise RivalryError(
                    f"{self.source} has the columns {' and '.join(map(repr, found))}. Choose one with {option}."
                )
            if found:
                return found
        return []


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
