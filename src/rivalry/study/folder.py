"""The run folder. It holds one study, as stages that are stored when they finish and reused after that."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from safetensors.numpy import load_file, save

from rivalry import progress
from rivalry.digests import digest_files
from rivalry.errors import RivalryError
from rivalry.results import MANIFEST, QUESTIONS, SUMMARY, TABLES
from rivalry.storage import FORMAT, PARTIAL, atomically, read_json, read_manifest, write_bytes, write_json

_LOCK = ".lock"
_RECEIPT = "stage.json"


@dataclass(frozen=True)
class Stage:
    values: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


def skipped(reason: str) -> Stage:
    return Stage({"skipped": reason})


class RunFolder:
    def __init__(self, path: Path, identity: dict[str, Any]) -> None:
        """`identity` is all that decides the results. A folder with any other is refused."""
        self.path, self._identity = path, identity
        self.seconds: dict[str, float] = {}
        self._check_owner()

    @contextmanager
    def claimed(self, record: dict[str, Any]) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / _LOCK).acquire(blocking=False)
        except Timeout as error:
            raise RivalryError(f"Another run is using {self.path}. Wait for it, or choose another --out.") from error
        with lock:
            self._check_owner()
            for draft in self.path.glob(f"stages/.*{PARTIAL}"):
                shutil.rmtree(draft)
            if not (self.path / MANIFEST).exists():
                write_json(self.path / MANIFEST, {"format": FORMAT, "identity": self._identity} | record)
            yield

    def stage(self, name: str, compute: Callable[[], Stage]) -> Stage:
        """The stored stage, computed first if need be. It is always read back, so a resumed run sees the same."""
        path = self.path / "stages" / name
        if path.exists() and not _is_whole(path):
            progress.note(f"The stored stage {name} is damaged, and will be computed again.")
            shutil.rmtree(path)
        if not path.exists():
            start = time.perf_counter()
            stage = compute()
            _write(path, stage, time.perf_counter() - start)
        self.seconds[name] = read_json(path / _RECEIPT)["seconds"]
        tables = {file.stem: pd.read_parquet(file) for file in sorted(path.glob("*.parquet"))}
        return Stage(read_json(path / "values.json"), tables, load_file(path / "arrays.safetensors"))

    def publish(self, summary: dict[str, Any], questions: pd.DataFrame, tables: dict[str, pd.DataFrame]) -> None:
        write_bytes(self.path / QUESTIONS, questions.to_parquet(index=False))
        for name, table in tables.items():
            write_bytes(self.path / TABLES / f"{name}.parquet", table.to_parquet(index=False))
        write_json(self.path / "timings.json", self.seconds)
        write_json(self.path / SUMMARY, {"format": FORMAT} | summary | {"tables": sorted(tables)})

    def _check_owner(self) -> None:
        if (self.path / MANIFEST).is_file():
            stored = read_manifest(self.path / MANIFEST).get("identity", {})
            differences = [
                f"{name} is {stored.get(name)!r:.60} there and {value!r:.60} here"
                for name, value in self._identity.items()
                if stored.get(name) != value
            ]
            if differences:
                raise RivalryError(
                    f"{self.path} holds another study: {'; '.join(differences[:6])}. Choose another --out."
                )
        elif self.path.is_file() or any(
            entry.name not in (_LOCK, ".DS_Store") and entry.suffix != PARTIAL for entry in self.path.glob("*")
        ):
            raise RivalryError(f"{self.path} exists, and is not a run folder. Choose another --out.")


def _write(path: Path, stage: Stage, seconds: float) -> None:
    with atomically(path) as draft:
        write_json(draft / "values.json", stage.values)
        for name, table in stage.tables.items():
            table.to_parquet(draft / f"{name}.parquet", index=False)
        arrays = {name: np.ascontiguousarray(array) for name, array in stage.arrays.items()}
        (draft / "arrays.safetensors").write_bytes(save(arrays))
        write_json(draft / _RECEIPT, {"digest": _content_digest(draft), "seconds": round(seconds, 2)})


def _content_digest(path: Path) -> str:
    files = (file for file in path.glob("[!.]*") if file.name != _RECEIPT)
    return digest_files(files, whole=True)


def _is_whole(path: Path) -> bool:
    try:
        return read_json(path / _RECEIPT)["digest"] == _content_digest(path)
    except (OSError, ValueError, KeyError):
        return False
