"""Setting a detector's threshold from its stored scores, at the fit or at any time after."""

from dataclasses import asdict

import numpy as np

from rivalry.detector.budget import BudgetTest, Scored
from rivalry.detector.split import BUDGET, FITTING
from rivalry.results.detector_card import Budget

Parts = dict[str, Scored]
"""The scores of each part of the split, all from fits that had not seen them."""


def budget_for(parts: Parts, max_error: float | None, confidence: float) -> Budget:
    """With no `max_error`, the threshold is even odds."""
    if max_error is None:
        return Budget(max_error=None, confidence=confidence, threshold=0.5)
    test = BudgetTest(parts[FITTING], parts[BUDGET])
    threshold = test.threshold(max_error, confidence)
    lowest = test.lowest_budget(confidence) if threshold is None else None
    return Budget(max_error=max_error, confidence=confidence, threshold=threshold, lowest_budget=lowest)


def as_arrays(parts: Parts) -> dict[str, np.ndarray]:
    """As they are stored."""
    return {f"{part}.{name}": array for part, scored in parts.items() for name, array in asdict(scored).items()}
