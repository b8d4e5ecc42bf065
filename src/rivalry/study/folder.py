"""The run folder. It holds one study: its stages, and the results that are put together from them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from safetensors.numpy import save

from rivalry.errors import RivalryError
from rivalry.results.run import FEATURES, MANIFEST, QUESTIONS, SUMMARY, TABLES, to_arrays
from rivalry.store.files import (
    FORMAT,
    check_writable,
    holds_files,
    name_differences,
    read_manifest,
    write_bytes,
    write_json,
)
from rivalry.store.stages import Stages


class RunFolder(Stages):
    def __init__(self, path: Path, identity: dict[str, Any]) -> None:
        """`identity` is all that decides the results. A folder with any other is refused."""
        super().__init__(path)
        self._identity = identity
        self._check_owner()
        check_writable(path)

    @contextmanager
    def claimed(self, record: dict[str, Any]) -> Iterator[None]:
        with self.locked():
            self._check_owner()
            if not (self.path / MANIFEST).exists():
                write_json(self.path / MANIFEST, {"format": FORMAT, "identity": self._identity} | record)
            yield

    def publish(
        self,
        summary: dict[str, Any],
        questions: pd.DataFrame,
        tables: dict[str, pd.DataFrame],
        features: dict[int, Any],
    ) -> None:
        for layer, matrix in features.items():
            write_bytes(self.path / FEATURES / f"layer_{layer}.safetensors", save(to_arrays(matrix)))
        write_bytes(self.path / QUESTIONS, questions.to_parquet(index=False))
        for name, table in tables.items():
            write_bytes(self.path / TABLES / f"{name}.parquet", table.to_parquet(index=False))
        write_json(self.path / "timings.json", self.seconds)
        write_json(self.path / SUMMARY, {"format": FORMAT} | summary | {"tables": sorted(tables)})

    def _check_owner(self) -> None:
        if (self.path / MANIFEST).is_file():
            stored = read_manifest(self.path / MANIFEST, identity=dict)["identity"]
            if differences := name_differences(stored, self._identity):
                raise RivalryError(f"{self.path} holds another study: {differences}. Choose another --out.")
        elif holds_files(self.path):
            raise RivalryError(f"{self.path} exists, and is not a run folder. Choose another --out.")
