"""Long work in stages, which are stored when they finish and reused after that.

A stage has a name, which is its place, and a key: a digest of its code's version and its inputs. One that was stored
under another key is computed again.
"""

import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NotRequired, TypedDict, cast

import numpy as np
import pandas as pd
from safetensors import safe_open
from safetensors.numpy import load_file, save

from rivalry import progress
from rivalry.store.digests import digest_files
from rivalry.store.files import PARTIAL, atomically, exclusively, read_json, remove_drafts, write_json

_RECEIPT = "stage.json"
_ARRAYS = "arrays.safetensors"


@dataclass(frozen=True)
class Stage[Values]:
    """The result of one piece of work. Its `values` are stored as JSON."""

    values: Values = field(default_factory=lambda: cast(Values, {}))
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


class _Receipt(TypedDict):
    digest: str
    """Of the stage's other files."""
    seconds: float
    key: NotRequired[str]


class Stages:
    """The stages in one folder. Where a stage's name and folder already say what made it, it needs no key."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.seconds: dict[str, float] = {}

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """Keep other runs out, and clear away the drafts of any that were killed."""
        with exclusively(self.path / ".lock", self.path, wait):
            remove_drafts(self.path.rglob(f".*{PARTIAL}"))
            yield

    def stage[Values](self, name: str, key: str, compute: Callable[[], Stage[Values]]) -> Stage[Values]:
        """The stored stage, computed first if need be. It is always read back, so a resumed run sees the same."""
        if not self.holds(name, key):
            start = time.perf_counter()
            _write(self._folder(name), key, compute(), start)
        return self.read(name)

    def holds(self, name: str, key: str = "") -> bool:
        """Whether the stage is stored, whole, under this key."""
        path = self._folder(name)
        if not path.exists():
            return False
        if not _is_whole(path):
            progress.note(f"The stored stage {name} is damaged, and will be computed again.")
            return False
        if _receipt(path).get("key", "") != key:
            progress.note(f"The stored stage {name} came from other code or inputs, and will be computed again.")
            return False
        return True

    def write(self, names: Iterable[str], stages: Iterable[Stage], key: str = "") -> None:
        """Store each as it comes."""
        start = time.perf_counter()
        for name, stage in zip(names, stages, strict=True):
            _write(self._folder(name), key, stage, start)
            start = time.perf_counter()

    def digest(self, name: str) -> str:
        """A digest of a stored stage's content, for the keys of those that depend on it."""
        return _receipt(self._folder(name))["digest"]

    def read(self, name: str, arrays: bool = True) -> Stage:
        """A stage that is known to be stored."""
        path = self._folder(name)
        self.seconds[name] = _receipt(path)["seconds"]
        tables = {file.stem: pd.read_parquet(file) for file in sorted(path.glob("[!.]*.parquet"))}
        return Stage(read_json(path / "values.json"), tables, load_file(path / _ARRAYS) if arrays else {})

    def read_column(self, name: str, array: str, column: int) -> np.ndarray:
        """array[:, column], with the rest left on the disk."""
        with safe_open(self._folder(name) / _ARRAYS, "numpy") as file:
            return file.get_slice(array)[:, column]

    def read_rows(self, name: str, arrays: Iterable[str], rows: slice) -> list[np.ndarray]:
        """Some rows of each of these arrays."""
        with safe_open(self._folder(name) / _ARRAYS, "numpy") as file:
            return [file.get_slice(array)[rows] for array in arrays]

    def _folder(self, name: str) -> Path:
        return self.path / "stages" / name


def _write(path: Path, key: str, stage: Stage, start: float) -> None:
    seconds = time.perf_counter() - start
    with atomically(path) as draft:
        write_json(draft / "values.json", stage.values)
        for name, table in stage.tables.items():
            table.to_parquet(draft / f"{name}.parquet", index=False)
        arrays = {name: np.ascontiguousarray(array) for name, array in stage.arrays.items()}
        (draft / _ARRAYS).write_bytes(save(arrays))
        write_json(draft / _RECEIPT, _Receipt(digest=_content_digest(draft), seconds=round(seconds, 2), key=key))
        if path.exists():  # only now, so that work which fails to replace a stage leaves it there
            shutil.rmtree(path)


def _receipt(path: Path) -> _Receipt:
    return read_json(path / _RECEIPT)


def _content_digest(path: Path) -> str:
    files = (file for file in path.glob("[!.]*") if file.name != _RECEIPT)
    return digest_files(files)


def _is_whole(path: Path) -> bool:
    try:
        return _receipt(path)["digest"] == _content_digest(path)
    except (OSError, ValueError, KeyError, TypeError):
        return False
