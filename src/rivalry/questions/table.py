"""A question, and the user's say on how a file's columns become one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rivalry.questions.header import root
from rivalry.questions.keys import normalise
from rivalry.questions.names import is_usual_question, plain
from rivalry.store.digests import digest


@dataclass(frozen=True)
class Question:
    """What the model is asked, and what counts as right."""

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
    rejected: tuple[str, ...] = field(default=(), compare=False)
    """Answers that the file gives, but rates wrong."""
    stem: str = field(default="", compare=False, repr=False)
    """The question alone, without its story or its choices."""

    @property
    def fields(self) -> dict[str, str]:
        """What a prompt may name."""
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
    """The user's say on columns. Those left as None are found from the file. `ColumnOptions` describes each."""

    question: str | None = None
    answer: str | None = None
    group: str | None = None
    others: Sequence[str] = ()
    given: str | None = None
    """That one of `others` which holds answers to be scored."""
    choices: Sequence[str] | None = None
    answer_form: str | None = None
    answer_separator: str | None = None
    context: str | None = None
    rating: str | None = None
    response: str | None = None
    spans: str | None = None

    def is_question(self, name: str) -> bool:
        """Whether a column of this name holds the questions."""
        if self.question:
            return plain(name) in (plain(self.question), plain(root(self.question)))
        return is_usual_question(name)


def distinct(texts: Iterable[str]) -> tuple[str, ...]:
    """Each text once, in order."""
    return tuple(dict.fromkeys(texts))
