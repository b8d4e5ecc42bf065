"""A detector's card: what was fitted, on which model and prompt, and how well it did. It holds no question or answer."""

import math
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue

DETECTOR = "detector"
OWN_CONFIDENCE = {"softmax_confidence": "softmax confidence", "answer_probability": "answer probability"}
"""The model's own signals, by column. A detector is compared with the better one."""
SIGNALS = {"p_correct": DETECTOR, **OWN_CONFIDENCE}

LENGTH = "length"
"""The baseline of a detector that reads: the shorter a response, the likelier it is good."""

Predicts = Literal["correct", "agreement", "supported"]
_Figure = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]  # JSON has no NaN
_Interval = tuple[float, float]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True)


class FittedModel(_Record):
    """The model that a detector belongs to."""

    name: str
    label: str
    revision: str
    dtype: str


class ExplainingSae(_Record):
    """The SAE that is stored for explanations, measured on the held-out questions."""

    layer: int
    unexplained_variance: _Figure

    @property
    def describes_states(self) -> bool:
        """At an unexplained variance of 1, the states' mean would do as well."""
        return self.unexplained_variance < 1


class PartSizes(_Record):
    """The questions in each part of the split."""

    name: str
    split_by: Literal["subject", "question", "passage"]
    fitting: int
    budget: int
    held_out: int = Field(alias="held out")


class Budget(_Record):
    """The error budget, and the threshold that keeps it."""

    max_error: float | None
    confidence: float
    threshold: float | None
    """None where no threshold can keep the budget."""
    lowest_budget: float | None = None
    """Then, the next higher budget that one can."""


class Signal(_Record):
    """A signal's AUROC, or a difference of two, with its 95% interval."""

    signal: str
    effect: _Figure
    low: _Figure
    high: _Figure
    p_value: _Figure
    within_groups: _Figure


class HeldOut(_Record):
    """Figures on the held-out questions. Intervals are 95%, by subject. Format 1 has none of the optional fields."""

    accuracy: float
    signals: list[Signal]
    calibration_error: dict[str, float]
    unfamiliar: float
    share_answered: float
    error: float | None
    """Among the answers given."""
    share_answered_interval: _Interval | None = None
    error_interval: _Interval | None = None
    lead: Signal | None = None
    """The detector's AUROC less that of the best baseline."""
    span_f1: float | None = None

    def signal(self, name: str) -> Signal:
        """The figures of the signal with this name."""
        return next(each for each in self.signals if each.signal == name)


class _Card(_Record):
    """What detector.json holds for each kind of detector."""

    format: int
    """As stored, since a detector keeps the rules of the version that fitted it."""
    id: str
    """Names the fit and its weights."""
    predicts: Predicts
    model: FittedModel
    layers: list[int]
    questions: PartSizes
    budget: Budget
    held_out: HeldOut
    weights: str
    """A digest of the predictor's file."""
    labels: str
    """A digest of the grades."""
    identity: dict[str, JsonValue]
    """Each input and setting that decided the fit."""
    versions: dict[str, str]


class ShortAnswerCard(_Card):
    """A detector of the model's own short answers."""

    kind: Literal["short answers"] = "short answers"
    prompt: str
    system: str | None = None
    """The system message that the prompt holds."""
    answer_tokens: int
    add_bos: bool
    sae: ExplainingSae


class ReaderCard(_Card):
    """A detector that reads any response beside its conversation."""

    kind: Literal["reading"] = "reading"
    prompt: str
    """The frame around the conversation."""
    fitted_on: Literal["spans", "labels"]
    span_threshold: float
    """Tokens that are at least this likely to be wrong are flagged."""
    bad_share: float | None = None
    """The share of bad responses that it is calibrated for, if not the log's."""
    needs_sources: bool
    """It has only seen conversations with something to hold a response against, and judges no others."""


Card = ShortAnswerCard | ReaderCard


class FeatureLabels(_Record):
    """What the fitting questions say of the SAE's features. It quotes them, so it is no part of the card."""

    fires_on: dict[int, list[str]]
    """The questions on which each feature is strongest."""
