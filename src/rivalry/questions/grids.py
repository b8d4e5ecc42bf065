"""Tables with a header: separated text and spreadsheets."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import Any

from python_calamine import CalamineWorkbook

from rivalry.questions.names import is_usual_question
from rivalry.questions.records import object_rows
from rivalry.questions.rows import (
    MAX_CELL_CHARACTERS,
    IsQuestionColumn,
    Row,
    check_size,
    format_suffix,
    open_seekable,
    open_text,
)

_TITLE_ROWS = 20
_SEPARATORS = "\t,;|"
_QUOTED_CELL = re.compile(r'"[^"]*+(?:""[^"]*+)++"')


def read_delimited(path: Path, is_question: IsQuestionColumn) -> Iterator[Row]:
    """A table with the separator that its header shows, or a question on each line."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    with open_text(path) as file:
        opening = list(islice(file, _TITLE_ROWS))

        def header_width(separator: str) -> int:
            rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in opening]
            header = _find_header(rows, is_question)
            return 0 if header is None else len(rows[header])

        separator = max(_SEPARATORS, key=header_width)  # with one column the tab wins, and commas stay text
        if not header_width(separator):
            if format_suffix(path) == ".txt" and "\t" not in "".join(opening):
                yield from object_rows(enumerate(chain(opening, file), 1), "line")
                return
            tabbed = all("\t" in line for line in opening)
            separator = "\t" if tabbed else max(_SEPARATORS, key="".join(opening).count)
        dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True, "strict": True}
        bare_quotes = separator == "\t" and not _parses(path, dialect)  # as tab-separated text often has
        reader = csv.reader(
            chain(opening, file), **dialect, quoting=csv.QUOTE_NONE if bare_quotes else csv.QUOTE_MINIMAL
        )
        try:
            yield from _grid(map(_unquoted if bare_quotes else partial(_one_row, separator), reader), is_question)
        except csv.Error as error:
            raise ValueError(
                f"a quotation mark is out of place at or before line {reader.line_num} ({error})"
            ) from error


def _unquoted(cells: list[str]) -> list[str]:
    """Among bare quotation marks, only doubled ones show that a program quoted the cell."""
    return [cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell for cell in cells]


def _one_row(separator: str, cells: list[str]) -> list[str]:
    """Two bare quotation marks in tab-separated text can pair up, and swallow the rows between them."""
    if separator == "\t" and any("\n" in cell and "\t" in cell for cell in cells):
        raise csv.Error("a quoted cell holds both a tab and a line break. Save the file as CSV or JSON")
    return cells


def _parses(path: Path, dialect: dict[str, Any]) -> bool:
    try:
        with open_text(path) as file:
            deque(csv.reader(file, **dialect), maxlen=0)
    except csv.Error:
        return False
    return True


def read_workbook(path: Path, is_question: IsQuestionColumn) -> Iterator[Row]:
    """The one sheet that has questions."""
    check_size(path)
    with open_seekable(path) as file:
        book = CalamineWorkbook.from_filelike(file)
    sheets = {
        name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
        for name in book.sheet_names
    }
    found = [name for name, grid in sheets.items() if _find_header(grid, is_question) is not None]
    if len(found) > 1:
        raise ValueError(
            f"the sheets {', '.join(map(repr, found))} all have questions. Save the one to use as its own file."
        )
    return _grid(sheets[(found or book.sheet_names)[0]], is_question)


def _find_header(grid: Sequence[Sequence[Any]], is_question: IsQuestionColumn) -> int | None:
    """The first row that names a question column, past any title that is the one word "Questions"."""
    filled = [n for n, row in enumerate(grid[:_TITLE_ROWS]) if any(map(_filled, row))]
    widths = {n: sum(map(_filled, grid[n])) for n in filled}
    asking = [n for n in filled if any(str(cell).strip().endswith("?") for cell in grid[n])]
    usual = [n for n in filled if widths[n] > 1 and any(is_usual_question(str(cell)) for cell in grid[n])]
    named = []
    for n in filled:
        if names := [str(cell).strip() for cell in grid[n] if is_question(str(cell).strip())]:
            # Below a question or a header of the same shape, such a word is a cell. So is a number, below any row.
            numeric = all(re.fullmatch(r"[-\d.]+", name) for name in names)
            rivals = filled if numeric else asking if n in usual else asking + usual
            if not any(above < n and widths[above] >= widths[n] for above in rivals):
                named.append(n)
    if len(named) > 1 and (widths[named[0]] == 1 or any(str(cell).strip().endswith(":") for cell in grid[named[0]])):
        between = [widths[n] for n in filled if named[0] < n < named[1]]
        if widths[named[1]] > max(between, default=0):
            return named[1]
    return named[0] if named else None


def _implied_header(opening: Sequence[Sequence[Any]]) -> Sequence[Any]:
    """For the two well-known tables that have none: MMLU's, and open-domain sets with a list of answers."""
    rows = [row for row in opening if any(map(_filled, row))]
    while rows and not any(_filled(row[-1]) for row in rows):  # a separator ends each line
        rows = [row[:-1] for row in rows]
    if len(set(map(len, rows))) != 1 or is_usual_question(str(rows[0][0])):
        return []
    letters, last = list(LETTERS[: len(rows[0]) - 2]), [str(row[-1]).strip() for row in rows]
    if len(letters) > 1 and all(cell in letters for cell in last):
        return ["question", *letters, "answer"]
    return ["question", "answers"] if len(rows[0]) == 2 and all(cell[:2] in ("['", '["') for cell in last) else []


def _grid(grid: Iterable[Sequence[Any]], is_question: IsQuestionColumn) -> Iterator[Row]:
    rest = iter(grid)
    opening = list(islice(rest, _TITLE_ROWS))
    if implied := _implied_header(opening):
        start, header = -1, implied
    elif (found := _find_header(opening, is_question)) is not None:
        start, header = found, opening[found]
    else:  # the likeliest header's names then go into the message that asks for a column
        likely = opening[_find_header(opening, is_usual_question) or 0 :]
        yield from islice((Row("row 1", dict.fromkeys(map(str, row))) for row in likely if any(map(_filled, row))), 1)
        return
    names = [str(cell).strip() for cell in header]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"two columns are named {repeated[0]!r}.")
    title_rows = sum(any(map(_filled, row)) for row in opening[: max(start, 0)])
    for number, cells in enumerate(chain(opening[start + 1 :], rest), start + 2):
        if any(map(_filled, cells[len(names) :])):
            raise ValueError(f"row {number} has more cells than the header. Quote text that holds the separator.")
        if any(map(_filled, cells)) and cells != header:
            yield Row(
                f"row {number}", {name: cell for name, cell in zip(names, cells, strict=False) if name}, title_rows
            )


def _filled(cell: Any) -> bool:
    return bool(str(cell).strip(" `").strip())  # a table copied from a chat ends in a code fence
