"""From what a user names or passes, to loaded SAEs that suit the model."""

import difflib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import torch

from rivalry.engine.checkpoint import Checkpoint
from rivalry.errors import RivalryError
from rivalry.sae.entries import Entry, choose, describe
from rivalry.sae.folders import entries_in
from rivalry.sae.hooks import Site, site_of_config
from rivalry.sae.hub import entries_on_hub, why_not_read
from rivalry.sae.models import is_other_model
from rivalry.sae.parts import parts_of
from rivalry.sae.releases import releases
from rivalry.sae.sae import Gate, Sae
from rivalry.sae.trained import MANIFEST, is_damaged
from rivalry.store.digests import digest
from rivalry.store.files import read_manifest


def load_sae(
    source: Any, layer: int | None = None, *, id: str | None = None, device: str | torch.device | None = None
) -> Sae:
    """One SAE of a SAELens release, a folder or a Hub repository, or a copy of a SAELens object.

    `layer` is the block whose output it reads, and may be left out where the source has only one.
    `id` chooses among several for a layer. By default an object keeps its device, and the rest go to the CPU.
    """
    layer, entry = _only(source, layer, [id] if id else [])
    return _read(entry, _label(source), layer, device)


class SaeSource:
    """One SAE for each of some layers of a model. They are large, so each loads on demand.

    The source is anything that `load_sae` takes, a list of such, or a dict of them by layer.
    """

    def __init__(
        self, source: Any, checkpoint: Checkpoint, layers: Sequence[int] | None = None, ids: Sequence[str] = ()
    ) -> None:
        self._label, self._checkpoint = _label(source), checkpoint
        self._entries = _choose(source, layers, ids)
        self.ids = {layer: entry.name for layer, entry in self._entries.items()}
        self.name = _title(source, list(self.ids.values()))
        """For reports, so without a folder's path."""
        self._fingerprints: dict[int, str] = {}
        self._stamps: dict[int, object] = {}
        for layer, entry in self._entries.items():
            if layer >= checkpoint.depth:
                raise RivalryError(
                    f"The SAE {entry.name} is for layer {layer}, "
                    f"but {checkpoint.name} has layers 0 to {checkpoint.depth - 1}."
                )
            if is_other_model(entry.model, checkpoint.name, checkpoint.config):
                raise RivalryError(
                    f"The SAE {describe(entry, self._label)} was trained on {entry.model}, "
                    f"and {checkpoint.name} is neither that model nor a variant of it."
                )

    @property
    def fingerprint(self) -> str:
        """Names the whole weights and all that changes the features, wherever they lie. It loads each SAE once."""
        for layer in self.ids.keys() - self._fingerprints.keys():
            self.load(layer)
        return digest(sorted(self._fingerprints.items()))

    @property
    def trained_on(self) -> set[str]:
        """The keys of the questions in the corpus of SAEs that were trained here."""
        manifests = filter(None, map(_manifest, self._entries.values()))
        return {key for path in manifests for key in read_manifest(path, question_keys=list)["question_keys"]}

    def neuronpedia_page(self, layer: int) -> str | None:
        """Only where SAELens lists a page for the very same file: any other would describe other features."""
        page = self._entries[layer].page
        return page and f"https://neuronpedia.org/{page}"

    def check(self, gate: Gate) -> bool:
        """Load each once, so that a wrong one is refused before long work. Says whether they need a BOS token."""
        needs_bos = [self.load(layer, gate).needs_bos for layer in self.ids]
        return any(needs_bos)

    def load(self, layer: int, gate: Gate = "own") -> Sae:
        entry, checkpoint = self._entries[layer], self._checkpoint
        sae, stamp = _read(entry, self._label, layer, checkpoint.device), _stamp(entry)
        if sae.width != checkpoint.width:
            raise RivalryError(
                f"The SAE {sae.name} takes width {sae.width}, but {checkpoint.name} has width {checkpoint.width}."
            )
        if self._stamps.get(layer) != stamp:  # hashing at every load would take as long as the loading
            if self._fingerprints.setdefault(layer, sae.fingerprint) != sae.fingerprint:
                raise RivalryError(f"The SAE {describe(entry, self._label)} changed while it was in use. Run again.")
            self._stamps[layer] = stamp
        return sae.with_gate(gate)


def _choose(source: Any, layers: Sequence[int] | None, ids: Sequence[str]) -> dict[int, Entry]:
    entries = _entries(source, ids)
    by_name = {entry.name: entry for entry in entries}
    if unknown := [name for name in ids if name not in by_name]:
        nearest = difflib.get_close_matches(unknown[0], by_name, n=1, cutoff=0)[0]
        raise RivalryError(f"{_label(source)} has no SAE {unknown[0]}. It has, for one, {nearest}.")
    offered = [by_name[name] for name in dict.fromkeys(ids)] or entries
    return choose(_label(source), offered, layers, named=bool(ids) or not _is_name(source))


def _only(source: Any, layer: Any, ids: Sequence[str] = ()) -> tuple[int, Entry]:
    if layer is not None and not (isinstance(layer, Integral) and int(layer) >= 0):
        raise RivalryError(f"A layer is a block's number, from 0, not {layer!r}.")
    chosen = _choose(source, None if layer is None else [int(layer)], ids)
    if len(chosen) > 1:
        raise RivalryError(f"{_label(source)} has SAEs for several layers. Name one, as in layer={min(chosen)}.")
    return chosen.popitem()


def _entries(source: Any, ids: Sequence[str]) -> list[Entry]:
    if _is_path(source):
        return entries_in(_absolute(source))
    if _is_name(source):
        return _published(str(source), ids)
    if isinstance(source, Sae):
        return [Entry(source.name, Site(source.layer), lambda: source, source.model_name)]
    if isinstance(source, Mapping | list | tuple) and source:
        items = source.items() if isinstance(source, Mapping) else ((None, item) for item in source)
        return [replace(entry, site=Site(layer)) for layer, entry in (_only(item, key) for key, item in items)]
    if _is_saelens(source):
        site = site_of_config(source.cfg.to_dict())
        return [Entry(_label(source), site, partial(parts_of, source), source.cfg.metadata.model_name)]
    raise RivalryError(f"An SAE is a release, a folder, a Hub repository or a SAELens object, not {source!r:.60}.")


def _published(name: str, ids: Sequence[str]) -> list[Entry]:
    if name in releases():
        return [sae.entry(sae.id) for sae in releases()[name]]
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        return entries_on_hub(name, ids)
    near = difflib.get_close_matches(name, releases(), n=1)
    hint = f" Did you mean {near[0]}?" if near else ""
    raise RivalryError(f"The SAE {name} is neither a folder nor a SAELens release.{hint}")


def _read(entry: Entry, source: str, layer: int, device: str | torch.device | None) -> Sae:
    described = describe(entry, source)
    if manifest := _manifest(entry):
        read_manifest(manifest)  # refuses a newer format
        if is_damaged(manifest.parent):
            raise RivalryError(f"The SAE {described} is damaged. Run the command that trained it again.")
    try:
        parts = entry.read()
        if isinstance(parts, Sae):
            return parts if device is None else parts.to(device)
        site = site_of_config(parts.config)  # a release's id was all that was known until now
        if site.refusal or site.layer not in (None, layer):
            reason = site.refusal or f"it reads the output of block {site.layer}, not of block {layer}"
            raise RivalryError(f"The SAE {described} can't be used: {reason}.")
        return Sae(parts, entry.name, layer, device)
    except RivalryError:
        raise
    except Exception as error:  # a damaged or unusual file may raise anything
        raise RivalryError(f"Can't load the SAE {described}: {why_not_read(error)}") from error


def _label(source: Any) -> str:
    """What messages call the source."""
    if _is_name(source):
        return str(source)
    if isinstance(source, Sae):
        return source.name
    if _is_saelens(source):
        model = Path(source.cfg.metadata.model_name or "SAELens").name
        return " ".join(filter(None, [model, source.cfg.metadata.hook_name, source.cfg.architecture()]))
    return "the SAEs given"


def _title(source: Any, ids: list[str]) -> str:
    if _is_name(source):
        return _absolute(source).name if _is_path(source) else str(source)
    first, *others = dict.fromkeys(ids)
    return f"{first} and {len(others)} more" if others else first


def _absolute(path: str | Path) -> Path:
    """Links are not followed: in the Hub's cache they lead to files that are named by their hash."""
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def _is_name(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_path(source: Any) -> bool:
    return _is_name(source) and source != "" and Path(source).expanduser().exists()


def _is_saelens(source: object) -> bool:
    from sae_lens import SAE

    return isinstance(source, SAE)


def _manifest(entry: Entry) -> Path | None:
    return path if entry.file and (path := entry.file.with_name(MANIFEST)).exists() else None


def _stamp(entry: Entry) -> list[tuple[int, int]]:
    """Changes whenever the SAE's files are written."""
    files = [entry.file, *sorted(entry.file.parent.glob("*.json"))] if entry.file else []
    return [(status.st_size, status.st_ctime_ns) for status in map(Path.stat, files)]
