"""What runs on a worker. It finds the model for itself, or is sent a folder that it lacks."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rivalry.engine.checkpoint import find_checkpoint
from rivalry.engine.fingerprints import model_files
from rivalry.errors import RivalryError
from rivalry.store.digests import digest_weights
from rivalry.store.files import cache_root
from rivalry.workers.local import Build, Job

_PIECE_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Source:
    """A checkpoint as another machine can find it."""

    name: str
    revision: str
    device: str
    dtype: str
    remote_code: bool

    def pieces(self) -> Iterator[tuple[str, int, bytes]]:
        """A local folder's files."""
        for path in model_files(Path(self.name), self.remote_code):
            with path.open("rb") as file:
                for offset in range(0, path.stat().st_size or 1, _PIECE_BYTES):
                    yield path.name, offset, file.read(_PIECE_BYTES)


class Worker:
    def __init__(self, source: Source, build: Build) -> None:
        self._source, self._build = source, build
        self._copy = cache_root() / "models" / source.revision
        self._model: Any = None

    def has_model(self, wanted_version: str) -> bool:
        if (installed := version("feature-rivalry")) != wanted_version:
            raise RivalryError(f"A worker has feature-rivalry {installed}, and this machine has {wanted_version}.")
        return self._find_model() is not None

    def receive(self, name: str, offset: int, content: bytes) -> None:
        self._copy.mkdir(parents=True, exist_ok=True)
        (self._copy / name).touch()
        with (self._copy / name).open("r+b") as file:
            file.seek(offset)
            file.write(content)

    def run(self, job: Job) -> tuple[Any, int]:
        """The job's result, and how far it would have moved a progress bar."""
        if self._model is None:
            source = self._source
            name = self._find_model() or source.name
            checkpoint = find_checkpoint(name, source.revision, source.device, source.dtype, source.remote_code)
            if checkpoint.revision != source.revision:
                raise RivalryError(f"A worker has another version of {source.name} than this machine has.")
            self._model = self._build(checkpoint)
        steps: list[int] = []
        return job(self._model, advance=steps.append), sum(steps)

    def _find_model(self) -> str | Path | None:
        source = self._source
        if not Path(source.name).is_absolute():
            return source.name
        for folder in (Path(source.name), self._copy):
            # An adapter's revision goes on with its base model's.
            if folder.is_dir() and source.revision.startswith(digest_weights(model_files(folder, source.remote_code))):
                return folder
        return None
