"""The detector folder. Its card says what was fitted, on which model and prompt, and how well it did."""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from rivalry.errors import RivalryError
from rivalry.store.files import (
    PARTIAL,
    atomically,
    check_writable,
    claiming,
    holds_files,
    read_json,
    read_manifest,
    write_bytes,
    write_json,
)

if TYPE_CHECKING:
    import pandas as pd

    from rivalry.sae.sae import Sae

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
    "identity",
    "labels",
)


@dataclass(frozen=True)
class FittedDetector:
    """What a fit yields, before it is saved."""

    card: dict[str, Any]
    arrays: dict[str, np.ndarray]
    sae: "Sae"
    labels: dict[str, Any]
    held_out: "pd.DataFrame"


def weights_digest(content: bytes) -> str:
    """The fingerprint of the predictor's file, as every format's card holds it."""
    return hashlib.sha256(f"{WEIGHTS}:{len(content)}".encode() + content).hexdigest()[:16]


def read_card(folder: Path) -> dict[str, Any]:
    if not (folder / CARD).is_file():
        raise RivalryError(f"{folder} is not a detector folder. Make one with: rivalry fit --out {folder}")
    card = read_manifest(folder / CARD)
    if missing := [key for key in _KEYS if key not in card]:
        raise RivalryError(f"{folder / CARD} is damaged: it has no {missing[0]}.")
    return card


def damaged_part(folder: Path, card: dict[str, Any]) -> str | None:
    sae = f"{SAE}/layer_{card['sae']['layer']}"
    checks: dict[str, Callable[[Path], object]] = {
        WEIGHTS: lambda path: weights_digest(path.read_bytes()) == card["weights"],
        LABELS: lambda path: {"fires_on", "openings"} <= read_json(path).keys(),
        HELD_OUT: lambda path: "p_correct" in read_json(path)[0],
        f"{sae}/cfg.json": lambda path: "d_in" in read_json(path),
        f"{sae}/sae_weights.safetensors": lambda path: safe_open(path, "numpy").keys(),
    }
    for name, is_whole in checks.items():
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, SafetensorError):
            if is_whole(folder / name):
                continue
        return name
    return None


def read_whole(folder: Path) -> dict[str, Any]:
    """The card of a detector whose other files are sound too."""
    card = read_card(folder)
    if part := damaged_part(folder, card):
        raise RivalryError(f"{folder / part} is damaged. Run the `rivalry fit` that made it again.")
    return card


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    if not (folder / CARD).is_file() and holds_files(folder):
        raise RivalryError(f"{folder} exists, and is not a detector folder. Choose another --out.")
    check_writable(folder)
    new = not folder.exists()
    try:
        with claiming(folder / CARD):
            yield
    finally:
        if new and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()


def save_detector(fitted: FittedDetector, folder: Path) -> None:
    """The folder itself stays, as it may be a mount point. The card moves in first, and marks it as a detector's."""
    with TemporaryDirectory(PARTIAL, f".{CARD}.", folder) as name:
        draft = Path(name)
        write_json(draft / CARD, fitted.card)
        fitted.sae.save(draft / SAE)
        write_json(draft / LABELS, fitted.labels)
        write_json(draft / HELD_OUT, fitted.held_out.to_dict("records"))
        write_bytes(draft / WEIGHTS, save(fitted.arrays))
        shutil.rmtree(folder / SAE, ignore_errors=True)
        for part in (CARD, SAE, LABELS, HELD_OUT, WEIGHTS):
            with atomically(folder / part) as place:
                (draft / part).rename(place)
