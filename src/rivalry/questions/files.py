"""From a file to its rows. Nothing here turns text into numbers or missing values.

Tables, JSON Lines and Parquet are read as they are consumed, so they may be of any length.
"""

import csv
import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow
import pyarrow.parquet
from python_calamine import CalamineError

from rivalry.errors import RivalryError, first_line
from rivalry.questions.grids import read_delimited, read_workbook
from rivalry.questions.records import read_json, read_json_lines, read_parquet
from rivalry.questions.rows import IsQuestionColumn, Row

_READERS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], read_delimited),
    **dict.fromkeys([".jsonl", ".ndjson"], read_json_lines),
    **dict.fromkeys([".xlsx", ".xls", ".ods"], read_workbook),
    ".json": read_json,
    ".parquet": read_parquet,
}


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
