"""The formats that describe themselves: SAELens's, sparsify's, and those of Gemma Scope 1 and 2."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from rivalry.errors import RivalryError, first_line
from rivalry.sae.entries import Entry, l0_in_name
from rivalry.sae.hooks import Site, refused, site_of_config, site_of_hook, site_of_name
from rivalry.sae.parts import CONFIG, WEIGHTS, Parts
from rivalry.sae.releases import site_of_gemma_scope
from rivalry.sae.topk import is_plain_topk
from rivalry.store.files import read_json

SPARSIFY = "sae.safetensors"
_JUMPRELU = ("W_enc", "W_dec", "b_enc", "b_dec", "threshold")


def read_config(path: Path, optional: bool = False) -> dict[str, Any]:
    if optional and not path.exists():
        return {}
    try:
        return dict(read_json(path))
    except (OSError, ValueError, TypeError) as error:
        raise RivalryError(f"Can't read {path}: {first_line(error)}") from error


def _saelens(file: Path, name: str) -> Entry:
    config = read_config(file.with_name(CONFIG))
    site = site_of_config(config)
    if site == Site():
        site = site_of_name(file.parent.name)
    model = config.get("metadata", config).get("model_name")
    return Entry(name, site, partial(_read_saelens, file), model, l0_in_name(name), file=file)


def _read_saelens(file: Path) -> Parts:
    config = read_config(file.with_name(CONFIG))
    if config.get("architecture") == "topk" and is_plain_topk(parts := Parts(config, load_file(file))):
        return parts
    from sae_lens.loading.pretrained_sae_loaders import handle_pre_6_0_config, sae_lens_disk_loader

    config, weights = sae_lens_disk_loader(file.parent, cfg_overrides={"dtype": "float32"})
    # The layout decides, not the version: SAELens 6 saves an older SAE in its own layout under the old number.
    return Parts(config if "metadata" in config else handle_pre_6_0_config(config), weights)


def _sparsify(file: Path, name: str) -> Entry:
    config = read_config(file.with_name(CONFIG))
    hook = file.parents[1] if re.fullmatch(r"seed\d+", file.parent.name) else file.parent
    training = read_config(hook.with_name("config.json"), optional=True)
    names_a_submodule = re.search(r"\d\.[a-z]", hook.name)
    site = site_of_hook(hook.name) if names_a_submodule else site_of_name(hook.name)
    if config.get("transcode") or training.get("transcode") or config.get("skip_connection"):
        site = refused("is a transcoder")
    elif config.get("activation", "topk") != "topk":
        site = refused(f"has sparsify's {config['activation']} activation, which SAELens lacks")
    model = training.get("model")
    return Entry(name, site, partial(_read_sparsify, file, config, model), model, config.get("k"), file=file)


def _read_sparsify(file: Path, config: dict[str, Any], model: str | None) -> Parts:
    """SAELens's reader takes no folder that is not named layers.N."""
    stored = load_file(file)
    weights = {"W_enc": stored.pop("encoder.weight").T, "b_enc": stored.pop("encoder.bias")} | stored
    architecture = "abstopk" if config.get("signed") else "topk"
    return _parts(weights, model, architecture=architecture, k=config["k"], apply_b_dec_to_input=True)


def _gemma_scope(file: Path, name: str) -> Entry:
    repository = re.findall(r"gemma-scope-[^/]*", file.as_posix()) or [""]
    path = "/".join(file.parts[-4:-1])
    site = site_of_gemma_scope(repository[-1], path)
    return Entry(name, site, partial(_read_gemma_scope, file), l0=l0_in_name(file.parent.name), file=file)


def _read_gemma_scope(file: Path) -> Parts:
    with np.load(file) as arrays:
        return _jumprelu({name: torch.from_numpy(array) for name, array in arrays.items()}, None)


def _gemma_scope_2(file: Path, name: str) -> Entry:
    config = read_config(file.with_name("config.json"), optional=True)
    site = site_of_hook(config.get("hf_hook_point_in"))
    if site == Site():
        kind = file.parents[1].name if file.parents[1].name.startswith(("attn_", "mlp_", "transcoder")) else ""
        site = site_of_name(f"{kind}/{file.parent.name}")
    model = config.get("model_name", "").replace("-v3", "-3") or None
    return Entry(name, site, lambda: _jumprelu(load_file(file), model), model, config.get("l0"), file=file)


def _jumprelu(stored: dict[str, Tensor], model: str | None) -> Parts:
    stored = {name.replace("w_", "W_"): weight for name, weight in stored.items()}
    return _parts(
        {name: stored[name] for name in _JUMPRELU}, model, architecture="jumprelu", apply_b_dec_to_input=False
    )


def _parts(weights: dict[str, Tensor], model: str | None, **config: object) -> Parts:
    features, width = weights["W_dec"].shape
    metadata = {"model_name": model, "prepend_bos": True}
    return Parts(config | {"d_in": width, "d_sae": features, "metadata": metadata}, weights)


FORMATS = {WEIGHTS: _saelens, SPARSIFY: _sparsify, "params.npz": _gemma_scope, "params.safetensors": _gemma_scope_2}
"""By the name of the weights' file: what describes the SAE, given that file and a name for it."""
