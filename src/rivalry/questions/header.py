"""A file's columns, and the fields that are nested in them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rivalry.errors import RivalryError
from rivalry.questions.cells import structured
from rivalry.questions.chats import CHAT_PARTS, chat_part, is_chat
from rivalry.questions.names import plain
from rivalry.questions.rows import Row

NONE = "none"
"""An option's value for "no column plays this role"."""
_SAMPLE = 100


def cell_at(row: Row, column: str) -> Any:
    """A column's cell or a nested field, such as `annotations.answer`. None where the row lacks it."""
    if column in row.cells or ("." not in column and "[" not in column):
        return row.cells.get(column)
    return _nested(row.cells, _steps(column))


def root(column: str) -> str:
    """`annotations` for `annotations.answer`."""
    return next(iter(_steps(column)), column)


def leaf(column: str) -> str:
    """`answer` for `annotations.answer`."""
    return column.rpartition(".")[2] or column


def _steps(column: str) -> list[str]:
    return re.findall(r"[^.\[\]*]+", column)


def _nested(value: Any, steps: list[str]) -> Any:
    if not steps:
        return value
    step, value = steps[0], structured(value)
    if isinstance(value, dict):
        name = step if step in value else next((name for name in value if plain(str(name)) == plain(step)), step)
        return _nested(value.get(name), steps[1:])
    if not isinstance(value, list):
        return None
    if step in CHAT_PARTS and is_chat(value):
        return chat_part(value, step) or None
    if re.fullmatch(r"-?\d{1,9}", step):
        return _nested(value[int(step)], steps[1:]) if -len(value) <= int(step) < len(value) else None
    found = [field for item in value if (field := _nested(item, steps)) is not None]
    return found[0] if len(found) == 1 and isinstance(found[0], list) else found or None


class Header:
    """The columns of some rows. Objects may differ in their fields, so every row has a say.

    What a column means is often decided from all its cells, so `rows` must allow several passes.
    """

    def __init__(self, source: str, rows: Iterable[Row]) -> None:
        self.source, self.rows = source, rows
        self.sample: list[Row] = []
        names: dict[str, Any] = {}
        for row in rows:
            if len(self.sample) < _SAMPLE or not row.cells.keys() <= names.keys():
                self.sample += [row] * (len(self.sample) < 10 * _SAMPLE)
                names.update(dict.fromkeys(row.cells))
        if not self.sample:
            raise RivalryError(f"{source} has no questions.")
        self.names = list(names)

    def __str__(self) -> str:
        return ", ".join(repr(name[:40]) for name in self.names[:20])

    def find(self, wanted: str) -> str:
        """The column or nested field that the user means."""
        for name in [wanted] if wanted in self.names else self.names:
            if plain(name) == plain(wanted):
                return name
        if self.named([plain(root(wanted))]) and any(cell is not None for _, cell in self.cells(wanted)):
            return wanted
        raise RivalryError(f"{self.source} has no column {wanted!r}. Its columns are {self}.")

    def named(self, usual: Sequence[str], without: Sequence[str] = ()) -> list[str]:
        """The columns that have one of the usual names, in the order of those."""
        return [name for word in usual for name in self.names if plain(name) == word and name not in without]

    def choose(self, tiers: Sequence[Sequence[str]], option: str, without: Sequence[str] = ()) -> list[str]:
        """The one column for a role, or none."""
        for tier in tiers:
            found = sorted(self.named(tier, without), key=self.names.index)
            if len(found) > 1:
                raise RivalryError(
                    f"{self.source} has the columns {' and '.join(map(repr, found))}. Choose one with {option}."
                )
            if found:
                return found
        return []

    def present(self, fields: Iterable[str]) -> list[str]:
        """The first of these nested fields that the opening rows have, or none."""
        return next(([field] for field in fields if self.examples(field)), [])

    def fields(self, column: str, rows: Iterable[Row] | None = None) -> list[str]:
        """The paths to the fields of a column of objects, such as `metadata.year`."""
        objects = (cell for _, raw in self.cells(column, rows) if isinstance(cell := structured(raw), dict))
        return [f"{column}.{field}" for field in dict.fromkeys(field for cell in objects for field in cell)]

    def examples(self, column: str) -> list[Any]:
        """The filled cells of the opening rows."""
        return [cell for _, cell in self.cells(column, self.sample) if cell is not None and str(cell).strip()]

    def cells(self, column: str, rows: Iterable[Row] | None = None) -> Iterator[tuple[Row, Any]]:
        """A pass over one column."""
        for row in self.rows if rows is None else rows:
            try:
                cell = cell_at(row, column)
            except (ValueError, RecursionError) as error:
                raise self.fault(row, error) from error
            yield row, cell

    def fault(self, row: Row, cause: object) -> RivalryError:
        """An error that says where the row is."""
        cause = "a cell is nested too deeply" if isinstance(cause, RecursionError) else cause
        return RivalryError(f"{self.source}, {row.place}: {cause}.")

    @contextmanager
    def blaming(self, row: Row) -> Iterator[None]:
        """Turn what is wrong with a cell into an error that says where it is."""
        try:
            yield
        except (ValueError, RecursionError) as error:
            raise self.fault(row, error) from error
