"""Setting a detector's threshold from its stored scores, at the fit or at any time after."""

from dataclasses import asdict, fields
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from rivalry.detector.budget import BudgetTest, Scored, clears
from rivalry.detector.measuring import decisions
from rivalry.detector.split import BUDGET, FITTING, HELD_OUT
from rivalry.errors import RivalryError
from rivalry.results.detector import PARTS
from rivalry.results.detector_card import Budget, Card
from rivalry.settings.detector import ThresholdOptions

Parts = dict[str, Scored]
"""The scores of each part of the split, all from fits that had not seen them."""


def budget_for(parts: Parts, max_error: float | None, confidence: float) -> Budget:
    """With no `max_error`, the threshold is even odds."""
    if max_error is None:
        return Budget(max_error=None, confidence=confidence, threshold=0.5)
    test = BudgetTest(parts[FITTING], parts[BUDGET])
    threshold = test.threshold(max_error, confidence)
    lowest = test.lowest_budget(max_error, confidence) if threshold is None else None
    return Budget(max_error=max_error, confidence=confidence, threshold=threshold, lowest_budget=lowest)


def as_arrays(parts: Parts) -> dict[str, np.ndarray]:
    """As they are stored."""
    return {f"{part}.{name}": array for part, scored in parts.items() for name, array in asdict(scored).items()}


def with_threshold(folder: Path, card: Card, options: ThresholdOptions) -> Card:
    """The card under another threshold or budget, with the held-out figures that follow from it."""
    parts = _stored_parts(folder, card)
    if options.threshold is None:
        budget = budget_for(parts, options.max_error, options.confidence)
    else:
        budget = Budget(max_error=None, confidence=options.confidence, threshold=options.threshold)
    held = parts[HELD_OUT]
    figures = card.held_out.model_copy(
        update=decisions(clears(held.scores, budget.threshold), held.right, held.subjects)
    )
    identity = {name: value for name, value in card.identity.items() if name != "threshold"}
    identity |= options.model_dump(exclude={"threshold"} if options.threshold is None else None)
    return card.model_copy(update={"budget": budget, "held_out": figures, "identity": identity})


def _stored_parts(folder: Path, card: Card) -> Parts:
    if card.format == 1:
        raise RivalryError(
            f"{folder} is of format 1, which keeps no scores. Give --threshold to the command that uses it."
        )
    try:
        arrays = load_file(folder / PARTS)
        return {
            p: Scored(*(arrays[f"{p}.{each.name}"] for each in fields(Scored))) for p in (FITTING, BUDGET, HELD_OUT)
        }
    except (OSError, KeyError, SafetensorError) as error:
        raise RivalryError(
            f"{folder / PARTS} is missing or damaged. Copy it anew, or fit into another folder."
        ) from error
