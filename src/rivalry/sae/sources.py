"""Finding and loading SAEs: SAELens releases, and folders in SAELens's, sparsify's or Gemma Scope's format."""

import difflib
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rivalry.engine.checkpoint import Checkpoint
from rivalry.errors import RivalryError, first_line
from rivalry.sae.sae import Gate, Sae, layer_of
from rivalry.store.digests import digest_files
from rivalry.store.files import PARTIAL, read_json, read_manifest

MANIFEST = "rivalry-sae.json"
_SAELENS, _SPARSIFY, _GEMMA_SCOPE = "sae_weights.safetensors", "sae.safetensors", "params.npz"
_MOST_LAYERS = 13
_PAPER_L0 = 71


class SaeSource:
    """A release or a folder, with one SAE chosen for each layer. They are large, so each loads on demand."""

    def __init__(
        self, source: str | Path, checkpoint: Checkpoint, layers: Sequence[int] | None = None, ids: Sequence[str] = ()
    ) -> None:
        self._source, self._checkpoint = str(source), checkpoint
        path = Path(source).expanduser()
        self._files = _weight_files(path) if path.exists() else {}
        if self._files:
            places = {name: _layer_of_file(file) for name, file in self._files.items()}
        else:
            places = {name: _layer_in_name(name) for name in _release_ids(self._source, ids)}
        if unknown := [name for name in ids if name not in places]:
            raise RivalryError(f"{source} has no SAE {unknown[0]}. It has, for one, {next(iter(places))}.")
        self.ids = self._choose({name: places[name] for name in ids or places}, layers)

    @property
    def fingerprint(self) -> str:
        """Names the weights, wherever they lie."""
        return digest_files(self._files[name] for name in self.ids.values()) if self._files else self._source

    @property
    def trained_on(self) -> set[str]:
        """The keys of the questions in the corpus of SAEs that were trained here."""
        manifests = [self._files[name].with_name(MANIFEST) for name in self.ids.values() if self._files]
        return {
            key
            for path in manifests
            if path.exists()
            for key in read_manifest(path, question_keys=list)["question_keys"]
        }

    def neuronpedia_page(self, layer: int) -> str | None:
        """Only where SAELens lists a page for the very same file: any other would describe other features."""
        if self._files or self._source not in (releases := _releases()):
            return None
        own = releases[self._source]
        file = (own.repo_id, own.saes_map[self.ids[layer]])
        pages = (
            release.neuronpedia_id[name]
            for release in releases.values()
            for name, path in release.saes_map.items()
            if (release.repo_id, path) == file
        )
        return next((f"https://neuronpedia.org/{page}" for page in pages if page), None)

    def check(self, gate: Gate) -> bool:
        """Load each once, so that a wrong one is refused before long work. Says whether they need a BOS token."""
        needs_bos = [self.load(layer, gate).needs_bos for layer in self.ids]
        return any(needs_bos)

    def load(self, layer: int, gate: Gate = "own") -> Sae:
        from sae_lens import SAE

        name = self.ids[layer]
        if self._files and (manifest := self._files[name].with_name(MANIFEST)).exists():
            read_manifest(manifest)  # refuses a newer format
            if is_damaged(manifest.parent):
                raise RivalryError(
                    f"The SAE {name} of {self._source} is damaged. Run the command that trained it again."
                )
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "\nThis SAE has non-empty")  # Sae does the centring
                sae = _load_file(self._files[name]) if self._files else SAE.from_pretrained(self._source, name)
        except Exception as error:  # a damaged or unusual file may raise anything
            raise RivalryError(f"Can't load the SAE {name} of {self._source}: {first_line(error)}") from error
        return Sae(sae, name, layer, self._checkpoint, gate)

    def _choose(self, places: dict[str, int | str], layers: Sequence[int] | None) -> dict[int, str]:
        best: dict[int, str] = {}
        for name in sorted(places, key=_distance_from_paper):
            if isinstance(layer := places[name], int):
                best.setdefault(layer, name)
        if not best:
            name, reason = next(iter(places.items()))
            raise RivalryError(f"The SAE {name} of {self._source} can't be used: {reason}.")
        if missing := [layer for layer in layers or () if layer not in best]:
            have = ", ".join(map(str, sorted(best)))
            raise RivalryError(f"{self._source} has no SAE for the output of block {missing[0]}. It has {have}.")
        chosen = sorted(layers or sorted(best)[:: -(-len(best) // _MOST_LAYERS)])
        if chosen[-1] >= self._checkpoint.depth:
            raise RivalryError(
                f"The SAE {best[chosen[-1]]} is for layer {chosen[-1]}, "
                f"but {self._checkpoint.name} has layers 0 to {self._checkpoint.depth - 1}."
            )
        return {layer: best[layer] for layer in chosen}


def weights_digest(folder: Path) -> str:
    return digest_files([folder / _SAELENS], whole=True)


def is_damaged(folder: Path) -> bool:
    """For an SAE that was trained here. Its manifest need not have a digest."""
    try:
        found = weights_digest(folder)
        manifest, config = read_json(folder / MANIFEST), read_json(folder / "cfg.json")
        return manifest.get("weights", found) != found or "recipe" not in manifest or "d_in" not in config
    except (OSError, ValueError, AttributeError, TypeError):
        return True


def _distance_from_paper(name: str) -> tuple[bool, int]:
    """Among several SAEs for a layer, the paper took the one of width 16k with L0 nearest to 71."""
    sparsity = re.search(r"l0_(\d+)", name)
    return "16k" not in name, abs(int(sparsity[1]) - _PAPER_L0) if sparsity else 0


def _releases() -> dict[str, Any]:
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    return get_pretrained_saes_directory()


def _release_ids(release: str, ids: Sequence[str]) -> list[str]:
    releases = _releases()
    if release in releases:
        return list(releases[release].saes_map)
    if ids and release.count("/") == 1:  # any Hub repository in SAELens's format
        return list(ids)
    near = difflib.get_close_matches(release, releases, n=1)
    hint = f" Did you mean {near[0]}?" if near else ""
    raise RivalryError(f"The SAE {release} is neither a folder nor a SAELens release.{hint}")


def _weight_files(path: Path) -> dict[str, Path]:
    if path.is_file() and path.name not in (_SAELENS, _SPARSIFY, _GEMMA_SCOPE):
        raise RivalryError(f"{path} is no SAE: give a folder with {_SAELENS}, {_SPARSIFY} or {_GEMMA_SCOPE} files.")
    folder = path.parent if path.is_file() else path
    files = sorted(file for name in (_SAELENS, _SPARSIFY, _GEMMA_SCOPE) for file in folder.rglob(name))
    files = [file.absolute() for file in files if not file.parent.name.endswith(PARTIAL)]
    if not files:
        raise RivalryError(f"{path} holds no SAE: there is no {_SAELENS}, {_SPARSIFY} or {_GEMMA_SCOPE} in it.")
    root = folder.absolute()
    return {file.parent.relative_to(root).as_posix() if file.parent != root else root.name: file for file in files}


def _layer_of_file(file: Path) -> int | str:
    """The block whose output the SAE reads, or the reason why it has none."""
    if file.name == _SAELENS:
        try:
            config = read_json(file.with_name("cfg.json"))
            hook = config.get("metadata", {}).get("hook_name") or config.get("hook_name") or config.get("hook_point")
        except (OSError, ValueError, AttributeError) as error:
            raise RivalryError(f"Can't read {file.with_name('cfg.json')}: {first_line(error)}") from error
        if hook:
            layer = layer_of(hook)
            return f"it reads {hook}, not a block's output in the residual stream" if layer is None else layer
    if file.name == _GEMMA_SCOPE:
        # These files carry no settings, so the download's own path is all that tells what they read.
        if kind := re.search(r"gemma-scope-[^/]*-(mlp|att|transcoders)\b", file.as_posix()):
            return f"it is of Gemma Scope's {kind[1]} kind, which does not read the residual stream"
        return _layer_in_name("/".join(file.parts[-4:-1]))
    return _layer_in_name(file.parent.name)


def _layer_in_name(name: str) -> int | str:
    if re.search(r"\d[./_](hook_)?(mlp|attn|self_attn|attention)\b|hook_(mlp|attn|z|resid_mid|embed)|embedding", name):
        return "it does not read a block's output in the residual stream"
    numbers = re.findall(r"(?:\blayers?|_layer|\bblocks|^h|^l)[._-]?(\d+)", name)
    if not numbers:
        return "its name gives no layer, as layer_12 would"
    layer = int(numbers[-1]) - ("resid_pre" in name)
    return layer if layer >= 0 else "it reads the embedding, not a block's output"


def _load_file(file: Path) -> Any:
    from sae_lens import SAE, JumpReLUSAE, JumpReLUSAEConfig
    from sae_lens.loading.pretrained_sae_loaders import sae_lens_disk_loader, sparsify_disk_loader

    if file.name != _GEMMA_SCOPE:
        converter = sae_lens_disk_loader if file.name == _SAELENS else sparsify_disk_loader
        return SAE.load_from_disk(file.parent, dtype="float32", converter=converter)
    with np.load(file) as arrays:
        weights = {name: torch.from_numpy(arrays[name]) for name in ("W_enc", "W_dec", "b_enc", "b_dec", "threshold")}
    width, features = weights["W_enc"].shape
    sae = JumpReLUSAE(JumpReLUSAEConfig(d_in=width, d_sae=features, apply_b_dec_to_input=False, device="meta"))
    sae.cfg.metadata.prepend_bos = True
    sae.load_state_dict(weights, assign=True)
    return sae
