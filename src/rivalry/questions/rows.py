"""What every reader shares: a row, the limits, and opening a file."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import chardet

from rivalry.errors import RivalryError, first_line
from rivalry.store.versions import FileVersion

MAX_FILE_BYTES = 500_000_000
MAX_CELL_CHARACTERS = 1_000_000

IsQuestionColumn = Callable[[str], bool]


@dataclass(frozen=True, slots=True)
class Row:
    """A file's row or object, with its cells as the file holds them."""

    place: str
    """Where to find it, for messages."""
    cells: dict[str, Any]
    title_rows: int = 0
    """The filled rows above its table's header."""


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        member = archive.getinfo(_zipped_name(path))
        if member.flag_bits & 1:
            raise RivalryError(f"{path} needs a password. Unpack it first.")
        return archive.open(member)


def _zipped_name(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX/)|/$", name)]
    if len(names) != 1:
        raise RivalryError(f"{path} holds {len(names)} files. Unpack it, and name the one to read.")
    return names[0]


def _open_zstandard(path: Path) -> IO[bytes]:
    import pyarrow  # too slow for reading a settings file

    return io.BufferedReader(pyarrow.input_stream(str(path), compression="zstd"))


COMPRESSIONS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstandard,
    ".zip": _open_zip,
}


@contextmanager
def _unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, NotImplementedError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise RivalryError(f"Can't read {path}: {first_line(error)}") from error


def format_suffix(path: Path) -> str:
    """The suffix that tells the format: .jsonl for a.jsonl, a.jsonl.gz and a ZIP archive that holds a.jsonl."""
    suffix = path.suffix.lower()
    if suffix not in COMPRESSIONS:
        return suffix
    with _unpacking(path):
        return Path(_zipped_name(path) if suffix == ".zip" else path.stem).suffix.lower()


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """A compressed file is unpacked as it is read."""
    unpack = COMPRESSIONS.get(path.suffix.lower())
    with _unpacking(path), unpack(path) if unpack else path.open("rb") as file:
        yield file


@contextmanager
def open_seekable(path: Path) -> Iterator[IO[bytes]]:
    """For formats that are not read from start to end. A compressed file is unpacked into memory."""
    with open_bytes(path) as file:
        if path.suffix.lower() in COMPRESSIONS:
            check_size(path)
            yield io.BytesIO(file.read())
        else:
            yield file


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """In the encoding that the content shows."""
    with open_bytes(path) as file:
        # Only lines beyond ASCII tell encodings apart, and the first of them may come late.
        telling = file.readline() + b"".join(islice((line for line in file if not line.isascii()), 10_000))
    found = chardet.detect(telling, max_bytes=len(telling) or 1, prefer_superset=True)
    with open_bytes(path) as file:
        yield io.TextIOWrapper(file, encoding=found["encoding"] or "utf-8", newline="")


def check_size(*paths: Path) -> None:
    """For files that will be held in memory whole."""
    size = 0
    for path in filter(Path.is_file, paths):
        if path.suffix.lower() in COMPRESSIONS:
            with open_bytes(path) as file:
                while size <= MAX_FILE_BYTES and (piece := file.read(2**20)):
                    size += len(piece)
        else:
            size += path.stat().st_size
        if size > MAX_FILE_BYTES:
            named = path if len(paths) == 1 else path.parent
            raise RivalryError(f"{named} is over the limit of {MAX_FILE_BYTES // 10**6} MB, once unpacked.")


def read_text(path: Path) -> str:
    """One version of a whole file, with plain line ends."""
    with FileVersion(path).reading():
        check_size(path)
        with open_text(path) as file:
            return re.sub(r"\r\n?", "\n", file.read())
