"""From a file to its rows. Nothing here turns text into numbers or missing values.

Tables, JSON Lines, Parquet and Arrow are read as they are consumed, so they may be of any length.
"""

import csv
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow
from python_calamine import CalamineError

from rivalry.errors import RivalryError, first_line
from rivalry.questions.arrow import dataset_files, read_arrow, read_parquet
from rivalry.questions.grids import read_delimited, read_workbook
from rivalry.questions.records import read_json, read_json_lines
from rivalry.questions.rows import COMPRESSIONS, IsQuestionColumn, Row, format_suffix
from rivalry.store.versions import FileVersion

_READERS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], read_delimited),
    **dict.fromkeys([".jsonl", ".ndjson"], read_json_lines),
    **dict.fromkeys([".xlsx", ".xls", ".ods"], read_workbook),
    ".json": read_json,
    ".parquet": read_parquet,
    ".arrow": read_arrow,
}
_CHECKED_AT_ONCE = 1000


class FileRows:
    """The rows of a file or of a `datasets` folder. Each pass reads them anew, and all give the same version."""

    def __init__(self, path: Path, is_question: IsQuestionColumn) -> None:
        if not (path.is_file() or path.is_dir()):
            raise RivalryError(f"There is no question file {path}.")
        self.files = dataset_files(path) if path.is_dir() else [path]
        self._is_question = is_question
        self._version = FileVersion(*self.files)

    def __iter__(self) -> Iterator[Row]:
        for file in self.files:
            rows = _read(file, self._is_question)
            while True:
                with self._version.reading():  # no row leaves before its file is known to be unchanged
                    batch = list(islice(rows, _CHECKED_AT_ONCE))
                if not batch:
                    break
                if len(self.files) > 1:
                    batch = [Row(f"{file.name}, {row.place}", row.cells) for row in batch]
                yield from batch


def _read(path: Path, is_question: IsQuestionColumn) -> Iterator[Row]:
    reader = _READERS.get(format_suffix(path))
    if reader is None:
        raise RivalryError(
            f"Can't tell the format of {path}: its name must end in {', '.join(_READERS)}, "
            f"and then perhaps in {', '.join(COMPRESSIONS)}."
        )
    try:
        yield from reader(path, is_question)
    except json.JSONDecodeError as error:
        raise RivalryError(f"Can't read {path}: line {error.lineno} is not valid JSON ({error.msg}).") from error
    except RecursionError as error:
        raise RivalryError(f"Can't read {path}: it is nested too deeply.") from error
    except (ValueError, csv.Error, CalamineError, pyarrow.ArrowException) as error:
        if isinstance(error, RivalryError) and str(path) in str(error):
            raise
        raise RivalryError(f"Can't read {path}: {first_line(error)}") from error
