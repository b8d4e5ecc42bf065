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
_KEYS = (
    "id",
    "predicts",
    "model",
    "prompt",
    "answer_tokens",
    "add_bos",
    "layers",
    "sae",
    "budget",
    "held_out",
    "weights",
)


def read_card(folder: Path) -> dict[str, Any]:
    if not (folder / CARD).is_file():
        raise RivalryError(f"{folder} is not a detector folder. Make one with: rivalry fit --out {folder}")
    card = read_manifest(folder / CARD)
    if missing := [key for key in _KEYS if key not in card]:
        raise RivalryError(f"{folder / CARD} is damaged: it has no {missing[0]}.")
    return card
