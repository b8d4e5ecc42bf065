"""Writing files so that a reader, or a run after a crash, finds either the whole file or none."""

import json
import math
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rivalry.errors import RivalryError, first_line

FORMAT = 1
PARTIAL = ".partial"


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A place to write a file or a folder. It becomes `path` once the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        yield draft
        draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomically(path) as draft:
        draft.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(_strict(value), indent=2, ensure_ascii=False) + "\n").encode())


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_manifest(path: Path) -> dict[str, Any]:
    """A JSON file that states its folder's format version."""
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
    return manifest


def _strict(value: Any) -> Any:
    """Standard JSON has no NaN, and knows nothing of NumPy."""
    if isinstance(value, dict):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_strict(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
