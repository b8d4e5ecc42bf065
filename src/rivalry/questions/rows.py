"""What every reader shares: a row, the limits, and opening a text."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import chardet

from rivalry.errors import RivalryError

MAX_FILE_BYTES = 500_000_000
MAX_CELL_CHARACTERS = 1_000_000

IsQuestionColumn = Callable[[str], bool]


@dataclass(frozen=True)
class Row:
    place: str
    """Where to find it, for messages."""
    cells: dict[str, Any]
    title_rows: int = 0
    """The filled rows above its table's header."""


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
