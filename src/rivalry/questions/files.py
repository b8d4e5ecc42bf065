"""From a file to its rows. Nothing here turns text into numbers or missing values.

Tables, JSON Lines and Parquet are read as they are consumed, so they may be of any length.
"""

import csv
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import chardet
import pyarrow
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook

from rivalry.errors import RivalryError, first_line

MAX_FILE_BYTES = 500_000_000
MAX_CELL_CHARACTERS = 1_000_000
_TITLE_ROWS = 20
_SEPARATORS = "\t,;|"
_NESTING = {"paragraphs": "paragraph", "qas": "question"}  # SQuAD's. A question keeps the fields around it

_JSON = json.JSONDecoder(parse_int=str, parse_float=str)
_VALUE_START = re.compile(r"[^\s\ufeff]")

IsQuestionColumn = Callable[[str], bool]


@dataclass(frozen=True)
class Row:
    place: str
    """Where to find it, for messages."""
    cells: dict[str, Any]


def open_text(path: Path) -> TextIO:
    with path.open("rb") as file:
        # Only lines beyond ASCII tell encodings apart, and the first of them may come late.
        telling = file.readline() + b"".join(islice((line for line in file if not line.isascii()), 10_000))
    found = chardet.detect(telling, max_bytes=len(telling) or 1, prefer_superset=True)
    return path.open(encoding=found["encoding"] or "utf-8", newline="")


def check_size(path: Path) -> None:
    """For a file that will be held in memory whole."""
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise RivalryError(f"{path} is over the limit of {MAX_FILE_BYTES // 10**6} MB.")


def read_text(path: Path) -> str:
    check_size(path)
    with open_text(path) as file:
        return re.sub(r"\r\n?", "\n", file.read())


def read_rows(path: Path, is_question: IsQuestionColumn) -> Iterator[Row]:
    if not path.is_file():
        raise RivalryError(f"There is no question file {path}.")
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise RivalryError(f"Can't tell the format of {path}: its name must end in {', '.join(_READERS)}.")
    try:
        yield from reader(path, is_question)
    except json.JSONDecodeError as error:
        raise RivalryError(f"Can't read {path}: line {error.lineno} is not valid JSON ({error.msg}).") from error
    except RecursionError as error:
        raise RivalryError(f"Can't read {path}: it is nested too deeply.") from error
    except (ValueError, csv.Error, CalamineError, pyarrow.ArrowException) as error:
        raise RivalryError(f"Can't read {path}: {first_line(error)}") from error


def _delimited(path: Path, is_question: IsQuestionColumn) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    with open_text(path) as file:
        opening = list(islice(file, _TITLE_ROWS))

        def header_width(separator: str) -> int:
            rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in opening]
            header = _find_header(rows, is_question)
            return 0 if header is None else len(rows[header])

        separator = max(_SEPARATORS, key=header_width)  # with one column the tab wins, and commas stay text
        if not header_width(separator):
            if path.suffix.lower() == ".txt" and "\t" not in "".join(opening):
                yield from _objects(enumerate(chain(opening, file), 1), "line")
                return
            separator = max(_SEPARATORS, key="".join(opening).count)
        dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True, "strict": True}
        if separator == "\t" and not _parses(file, dialect):
            dialect["quoting"] = csv.QUOTE_NONE  # tab-separated text often has bare quotation marks
        file.seek(0)
        reader = csv.reader(file, **dialect)
        try:
            yield from _grid(reader, is_question)
        except csv.Error as error:
            raise ValueError(
                f"a quotation mark is out of place at or before line {reader.line_num} ({error})"
            ) from error


def _parses(file: TextIO, dialect: dict[str, Any]) -> bool:
    file.seek(0)
    try:
        deque(csv.reader(file, **dialect), maxlen=0)
    except csv.Error:
        return False
    return True


def _workbook(path: Path, is_question: IsQuestionColumn) -> Iterator[Row]:
    check_size(path)
    book = CalamineWorkbook.from_path(path)
    sheets = {
        name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
        for name in book.sheet_names
    }
    found = [name for name, grid in sheets.items() if _find_header(grid, is_question) is not None]
    if len(found) > 1:
        raise ValueError(f"the sheets {', '.join(found)} all have questions. Save the one to use as its own file.")
    return _grid(sheets[(found or book.sheet_names)[0]], is_question)


def _find_header(grid: Sequence[Sequence[Any]], is_question: IsQuestionColumn) -> int | None:
    """The first row that names a question column, past any title that is the one word "Questions"."""
    filled = [n for n, row in enumerate(grid[:_TITLE_ROWS]) if any(map(_filled, row))]
    named = [n for n in filled if any(is_question(str(cell)) for cell in grid[n])]
    if len(named) > 1 and sum(map(_filled, grid[named[0]])) == 1:
        between = [n for n in filled if named[0] < n < named[1]]
        if not between or sum(map(_filled, grid[named[1]])) > max(sum(map(_filled, grid[n])) for n in between):
            return named[1]
    return named[0] if named else None


def _grid(grid: Iterable[Sequence[Any]], is_question: IsQuestionColumn) -> Iterator[Row]:
    rest = iter(grid)
    opening = list(islice(rest, _TITLE_ROWS))
    start = _find_header(opening, is_question)
    if start is None:  # the first row's names then go into the message that asks for a column
        yield from islice((Row("row 1", dict.fromkeys(map(str, row))) for row in opening if any(map(_filled, row))), 1)
        return
    names = [str(cell).strip() for cell in opening[start]]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"two columns are named {repeated[0]!r}.")
    for number, cells in enumerate(chain(opening[start + 1 :], rest), start + 2):
        if any(map(_filled, cells[len(names) :])):
            raise ValueError(f"row {number} has more cells than the header. Quote text that holds the separator.")
        if any(map(_filled, cells)) and cells != opening[start]:
            yield Row(f"row {number}", {name: cell for name, cell in zip(names, cells, strict=False) if name})


def _filled(cell: Any) -> bool:
    return bool(str(cell).strip(" `").strip())  # a table copied from a chat ends in a code fence


def _json(path: Path, is_question: IsQuestionColumn) -> Iterator[Row]:
    """One value, or a run of them."""
    text = read_text(path)
    values, end = [], 0
    while start := _VALUE_START.search(text, end):
        value, end = _JSON.raw_decode(text, start.start())
        values.append(value)
    return _objects(enumerate(_unwrap(values[0], is_question) if len(values) == 1 else values, 1), "item")


def _json_lines(path: Path, is_question: IsQuestionColumn) -> Iterator[Row]:
    with open_text(path) as file:
        lines = ((n, line.strip("\ufeff \t\r\n")) for n, line in enumerate(file, 1) if _VALUE_START.search(line))
        for number, line in lines:
            if number == 1 and (line == "{" or line.startswith("[")):  # ordinary JSON under this name
                yield from _json(path, is_question)
                return
            try:
                yield from _objects([(number, _JSON.decode(line))], "line")
            except json.JSONDecodeError as error:
                raise ValueError(f"line {number} is not valid JSON ({error.msg}).") from error


def _unwrap(value: Any, is_question: IsQuestionColumn) -> list[Any]:
    """The items of a list, of an object that wraps one list or holds pandas' columns, or of a single question."""
    if isinstance(value, dict) and all(isinstance(column, dict) for column in value.values()):
        rows = next((column for name, column in value.items() if is_question(name)), None)
        if rows is not None and all(column.keys() == rows.keys() for column in value.values()):
            return [{name: column[row] for name, column in value.items()} for row in rows]
    if isinstance(value, dict) and not any(is_question(k) and isinstance(v, str) for k, v in value.items()):
        lists = [key for key, item in value.items() if isinstance(item, list)]
        if len(lists) > 1:
            raise ValueError(f"it has several lists ({', '.join(lists)}). Save one list of questions.")
        value = value[lists[0]] if lists and lists[0] not in _NESTING else value
    return value if isinstance(value, list) else [value]


def _parquet(path: Path, is_question: IsQuestionColumn) -> Iterator[Row]:
    batches = pyarrow.parquet.ParquetFile(path).iter_batches(batch_size=4096)
    return _objects(enumerate((row for batch in batches for row in batch.to_pylist()), 1), "row")


def rows_from_python(items: Any) -> Iterator[Row]:
    """From a DataFrame, or a list of strings or of dictionaries."""
    if hasattr(items, "notna"):
        items = items.astype(object).where(items.notna(), None)
        items = items.to_dict("records") if items.ndim == 2 else items.tolist()
    return _objects(enumerate(items, 1), "item")


def _objects(items: Iterable[tuple[int, Any]], unit: str) -> Iterator[Row]:
    for number, item in items:
        if isinstance(item, dict) and (key := next((k for k in _NESTING if isinstance(item.get(k), list)), None)):
            shared = {name: cell for name, cell in item.items() if name != key}
            inner = (shared | each if isinstance(each, dict) else each for each in item[key])
            yield from _objects(enumerate(inner, 1), f"{unit} {number}, {_NESTING[key]}")
        elif isinstance(item, dict):
            yield Row(f"{unit} {number}", {str(name): cell for name, cell in item.items()})
        elif not isinstance(item, str):
            raise RivalryError(f"{unit} {number} is neither a question's text nor an object with named fields.")
        elif item.strip():
            yield Row(f"{unit} {number}", {"question": item})


_READERS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], _delimited),
    **dict.fromkeys([".jsonl", ".ndjson"], _json_lines),
    **dict.fromkeys([".xlsx", ".xls", ".ods"], _workbook),
    ".json": _json,
    ".parquet": _parquet,
}
