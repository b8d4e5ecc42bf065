"""Set a stored detector's threshold again. No model is loaded."""

import shutil
from pathlib import Path

from rivalry.detector.thresholds import with_threshold
from rivalry.errors import RivalryError
from rivalry.report.detector_page import write_detector_report
from rivalry.results.detector import CARD, GROUNDING, claimed, detector_folder, read_whole
from rivalry.results.detector_card import Card
from rivalry.settings.detector import ThresholdOptions
from rivalry.store.files import atomically, write_json


def set_threshold(
    detector: str | Path,
    threshold: float | None = None,
    *,
    max_error: float | None = None,
    confidence: float = 0.9,
    out: str | Path | None = None,
) -> Card:
    """Store a `threshold`, or the one that keeps `max_error`, and give the new card. With `out`, a copy gets it."""
    options = ThresholdOptions.checked({"threshold": threshold, "max_error": max_error, "confidence": confidence})
    folder = detector_folder(detector)
    card = with_threshold(folder, read_whole(folder), options)
    if card.budget.threshold is None:
        lowest = card.budget.lowest_budget
        raise RivalryError(
            f"No threshold can promise a budget of {max_error:g}, so nothing was changed. "
            + (f"The next that one can is {lowest:g}." if lowest else "It can promise no budget.")
        )
    if out is not None:
        if (copy := Path(out).expanduser()).exists():
            raise RivalryError(f"{copy} exists. Choose another --out.")
        with atomically(copy) as draft:
            shutil.copytree(folder, draft, copy_function=shutil.copyfile)
        folder = copy
    elif folder == GROUNDING:
        raise RivalryError("grounding comes with the package. Give --out for a copy of your own.")
    with claimed(folder):
        write_json(folder / CARD, card.model_dump(by_alias=True))
        write_detector_report(folder)
    return card
