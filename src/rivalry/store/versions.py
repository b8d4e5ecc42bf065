"""Noticing that a file changed while it was read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rivalry.errors import RivalryError


def _state(path: Path) -> list[int]:
    """What any write changes. A program can put back the time of the last write, but not that of the last change."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return []
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class FileVersion:
    """Some files as they are at this moment."""

    def __init__(self, *paths: Path) -> None:
        self.states = {path: _state(path) for path in paths}

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Raise afterwards if one has changed, also after an error: a half-saved file looks like a damaged one."""
        try:
            yield
        finally:
            for path, state in self.states.items():
                if _state(path) != state:
                    raise RivalryError(f"{path} changed while it was read. Try again once it has been written.")
