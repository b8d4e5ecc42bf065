"""The run folder. It holds one study: its stages, and the results that are put together from them."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rivalry import progress
from rivalry.errors import RivalryError
from rivalry.results.run import MANIFEST
from rivalry.store.digests import digest
from rivalry.store.files import (
    FORMAT,
    check_writable,
    holds_files,
    name_differences,
    read_manifest,
    write_json,
)
from rivalry.store.stages import Stages
from rivalry.study.setup import Setup


class RunFolder(Stages):
    def __init__(self, path: Path, identity: dict[str, Any], in_format_1: Callable[[], dict[str, Any]] = dict) -> None:
        """`identity` is all that decides the results. A folder with any other is refused."""
        super().__init__(path)
        self._identity, self._in_format_1 = identity, in_format_1
        self._check_owner()
        check_writable(path)

    @contextmanager
    def claimed(self, record: dict[str, Any]) -> Iterator[None]:
        with self.locked():
            self._check_owner()
            if not (self.path / MANIFEST).exists():
                write_json(self.path / MANIFEST, {"format": FORMAT, "identity": self._identity} | record)
            yield

    def _check_owner(self) -> None:
        if (self.path / MANIFEST).is_file():
            manifest = read_manifest(self.path / MANIFEST, identity=dict)
            wanted = self._identity | (self._in_format_1() if manifest["format"] == 1 else {})
            if differences := name_differences(manifest["identity"], wanted):
                raise RivalryError(f"{self.path} holds another study: {differences}. Choose another --out.")
        elif holds_files(self.path):
            raise RivalryError(f"{self.path} exists, and is not a run folder. Choose another --out.")


@contextmanager
def claim_folder(setup: Setup) -> Iterator[RunFolder]:
    """The study's folder, locked. A new one is made only once the model and the SAEs have loaded."""
    folder = RunFolder(setup.settings.out or _default_path(setup), setup.identity, setup.format_1_identity)
    progress.note(setup.question_set.describe())
    if reserved := len(setup.question_set.questions) - len(setup.questions):
        progress.note(f"{reserved:,} of them are in the SAEs' corpus, and are not measured.")
    if not (folder.path / MANIFEST).exists():
        setup.prepare()
    with folder.claimed(setup.record):
        yield folder


def _default_path(setup: Setup) -> Path:
    names = f"{Path(setup.checkpoint.name).name}-{Path(setup.question_set.name).stem}"
    return Path("runs", re.sub(r"[^\w.]+", "-", names.lower()) + "-" + digest(setup.identity)[:8])
