"""The SAEs in a folder. One that is a download of a release gets what SAELens's list says of it."""

import re
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any
from unittest.mock import patch

from huggingface_hub.errors import EntryNotFoundError

from rivalry.errors import RivalryError
from rivalry.sae.entries import Entry
from rivalry.sae.formats import FORMATS, read_config
from rivalry.sae.hooks import Site, refused
from rivalry.sae.parts import CONFIG, WEIGHTS, Parts
from rivalry.sae.releases import Published, all_published
from rivalry.store.files import PARTIAL

# Where each of SAELens's loaders finds the weights, under the listed path. For the others that path is the file.
_WEIGHTS_OF_LOADER = {
    "sae_lens": WEIGHTS,
    "gemma_2": "params.npz",
    "gemma_2_transcoder": "params.npz",
    "gemma_3": "params.safetensors",
    "llama_scope": "checkpoints/final.safetensors",
    "llama_scope_r1_distill": WEIGHTS,
    "dictionary_learning_1": "ae.pt",
    "temporal": "latest_ckpt.safetensors",
}
_SELF_DESCRIBED = ("sae_lens", "gemma_2", "gemma_2_transcoder", "gemma_3")
_SUFFIXES = (".safetensors", ".npz", ".pt", ".pth")
_redirecting = threading.Lock()


def entries_in(path: Path) -> list[Entry]:
    """`path` is a folder of SAEs at any depth, or one SAE's weights."""
    root = path.parent if path.is_file() else path
    files = [path] if path.is_file() else sorted(file for file in root.rglob("*") if file.suffix in _SUFFIXES)
    files = [file for file in files if file.is_file() and not file.parent.name.endswith(PARTIAL)]
    if entries := [entry for file in files if (entry := entry_of(file, root))]:
        return entries
    raise RivalryError(
        f"{path} holds no SAE: it is no download of a SAELens release, and there is no {', '.join(FORMATS)} in it."
    )


def entry_of(file: Path, root: Path) -> Entry | None:
    """None for a file that is no SAE's weights."""
    if file.name == WEIGHTS and _is_saved_here(file.parent):  # reading SAELens's list takes over a second
        return FORMATS[WEIGHTS](file, _name(file.parent, root))
    tails = (file.parts[start:] for start in range(len(file.parts)))
    candidates = [sae for tail in tails for sae in _published_by_file().get(tail, ())]
    named = [sae for sae in candidates if _names_repository(file, sae)]
    # Some transcoders are listed as no more than layer_0.safetensors, which could be anything.
    likely = named or [sae for sae in candidates if "transcoder" not in sae.loader]
    if foreign := [sae for sae in likely if sae.loader not in _SELF_DESCRIBED]:
        return _foreign_entry(file, root, foreign)
    if file.name not in FORMATS:
        return None
    entry = FORMATS[file.name](file, _name(file.parent, root))
    if not named and file.name == WEIGHTS:
        named = [sae for sae in candidates if sae.may_be(read_config(file.with_name(CONFIG)))]
    if not named:  # Gemma Scope 2's names say l0_big, which is about the same number in each of its releases
        return replace(entry, l0=entry.l0 or next((sae.l0 for sae in candidates if sae.loader == "gemma_3"), None))
    sae = named[0]
    site = entry.site if entry.site != Site() else sae.site
    read = partial(_completed, entry.read, sae)
    return replace(entry, site=site, read=read, model=sae.model, l0=sae.l0, listed_at=sae.listed_at)


def _is_saved_here(folder: Path) -> bool:
    return re.fullmatch(r"layer_\d+", folder.name) is not None and "metadata" in read_config(folder / CONFIG)


def _foreign_entry(file: Path, root: Path, candidates: list[Published]) -> Entry:
    sae = candidates[0]
    repository = file.parents[len(_weights_of(sae).parts) - 1]
    entry = replace(sae.entry(_name(repository / sae.path, root)), page=None, file=file)
    if len({other.repository for other in candidates}) > 1 and not entry.site.refusal:
        names = ", ".join(list(dict.fromkeys(other.release for other in candidates))[:3])
        return replace(entry, site=refused(f"fits several releases. Name its folder after the right one ({names})"))
    return replace(entry, read=partial(_read_as_release, sae, repository))


def _read_as_release(sae: Published, repository: Path) -> Parts:
    """SAELens reads these formats only from the Hub, so its own loader is handed the folder's files."""
    from sae_lens.loading import pretrained_sae_loaders as loaders

    thread = threading.current_thread()

    def find(repo_id: str, filename: str, **options: Any) -> str:
        if threading.current_thread() is not thread:
            return download(repo_id, filename, **options)
        if not (file := repository / options.get("subfolder", "") / filename).is_file():
            raise EntryNotFoundError(f"{file} is missing")
        return str(file)

    with _redirecting:
        download = loaders.hf_hub_download
        with patch.object(loaders, "hf_hub_download", find):
            return sae.download()


def _completed(read: Callable[[], Any], sae: Published) -> Parts:
    return sae.complete(read())


def _name(place: Path, root: Path) -> str:
    return place.relative_to(root).as_posix() if root in place.parents else place.name


def _names_repository(file: Path, sae: Published) -> bool:
    """As git, the Hub's cache (models--owner--name) or a user names a download."""
    folders = {folder.lower().rpartition("--")[2] for folder in file.parts}
    return not folders.isdisjoint([sae.release.lower(), sae.repository.lower().partition("/")[2]])


def _weights_of(sae: Published) -> PurePosixPath:
    return PurePosixPath(sae.path, _WEIGHTS_OF_LOADER.get(sae.loader, ""))


@cache
def _published_by_file() -> dict[tuple[str, ...], list[Published]]:
    index = defaultdict(list)
    for sae in all_published():
        index[_weights_of(sae).parts].append(sae)
    return index
