"""The detector folder. All that quotes its owner's questions or answers lies in `private/`, which it runs without."""

import hashlib
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from rivalry.errors import RivalryError
from rivalry.results.detector_card import LENGTH, SIGNALS, Card, FeatureLabels, ReaderCard, ShortAnswerCard
from rivalry.store.files import (
    FORMAT,
    PARTIAL,
    atomically,
    check_writable,
    claiming,
    holds_files,
    name_differences,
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
SAE = "sae"
SCORES = "scores.json"
PARTS = "parts.safetensors"
PRIVATE = "private"
LABELS = "feature_labels.json"
HELD_OUT = "held_out.json"
MISTAKES = "mistakes.html"
GROUNDING = Path(__file__).parents[1] / "ready" / "grounding"


@dataclass(frozen=True)
class FittedDetector:
    """What a fit yields, before it is saved."""

    card: Card
    arrays: dict[str, np.ndarray]
    parts: dict[str, np.ndarray]
    """Each part's scores and grades, from which a threshold can be set again."""
    held_out: "pd.DataFrame"
    """A row for each held-out question, with its text, grade and scores."""
    sae: "Sae | None" = None
    labels: FeatureLabels | None = None


def detector_folder(name: str | Path) -> Path:
    """`grounding` is the detector that comes with the package, unless the user has one of that name here."""
    folder = Path(name).expanduser()
    return GROUNDING if folder == Path(GROUNDING.name) and not (folder / CARD).is_file() else folder


def weights_digest(content: bytes) -> str:
    """The fingerprint of the predictor's file, as every format's card holds it."""
    return hashlib.sha256(f"{WEIGHTS}:{len(content)}".encode() + content).hexdigest()[:16]


def read_card(folder: Path) -> Card:
    """The card alone. `read_whole` also checks the other files."""
    if not (folder / CARD).is_file():
        raise RivalryError(f"{folder} is not a detector folder. Make one with: rivalry fit --out {folder}")
    try:
        stored = read_manifest(folder / CARD)
        return (ReaderCard if stored.get("kind") == "reading" else ShortAnswerCard).model_validate(stored)
    except ValidationError as error:
        problem = error.errors()[0]
        name = ".".join(map(str, problem["loc"]))
        fault = f"it has no {name}" if problem["type"] == "missing" else f"its {name} is wrong ({problem['msg']})"
        raise RivalryError(f"{folder / CARD} is damaged: {fault}.") from error


def private_file(folder: Path, card: Card, name: str) -> Path | None:
    """Where LABELS or HELD_OUT lies. None where the owner has kept it back, or lets nobody else read it."""
    path = folder / name if card.format == 1 else folder / PRIVATE / name
    with suppress(FileNotFoundError, PermissionError), path.open("rb"):
        return path
    return None


def read_labels(folder: Path, card: Card) -> FeatureLabels | None:
    """None for a detector that was passed on without them."""
    path = private_file(folder, card, LABELS)
    return FeatureLabels.model_validate(read_json(path)) if path else None


def scores_file(folder: Path, card: Card) -> Path | None:
    """The held-out grades and scores, which format 1 keeps only beside their text."""
    return private_file(folder, card, HELD_OUT) if card.format == 1 else folder / SCORES


def damaged_part(folder: Path, card: Card) -> Path | None:
    """The first file that is lacking or unsound. One that may not be read is an error of its own."""
    checks: dict[Path | None, Callable[[Path], object]] = {
        folder / WEIGHTS: lambda path: weights_digest(path.read_bytes()) == card.weights,
        scores_file(folder, card): lambda path: "p_correct" in read_json(path)[0],
        private_file(folder, card, HELD_OUT): lambda path: "question" in read_json(path)[0],
        private_file(folder, card, LABELS): lambda path: FeatureLabels.model_validate(read_json(path)),
    }
    if card.kind == "short answers":
        sae = folder / SAE / f"layer_{card.sae.layer}"
        checks[sae / "cfg.json"] = lambda path: "d_in" in read_json(path)
        checks[sae / "sae_weights.safetensors"] = lambda path: safe_open(path, "numpy").keys()
    return next((path for path, check in checks.items() if path and not _passes(path, check)), None)


def _passes(path: Path, check: Callable[[Path], object]) -> bool:
    try:
        with path.open("rb"):  # safetensors would report a file that may not be read as missing
            return bool(check(path))
    except PermissionError as error:
        raise RivalryError(f"You may not read {path}. Its owner can allow it with chmod a+r.") from error
    except (OSError, ValueError, LookupError, TypeError, SafetensorError):
        return False


def read_whole(folder: Path) -> Card:
    """The card of a detector whose other files are sound too."""
    card = read_card(folder)
    if part := damaged_part(folder, card):
        raise RivalryError(f"{part} is damaged. Copy it anew, or run the `rivalry fit` that made it again.")
    return card


def holds_detector(folder: Path, identity: Mapping[str, object]) -> bool:
    """Whether the folder holds the detector that these inputs and settings give, whole. Another one is refused."""
    if not (folder / CARD).is_file():
        return False
    card = read_card(folder)
    if card.format != FORMAT:
        raise RivalryError(
            f"{folder} holds a detector of format {card.format}, which was graded and fitted by other rules. "
            "It still loads and runs. To fit anew, choose another --out."
        )
    if differences := name_differences(card.identity, identity):
        raise RivalryError(f"{folder} holds another detector: {differences}. Choose another --out.")
    return not damaged_part(folder, card)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """The folder, for this fit alone. One that holds anything but a detector is refused."""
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
        write_json(draft / CARD, fitted.card.model_dump(by_alias=True))
        if fitted.sae and fitted.labels:
            fitted.sae.save(draft / SAE)
            write_json(draft / PRIVATE / LABELS, fitted.labels.model_dump())
        write_json(draft / SCORES, fitted.held_out.filter(["correct", *SIGNALS, LENGTH]).to_dict("records"))
        write_json(draft / PRIVATE / HELD_OUT, fitted.held_out.to_dict("records"))
        write_bytes(draft / WEIGHTS, save(fitted.arrays))
        write_bytes(draft / PARTS, save(fitted.parts))
        shutil.rmtree(folder / SAE, ignore_errors=True)
        for part in (CARD, SAE, SCORES, PARTS, f"{PRIVATE}/{LABELS}", f"{PRIVATE}/{HELD_OUT}", WEIGHTS):
            if (draft / part).exists():
                with atomically(folder / part) as place:
                    (draft / part).rename(place)
