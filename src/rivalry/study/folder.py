"""The run folder. It holds one study: its stages, and the results that are put together from them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import JsonValue

from rivalry import progress
from rivalry.errors import RivalryError
from rivalry.results.run import CONTENTS, KEPT_SAES, MANIFEST
from rivalry.results.summary import Manifest
from rivalry.store.digests import digest
from rivalry.store.files import (
    FORMAT,
    check_writable,
    holds_files,
    name_differences,
    read_record,
    write_bytes,
    write_json,
)
from rivalry.store.stages import Stages
from rivalry.study.setup import Setup

_FINGERPRINTS = {"model", "questions", "sae"}
_TRAINING = {"sae_width", "sae_k", "sae_steps"}


class RunFolder(Stages):
    """The folder of the study that `manifest` describes. One that holds any other study is refused."""

    def __init__(self, path: Path, manifest: Manifest) -> None:
        super().__init__(path)
        self._manifest = manifest
        self.resumes = self._stored_format() == FORMAT
        check_writable(path)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the folder, and make it this study's."""
        with self.locked():
            stored = self._stored_format()  # again, since another run may have come first
            if stored != FORMAT:
                if stored:
                    self._set_aside(self.path / f"format-{stored}")
                write_json(self.path / MANIFEST, self._manifest)
            yield

    def _stored_format(self) -> int | None:
        if not (self.path / MANIFEST).is_file():
            if holds_files(self.path):
                raise RivalryError(f"{self.path} exists, and is not a run folder. Choose another --out.")
            return None
        manifest = read_record(self.path / MANIFEST, Manifest)
        stored, wanted = manifest["identity"], self._manifest["identity"]
        if manifest["format"] < FORMAT:  # its fingerprints were taken in another way, and it knew fewer options
            known = stored.keys() - _FINGERPRINTS - {"sae_steps"}  # its trainer needed more steps
            stored, wanted = (
                {name: value for name, value in identity.items() if name in known} | {"model": _model_name(identity)}
                for identity in (stored, wanted)
            )
        if self._manifest["identity"]["sae"]:  # nothing is trained, so how it would be makes no difference
            wanted = {name: value for name, value in wanted.items() if name not in _TRAINING}
        if differences := name_differences(stored, wanted):
            raise RivalryError(f"{self.path} holds another study: {differences}. Choose another --out.")
        return manifest["format"]

    def _set_aside(self, archive: Path) -> None:
        """Move an older format's results, whose answers and grades followed other rules.

        The old manifest stays until ours replaces it, so a run that is killed here carries on from here.
        """
        names = [name for name in CONTENTS if (self.path / name).exists()]
        if taken := [name for name in names if (archive / name).exists()]:
            raise RivalryError(f"The older results in {self.path} can't be set aside: {archive / taken[0]} exists.")
        progress.note(
            f"An older version graded the study in {self.path}, so it runs afresh. {archive} keeps the old one."
        )
        write_bytes(archive / MANIFEST, (self.path / MANIFEST).read_bytes())
        for name in names:
            (self.path / name).rename(archive / name)


@contextmanager
def claim_folder(setup: Setup) -> Iterator[RunFolder]:
    """The study's folder, locked. A new study touches it only once the model and the SAEs have loaded."""
    folder = RunFolder(setup.settings.out or _default_path(setup), setup.manifest)
    progress.note(setup.question_set.describe())
    if reserved := len(setup.question_set.questions) - len(setup.questions):
        progress.note(f"{reserved:,} of them are in the SAEs' corpus, and are not measured.")
    if not folder.resumes:
        setup.prepare()
    with folder.claimed():
        setup.keep_saes(folder.path / KEPT_SAES)
        yield folder


def _model_name(identity: dict[str, JsonValue]) -> str:
    """An identity names its model as "FINGERPRINT (NAME)"."""
    return str(identity.get("model")).partition(" (")[2].removesuffix(")")


def _default_path(setup: Setup) -> Path:
    names = f"{Path(setup.checkpoint.name).name}-{Path(setup.question_set.name).stem}"
    return Path("runs", re.sub(r"[^\w.]+", "-", names.lower()) + "-" + digest(setup.identity)[:8])
