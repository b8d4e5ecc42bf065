"""The folder of an SAE that was trained here: SAELens's files, and a manifest of how it was made."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rivalry.sae.parts import CONFIG, WEIGHTS, parts_of
from rivalry.store.digests import digest_files
from rivalry.store.files import FORMAT, read_json, write_json

MANIFEST = "rivalry-sae.json"


def write_trained(folder: Path, module: Any, recipe: Mapping[str, object], question_keys: list[str]) -> None:
    parts_of(module).write(folder)
    made = {"format": FORMAT, "recipe": recipe, "weights": _weights_digest(folder)}
    write_json(folder / MANIFEST, made | {"question_keys": question_keys})


def is_damaged(folder: Path) -> bool:
    """Its manifest need not have a digest."""
    try:
        found = _weights_digest(folder)
        manifest, config = read_json(folder / MANIFEST), read_json(folder / CONFIG)
        return manifest.get("weights", found) != found or "recipe" not in manifest or "d_in" not in config
    except (OSError, ValueError, AttributeError, TypeError):
        return True


def _weights_digest(folder: Path) -> str:
    return digest_files([folder / WEIGHTS])
