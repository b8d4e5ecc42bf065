"""The SAEs of a Hugging Face repository. Weights are downloaded only for those that are chosen."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from rivalry.errors import RivalryError, first_line
from rivalry.sae.entries import Entry
from rivalry.sae.folders import entry_of
from rivalry.sae.formats import SPARSIFY, read_config
from rivalry.sae.parts import CONFIG, WEIGHTS
from rivalry.sae.releases import all_published


def entries_on_hub(repository: str, ids: Sequence[str]) -> list[Entry]:
    """Each is named by its path. A repository that SAELens doesn't list must be in SAELens's or sparsify's format."""
    listed = [sae.entry(sae.path) for sae in all_published() if sae.repository.lower() == repository.lower()]
    if listed and {entry.name for entry in listed} >= set(ids):
        return listed
    configs = [f"{name}/{CONFIG}" for name in ids] or [CONFIG, f"*/{CONFIG}"]
    try:
        root = Path(snapshot_download(repository, allow_patterns=[*configs, "config.json", "*/config.json"]))
    except Exception as error:  # the Hub's errors share no base with the network's
        raise RivalryError(
            f"The SAE {repository} is not a folder or a SAELens release, and the Hub did not give it: {why_not_read(error)}"
        ) from error
    entries = []
    for config in sorted(root.rglob(CONFIG)):
        file = config.with_name(WEIGHTS if "d_sae" in read_config(config) else SPARSIFY)
        if entry := entry_of(file, root):
            fetch = partial(hf_hub_download, repository, file.relative_to(root).as_posix(), revision=root.name)
            name = repository if config.parent == root else entry.name
            entries.append(replace(entry, name=name, read=partial(_fetch_and_read, fetch, entry.read), file=None))
    if not entries:
        raise RivalryError(f"{repository} holds no SAE{f' {ids[0]}' if ids else ''} in SAELens's or sparsify's format.")
    return entries


def why_not_read(error: Exception) -> str:
    """The first line of these two errors gives only a status code."""
    if isinstance(error, GatedRepoError):
        return "the repository is gated. Accept its licence on the Hub, then run `hf auth login` or set HF_TOKEN."
    if isinstance(error, RepositoryNotFoundError):
        return "there is no such repository. If it is private, run `hf auth login` or set HF_TOKEN."
    return first_line(error)


def _fetch_and_read(fetch: Callable[[], object], read: Callable[[], Any]) -> Any:
    fetch()
    return read()
