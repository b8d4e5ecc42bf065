"""Stable fingerprints of values and of files."""

import hashlib
import json
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rivalry.store.files import cache_root, write_bytes
from rivalry.store.versions import FileVersion

_CLOCK_SECONDS = 2  # a file system's clock may be this coarse, and miss a second write


def digest(*parts: object) -> str:
    """The same 16 hex digits for the same JSON values, in any process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def digest_files(paths: Iterable[Path]) -> str:
    """Fingerprint files by their names and their whole content."""
    content = hashlib.sha256()
    for path in sorted(paths):
        content.update(f"{path.name}:{path.stat().st_size}".encode())
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: content)
    return content.hexdigest()[:16]


def digest_weights(paths: Iterable[Path]) -> str:
    """The same for files that take long to read. Each is read once, and again only after it was written to."""
    return digest([_remembered_digest(path) for path in sorted(paths)])


def _remembered_digest(path: Path) -> str:
    version = FileVersion(path)
    note = cache_root() / "digests" / digest(path.name, str(path.resolve()), version.states[path])
    with suppress(FileNotFoundError, PermissionError):
        return note.read_text()
    settled = time.time() - path.stat().st_ctime > _CLOCK_SECONDS
    with version.reading():
        found = digest_files([path])
    if settled:
        with suppress(OSError):  # a server may have no cache to write in
            write_bytes(note, found.encode())
    return found
