"""Long work in stages, which are stored when they finish and reused after that."""

import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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
class Stage:
    values: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


def skipped(reason: str) -> Stage:
    return Stage({"skipped": reason})


class Stages:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.seconds: dict[str, float] = {}

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        with exclusively(self.path / ".lock", self.path, wait):
            remove_drafts(self.path.rglob(f".*{PARTIAL}"))
            yield

    def stage(self, name: str, compute: Callable[[], Stage]) -> Stage:
        """The stored stage, computed first if need be. It is always read back, so a resumed run sees the same."""
        if not self.holds(name):
            start = time.perf_counter()
            _write(self._folder(name), compute(), start)
        return self.read(name)

    def holds(self, name: str) -> bool:
        path = self._folder(name)
        if path.exists() and not _is_whole(path):
            progress.note(f"The stored stage {name} is damaged, and will be computed again.")
            shutil.rmtree(path)
        return path.exists()

    def write(self, names: Iterable[str], stages: Iterable[Stage]) -> None:
        """Store each as it comes."""
        start = time.perf_counter()
        for name, stage in zip(names, stages, strict=True):
            _write(self._folder(name), stage, start)
            start = time.perf_counter()

    def read(self, name: str, arrays: bool = True) -> Stage:
        path = self._folder(name)
        self.seconds[name] = read_json(path / _RECEIPT)["seconds"]
        tables = {file.stem: pd.read_parquet(file) for file in sorted(path.glob("[!.]*.parquet"))}
        return Stage(read_json(path / "values.json"), tables, load_file(path / _ARRAYS) if arrays else {})

    def read_column(self, name: str, array: str, column: int) -> np.ndarray:
        """array[:, column], with the rest left on the disk."""
        with safe_open(self._folder(name) / _ARRAYS, "numpy") as file:
            return file.get_slice(array)[:, column]

    def _folder(self, name: str) -> Path:
        return self.path / "stages" / name


def _write(path: Path, stage: Stage, start: float) -> None:
    seconds = time.perf_counter() - start
    with atomically(path) as draft:
        write_json(draft / "values.json", stage.values)
        for name, table in stage.tables.items():
            table.to_parquet(draft / f"{name}.parquet", index=False)
        arrays = {name: np.ascontiguousarray(array) for name, array in stage.arrays.items()}
        (draft / _ARRAYS).write_bytes(save(arrays))
        write_json(draft / _RECEIPT, {"digest": _content_digest(draft), "seconds": round(seconds, 2)})


def _content_digest(path: Path) -> str:
    files = (file for file in path.glob("[!.]*") if file.name != _RECEIPT)
    return digest_files(files, whole=True)


def _is_whole(path: Path) -> bool:
    try:
        return read_json(path / _RECEIPT)["digest"] == _content_digest(path)
    except (OSError, ValueError, KeyError, TypeError):
        return False
