"""The detector folder. Its card says what was fitted, on which model and prompt, and how well it did."""

from pathlib import Path
from typing import Any

from rivalry.errors import RivalryError
from rivalry.storage import read_manifest

CARD = "detector.json"
WEIGHTS = "predictor.safetensors"
LABELS = "feature_labels.json"
HELD_OUT = "held_out.json"
SAE = "sae"


def read_card(folder: Path) -> dict[str, Any]:
    if not (folder / CARD).is_file():
        raise RivalryError(f"{folder} is not a detector folder. Make one with: rivalry fit --out {folder}")
    return read_manifest(folder / CARD)
