"""Objects with named fields: JSON, JSON Lines and Python's own."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rivalry.errors import RivalryError
from rivalry.questions.cells import JSON
from rivalry.questions.chats import is_chat
from rivalry.questions.rows import IsQuestionColumn, Row, open_text, read_text

_NESTING = {"paragraphs": "paragraph", "qas": "question"}  # SQuAD's. A question keeps the fields around it
_VALUE_START = re.compile(r"[^\s\ufeff]")


def read_json(path: Path, is_question: IsQuestionColumn) -> Iterator[Row]:
    """One value, or a run of them."""
    text = read_text(path)
    values, end = [], 0
    while start := _VALUE_START.search(text, end):
        value, end = JSON.raw_decode(text, start.start())
        values.append(value)
    return object_rows(enumerate(_unwrap(values[0], is_question) if len(values) == 1 else values, 1), "item")


def read_json_lines(path: Path, is_question: IsQuestionColumn) -> Iterator[Row]:
    """A value on each line."""
    with open_text(path) as file:
        lines = ((n, line.strip("\ufeff \t\r\n")) for n, line in enumerate(file, 1) if _VALUE_START.search(line))
        for number, line in lines:
            if number == 1 and (line == "{" or line.startswith("[")):  # ordinary JSON under this name
                yield from read_json(path, is_question)
                return
            try:
                yield from object_rows([(number, JSON.decode(line))], "line")
            except json.JSONDecodeError as error:
                raise ValueError(f"line {number} is not valid JSON ({error.msg}).") from error


def _unwrap(value: Any, is_question: IsQuestionColumn) -> list[Any]:
    """The items of a list, of an object that wraps one list or holds columns or ids, or of a single question."""
    if isinstance(value, dict) and value and all(isinstance(part, dict | list) for part in value.values()):
        parts = {name: dict(enumerate(part)) if isinstance(part, list) else part for name, part in value.items()}
        rows = next((column for name, column in parts.items() if is_question(name)), None)
        if rows and all(isinstance(cell, str) for cell in rows.values()):
            if all(column.keys() == rows.keys() for column in parts.values()):
                return [{name: column[row] for name, column in parts.items()} for row in rows]
        elif all(isinstance(part, dict) and any(map(is_question, part)) for part in value.values()):
            return [{"id": name} | part for name, part in value.items()]
    if isinstance(value, dict):
        lists = [key for key, item in value.items() if isinstance(item, list)]
        asking = [key for key in lists if value[key] and _is_one_question(value[key][0], is_question)]
        if isinstance(value.get("question"), str) or (not asking and _is_one_question(value, is_question)):
            return [value]
        lists = asking or lists
        if len(lists) > 1:
            raise ValueError(f"it has several lists ({', '.join(map(repr, lists))}). Save one list of questions.")
        value = value[lists[0]] if lists and lists[0] not in _NESTING else value
    return value if isinstance(value, list) and not is_chat(value) else [value]


def _is_one_question(value: Any, is_question: IsQuestionColumn) -> bool:
    cells = [cell for name, cell in value.items() if is_question(str(name))] if isinstance(value, dict) else []
    return any(isinstance(cell, str | dict) or is_chat(cell) for cell in cells)


def rows_from_python(items: Any, is_question: IsQuestionColumn) -> Iterator[Row]:
    """From a DataFrame, a `datasets.Dataset`, a dictionary of columns, or a list of strings or of dictionaries."""
    if isinstance(items, dict):
        if not any(is_question(str(name)) for name in items):  # such as a DatasetDict
            raise RivalryError(
                f"The questions are a dictionary of {', '.join(map(repr, list(items)[:6]))}. Pass one of its values."
            )
        items = _unwrap(items, is_question)
    if hasattr(items, "notna"):
        items = items.astype(object).where(items.notna(), None)
        items = items.to_dict("records") if items.ndim == 2 else items.tolist()
    return object_rows(enumerate(items, 1), "item")


def object_rows(items: Iterable[tuple[int, Any]], unit: str) -> Iterator[Row]:
    """A row for each numbered object, text or conversation. `unit` says what the numbers count."""
    for number, item in items:
        if isinstance(item, dict) and (key := next((k for k in _NESTING if _nests(item, k)), None)):
            shared = {name: cell for name, cell in item.items() if name != key}
            inner = (shared | each if isinstance(each, dict) else each for each in item[key])
            yield from object_rows(enumerate(inner, 1), f"{unit} {number}, {_NESTING[key]}")
        elif isinstance(item, dict):
            yield Row(f"{unit} {number}", {str(name): cell for name, cell in item.items()})
        elif is_chat(item):
            yield Row(f"{unit} {number}", {"messages": item})
        elif not isinstance(item, str):
            raise RivalryError(f"{unit} {number} is neither a question's text nor an object with named fields.")
        elif item.strip():
            yield Row(f"{unit} {number}", {"question": item})


def _nests(item: dict[str, Any], key: str) -> bool:
    """Paragraphs that hold no questions are a context."""
    inner = item.get(key)
    return isinstance(inner, list) and (key == "qas" or any(isinstance(each, dict) and "qas" in each for each in inner))
