"""Writing files so that a reader, or a run after a crash, finds either the whole file or none."""

import errno
import glob
import json
import math
import os
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from platformdirs import user_cache_path
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError

from rivalry.errors import RivalryError, first_line

FORMAT = 2
PARTIAL = ".partial"


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A place to write a file or a folder. It becomes `path` once the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    mode = _usual_mode(draft)
    try:
        yield draft
        for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
            if stat.S_IMODE(file.stat().st_mode) != mode:  # safetensors writes files that only their owner can read
                file.chmod(mode)
            with file.open("rb+") as written:  # or a power cut could leave the new name on empty files
                os.fsync(written.fileno())
        draft.replace(path)
    except (OSError, SafetensorError) as error:
        if os.strerror(errno.ENOSPC) in str(error):  # safetensors has an error of its own, and none names the file
            raise OSError(
                errno.ENOSPC, os.strerror(errno.ENOSPC), getattr(error, "filename", None) or str(path)
            ) from error
        raise
    finally:
        remove_drafts([draft])


def _usual_mode(unused: Path) -> int:
    """The mode of a new file at this place. Asking `os.umask` would change it for other threads."""
    unused.mkdir()
    mode = unused.stat().st_mode & 0o666
    unused.rmdir()
    return mode


def remove_drafts(drafts: Iterable[Path]) -> None:
    """A run that is killed leaves its own behind. Whoever holds the lock next may remove them."""
    for draft in list(drafts):
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


@contextmanager
def exclusively(lock: Path, guarded: Path, wait: bool = False) -> Iterator[None]:
    """Hold the file `lock`. Where another run holds it, wait or refuse."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(blocking=wait)
    except Timeout as error:
        raise RivalryError(f"Another run is using {guarded}. Wait for it to finish.") from error
    with held:
        yield


@contextmanager
def claiming(path: Path) -> Iterator[None]:
    """The same for a file or folder that may not exist yet. The lock lies beside it, and only while it is held."""
    lock = path.with_name(f".{path.name}.lock")
    with exclusively(lock, path):
        remove_drafts(path.parent.glob(f".{glob.escape(path.name)}.????????{PARTIAL}"))
        try:
            yield
        finally:
            with suppress(PermissionError):  # Windows removes it on release
                lock.unlink(missing_ok=True)


def check_writable(folder: Path) -> None:
    """Refuse a folder that could not be made or written in, before any work is done for it."""
    nearest = next(place for place in (folder.absolute(), *folder.absolute().parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise RivalryError(f"Can't write to {folder}: {nearest} is not a folder that you may write in.")


def holds_files(folder: Path) -> bool:
    """Whether anything is there besides a lock, a draft or Finder's notes."""
    ignored = (".*.lock", ".lock", f".*{PARTIAL}", ".DS_Store", "lost+found")
    return folder.is_file() or any(not any(map(entry.match, ignored)) for entry in folder.glob("*"))


def name_differences(stored: Mapping[str, object], wanted: Mapping[str, object]) -> str:
    """The first few `wanted` values that are stored otherwise, as a phrase. It is empty where none is."""
    differing = [name for name, value in wanted.items() if stored.get(name) != value]
    return "; ".join(
        f"{name} is {stored.get(name)!r:.60} there and {wanted[name]!r:.60} here" for name in differing[:6]
    )


def cache_root() -> Path:
    """Where work is kept that can be done again."""
    return Path(os.environ.get("RIVALRY_CACHE") or user_cache_path("feature-rivalry"))


def write_bytes(path: Path, content: bytes) -> None:
    """Write the file whole, or not at all."""
    with atomically(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """In UTF-8. A file's name may hold bytes that are no characters, and these are spelled out."""
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, value: object) -> None:
    """NumPy's values become plain ones, and NaN becomes null."""
    write_text(path, json.dumps(as_json(value), indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    """Whatever the file holds."""
    return json.loads(path.read_bytes())


def read_manifest(path: Path, **required: type) -> dict[str, Any]:
    """A JSON file that states its folder's format version, and has the `required` fields."""
    try:
        manifest = read_json(path)
        newer = manifest["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise RivalryError(f"{path} is damaged, or is not feature-rivalry's: {first_line(error)}") from error
    if newer:
        raise RivalryError(
            f"{path.parent} has format {manifest['format']}, and this version reads up to {FORMAT}. "
            "Upgrade feature-rivalry."
        )
    if lacking := [name for name, kind in required.items() if not isinstance(manifest.get(name), kind)]:
        raise RivalryError(f"{path} is damaged: it has no {lacking[0]}.")
    return manifest


def read_record[Record](path: Path, kind: type[Record]) -> Record:
    """A manifest that has the fields of the TypedDict `kind`. Any further fields are kept."""
    manifest: Any = read_manifest(path)
    try:
        TypeAdapter(kind).validate_python(manifest)
    except ValidationError as error:
        problem = error.errors()[0]
        raise RivalryError(f"{path} is damaged at {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
    return manifest


def as_json(value: Any) -> Any:
    """The value as it reads back from a file. Standard JSON has no NaN, and knows nothing of NumPy."""
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [as_json(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
