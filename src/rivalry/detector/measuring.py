"""A detector's figures on its held-out questions. Every interval counts a subject's questions as related."""

from typing import Any

import numpy as np
import pandas as pd

from rivalry.results.detector_card import DETECTOR, OWN_CONFIDENCE, SIGNALS, HeldOut, Signal
from rivalry.stats import bootstrap
from rivalry.stats.groups import codes
from rivalry.stats.ranking import auroc, calibration_error
from rivalry.stats.shares import share_interval
from rivalry.stats.streams import random_stream


def measure(
    table: pd.DataFrame, subjects: np.ndarray, seed: int, baselines: dict[str, str] = OWN_CONFIDENCE
) -> HeldOut:
    """`table` has `p_correct`, `correct`, `abstain`, `group`, the `baselines`, and perhaps `rivalry` and `unfamiliar`."""
    right, given = table["correct"].to_numpy(), ~table["abstain"].to_numpy()
    groups = codes(table["group"], len(table))
    columns = {"p_correct": DETECTOR, **baselines, "rivalry": "rivalry"}
    scores = {name: table[column].to_numpy() for column, name in columns.items() if column in table}

    def figures(values: np.ndarray) -> np.ndarray:
        """The AUROC within groups, the plain one, and then its draws, which all signals share."""
        random = random_stream(seed, "held-out intervals")
        draws = bootstrap.over_clusters(lambda weights: auroc(values, right, weights=weights), subjects, random)
        return np.hstack([auroc(values, right, groups), auroc(values, right), draws])

    found = {name: figures(values) for name, values in scores.items()}
    better = max(baselines.values(), key=lambda name: found[name][1])
    return HeldOut(
        accuracy=right.mean(),
        signals=[_signal(name, each, null=0.5) for name, each in found.items()],
        lead=_signal(better, found[DETECTOR] - found[better], null=0.0),
        calibration_error={name: calibration_error(scores[name], right) for name in SIGNALS.values() if name in scores},
        unfamiliar=np.mean(table.get("unfamiliar", 0.0)),
        **decisions(given, right, subjects),
    )


def decisions(given: np.ndarray, right: np.ndarray, subjects: np.ndarray) -> dict[str, Any]:
    """The share answered and the error among those, by the names that the records have."""
    return {
        "share_answered": float(given.mean()),
        "share_answered_interval": share_interval(given, subjects),
        "error": float(1 - right[given].mean()) if given.any() else None,
        "error_interval": share_interval(~right[given], subjects[given]) if given.any() else None,
    }


def _signal(name: str, figures: np.ndarray, null: float) -> Signal:
    return Signal(signal=name, within_groups=figures[0], **bootstrap.estimate(figures[1], figures[2:], null))
