"""What is known of an SAE before its weights are read, and the choice of one for each layer."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rivalry.errors import RivalryError
from rivalry.sae.hooks import Site
from rivalry.sae.parts import Parts
from rivalry.sae.sae import Sae

_MOST_LAYERS = 13
_PAPER_L0 = 71


@dataclass(frozen=True)
class Entry:
    name: str
    """Its id in the source."""
    site: Site
    read: Callable[[], Parts | Sae]
    model: str | None = None
    l0: float | None = None
    """How many features it keeps active on a token, by its makers' account."""
    page: str | None = None
    """Neuronpedia's id for exactly these weights."""
    file: Path | None = None
    """Its weights, where they lie in a folder."""
    listed_at: float = math.inf
    """Its place in SAELens's list. That settles ties, so that a release and its download choose alike."""


def l0_in_name(name: str) -> float | None:
    match = re.search(r"l0_(\d+)", name)
    return float(match[1]) if match else None


def choose(source: str, entries: Sequence[Entry], layers: Sequence[int] | None, named: bool) -> dict[int, Entry]:
    """One for each of `layers`, or for up to 13 that are evenly spread. Entries that the user `named` all count."""
    if len(entries) == 1 and entries[0].site == Site() and layers and len(layers) == 1:
        entries = [replace(entries[0], site=Site(layers[0]))]
    best: dict[int, Entry] = {}
    for entry in sorted(entries, key=_distance_from_paper):
        if (layer := entry.site.layer) is not None and best.setdefault(layer, entry) is not entry and named:
            raise RivalryError(f"The SAEs {best[layer].name} and {entry.name} are both for layer {layer}. Give one.")
    if (unusable := [entry for entry in entries if entry.site.layer is None]) and (named or not best):
        reason = (
            unusable[-1].site.refusal
            or "nothing in it or in its name gives a layer, so name the one that it reads, by layer= or --layers"
        )
        raise RivalryError(f"The SAE {describe(unusable[-1], source)} can't be used: {reason}.")
    if missing := [layer for layer in layers or () if layer not in best]:
        have = ", ".join(map(str, sorted(best)))
        raise RivalryError(f"{source} has no SAE for the output of block {missing[0]}. It has {have}.")
    step = 1 if named else math.ceil(len(best) / _MOST_LAYERS)
    return {layer: best[layer] for layer in sorted(layers or sorted(best)[::step])}


def describe(entry: Entry, source: str) -> str:
    return entry.name if entry.name == source else f"{entry.name} of {source}"


def _distance_from_paper(entry: Entry) -> tuple[bool, bool, float, float]:
    """The paper took the SAE of width 16k with L0 nearest to 71. A checkpoint from part-way through training is last."""
    is_16k = re.search(r"(?<!\d)16k", entry.name)
    distance = abs(entry.l0 - _PAPER_L0) if entry.l0 else math.inf
    return "_step_" in entry.name, not is_16k, distance, entry.listed_at
