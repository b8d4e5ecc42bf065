"""From a file to its rows. Nothing here turns text into numbers or missing values."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import chardet
import pyarrow
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook

from rivalry.errors import RivalryError, first_line

MAX_FILE_BYTES = 500_000_000
MAX_CELL_CHARACTERS = 1_000_000
_TITLE_ROWS = 20

IsQuestionColumn = Callable[[str], bool]


@dataclass(frozen=True)
class Row:
    place: str
    """Where to find it, for messages."""
    cells: dict[str, Any]


def read_text(path: Path) -> str:
    data = path.read_bytes()
    return data.decode(chardet.detect(data, max_bytes=len(data) or 1, prefer_superset=True)["encoding"] or "utf-8")


def read_rows(path: Path, is_question: IsQuestionColumn) -> list[Row]:
    if not path.is_file():
        raise RivalryError(f"There is no question file {path}. The built-in sets are facts and popqa.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise RivalryError(f"{path} is over the limit of {MAX_FILE_BYTES // 10**6} MB.")
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise RivalryError(f"Can't tell the format of {path}: its name must end in {', '.join(_READERS)}.")
    try:
        return reader(path, is_question)
    except RecursionError as error:
        raise RivalryError(f"Can't read {path}: it is nested too deeply.") from error
    except (ValueError, csv.Error, CalamineError, pyarrow.ArrowException) as error:
        raise RivalryError(f"Can't read {path}: {first_line(error)}") from error


def _delimited(path: Path, is_question: IsQuestionColumn) -> list[Row]:
    text = read_text(path)
    opening = text[:100_000].splitlines()[:_TITLE_ROWS]
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))

    def header_width(separator: str) -> int:
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in opening]
        header = _find_header(rows, is_question)
        return 0 if header is None else len(rows[header])

    separator = max("\t,;|", key=header_width)  # with one column, the first wins: commas then stay text
    if not header_width(separator):
        if path.suffix.lower() == ".txt" and "\t" not in text:
            return _objects(text.splitlines(), "line")
        separator = max("\t,;|", key="".join(opening).count)
    # A tab-separated file often has bare quotation marks, which must not swallow the rows after them.
    bare = separator == "\t" and _has_bare_quotes(text)
    quoting: Any = csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, quoting=quoting, strict=True
    )
    try:
        return _grid(list(reader), is_question)
    except csv.Error as error:
        raise ValueError(f"a quotation mark is out of place at or before line {reader.line_num} ({error})") from error


def _has_bare_quotes(text: str) -> bool:
    outside_quoted_cells = re.sub(r'(?<![^\t\r\n]) *"[^"]*(?:""[^"]*)*"(?![^\t\r\n])', "x", text)
    return re.search(r'(?<![^\t\r\n]) *"', outside_quoted_cells) is not None


def _workbook(path: Path, is_question: IsQuestionColumn) -> list[Row]:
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
    """The fullest of the first rows that name a question column: a title may be the one word "Questions"."""
    rows = [n for n, row in enumerate(grid[:_TITLE_ROWS]) if any(is_question(str(cell)) for cell in row)]
    return max(rows, key=lambda n: sum(map(_filled, grid[n])), default=None)


def _grid(grid: Sequence[Sequence[Any]], is_question: IsQuestionColumn) -> list[Row]:
    start = _find_header(grid, is_question)
    if start is None:
        first = next((row for row in grid if any(map(_filled, row))), [])
        return [Row("row 1", {str(cell): "" for cell in first})] if first else []
    names = [str(cell).strip() for cell in grid[start]]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"two columns are named {repeated[0]!r}.")
    rows = []
    for number, cells in enumerate(grid[start + 1 :], start + 2):
        if any(map(_filled, cells[len(names) :])):
            raise ValueError(f"row {number} has more cells than the header. Quote text that holds the separator.")
        if any(map(_filled, cells)) and list(cells) != list(grid[start]):
            rows.append(Row(f"row {number}", {name: cell for name, cell in zip(names, cells, strict=False) if name}))
    return rows


def _filled(cell: Any) -> bool:
    return bool(str(cell).strip())


def _json(path: Path, is_question: IsQuestionColumn) -> list[Row]:
    """One value or a run of them, so JSON Lines too."""
    text = read_text(path)
    decoder, space = json.JSONDecoder(parse_int=str, parse_float=str), re.compile(r"[\s\ufeff]*")
    values, end = [], 0
    while (start := space.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        value, end = decoder.raw_decode(text, start)
        values.append(value)
    return _objects(_unwrap(values[0], is_question) if len(values) == 1 else values, "item")


def _unwrap(value: Any, is_question: IsQuestionColumn) -> list[Any]:
    """The items of a list, of an object that wraps one list, or of an object that is itself a question."""
    if isinstance(value, dict) and not any(is_question(k) and isinstance(v, str) for k, v in value.items()):
        lists = [key for key, item in value.items() if isinstance(item, list)]
        if len(lists) > 1:
            raise ValueError(f"it has several lists ({', '.join(lists)}). Save one list of questions.")
        value = value[lists[0]] if lists else value
    return value if isinstance(value, list) else [value]


def _parquet(path: Path, is_question: IsQuestionColumn) -> list[Row]:
    return _objects(pyarrow.parquet.read_table(path).to_pylist(), "row")


def rows_from_python(items: Any) -> list[Row]:
    """From a DataFrame, or a list of strings or of dictionaries."""
    if hasattr(items, "to_dict"):
        items = items.astype(object).where(items.notna(), None)
        items = items.to_dict("records") if items.ndim == 2 else items.tolist()
    return _objects(items, "item")


def _objects(items: Iterable[Any], unit: str) -> list[Row]:
    rows = []
    for number, item in enumerate(items, 1):
        if not isinstance(item, str | dict):
            raise RivalryError(f"{unit} {number} is neither a question's text nor an object with named fields.")
        if isinstance(item, dict) or item.strip():
            cells = {"question": item} if isinstance(item, str) else {str(k): v for k, v in item.items()}
            rows.append(Row(f"{unit} {number}", cells))
    return rows


_READERS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], _delimited),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], _json),
    **dict.fromkeys([".xlsx", ".xls", ".ods"], _workbook),
    ".parquet": _parquet,
}
