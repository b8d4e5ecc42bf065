"""What runs on a worker. It finds the model for itself, or is sent a folder that it lacks."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rivalry.engine.checkpoint import find_checkpoint, model_files
from rivalry.errors import RivalryError
from rivalry.store.digests import digest_files
from rivalry.store.files import cache_root
from rivalry.workers.local import Build, Job

_PIECE_BYTES = 64 * 2**20
_OTHER_FILES = {".txt", ".jinja", ".tiktoken", ".py"}


@dataclass(frozen=True)
class Source:
    """A checkpoint as another machine can find it."""

    name: str
    revision: str
    device: str
    dtype: str
    remote_code: bool

    def pieces(self) -> Iterator[tuple[str, int, bytes]]:
        """A local folder's files. Those in the fingerprint come last, so that it matches only a whole copy."""
        folder = Path(self.name)
        others = [path for path in folder.iterdir() if path.suffix in _OTHER_FILES]
        for path in others + model_files(folder):
            with path.open("rb") as file:
                for offset in range(0, path.stat().st_size or 1, _PIECE_BYTES):
                    yield path.name, offset, file.read(_PIECE_BYTES)


class Worker:
    def __init__(self, source: Source, build: Build) -> None:
        self._source, self._build = source, build
        self._copy = cache_root() / "models" / source.revision
        self._model: Any = None

    def has_model(self, wanted_version: str) -> bool:
        if (own := version("feature-rivalry")) != wanted_version:
            raise RivalryError(f"A worker has feature-rivalry {own}, and this machine has {wanted_version}.")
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
            own = self._source
            name = self._find_model() or own.name
            self._model = self._build(find_checkpoint(name, own.revision, own.device, own.dtype, own.remote_code))
        steps: list[int] = []
        return job(self._model, advance=steps.append), sum(steps)

    def _find_model(self) -> str | Path | None:
        source = self._source
        if not Path(source.name).is_absolute():
            return source.name
        for folder in (Path(source.name), self._copy):
            if folder.is_dir() and digest_files(model_files(folder)) == source.revision:
                return folder
        return None
