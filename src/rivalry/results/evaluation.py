"""A detector's figures on a labelled file. Intervals are 95%, and count related rows as related."""

import math
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

Figure = Annotated[float | None, BeforeValidator(lambda value: None if value is None or math.isnan(value) else value)]
"""None where the file can't tell, such as an AUROC with no bad response."""
Interval = Annotated[
    tuple[float, float] | None, BeforeValidator(lambda ends: None if ends is None or math.isnan(ends[0]) else ends)
]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class AtThreshold(_Record):
    """What passing the responses at or above a threshold does. One that can't be judged never passes."""

    threshold: float | None
    share_answered: float
    share_answered_interval: Interval
    error: Figure
    """The share of bad responses among those that pass."""
    error_interval: Interval


class Figures(_Record):
    """Of a file or a group. Ranking and calibration are for the responses that could be judged."""

    responses: int
    unjudged: int
    share_good: float
    auroc: Figure
    auroc_interval: Interval
    calibration_error: Figure
    calibration_error_interval: Interval
    f1: Figure
    """For finding the bad responses, by abstaining."""
    f1_interval: Interval
    span_f1: Figure
    """For finding the bad characters."""
    span_f1_interval: Interval
    decisions: AtThreshold
    """At the detector's own threshold."""


class Evaluation(Figures):
    """What `evaluate` gives."""

    detector: str
    file: str
    auroc_within_groups: Figure
    baseline: str
    """What a user would have with no detector."""
    baseline_auroc: Figure
    thresholds: list[AtThreshold]
    groups: dict[str, Figures]
