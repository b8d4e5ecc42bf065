"""Using a detector."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from rivalry.settings.base import Name, Options
from rivalry.settings.columns import LogColumnOptions
from rivalry.settings.model import ClusterOptions, Dtype, MachineOptions

Threshold = Annotated[float, Field(gt=0, le=1)]


class BudgetOptions(Options):
    max_error: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Abstain so that at most this share of the answers given are wrong. By default, abstain below even odds."""
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.9
    """The confidence with which that is promised."""


class ThresholdOptions(BudgetOptions):
    threshold: Threshold | None = None
    """Abstain below this probability, with no promise on the error."""

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if (self.threshold is None) == (self.max_error is None):
            raise ValueError("Give either --threshold or --max-error")
        return self


class DetectorOptions(MachineOptions):
    model: Name | None = None
    """Where the detector's model is now, if it has moved. Any other model is refused."""
    dtype: Dtype = "auto"
    """The precision of a reading detector's model. A short-answer detector keeps that of its fit."""
    threshold: Threshold | None = None
    """Abstain below this probability, in place of the stored threshold."""


class AskOptions(DetectorOptions):
    quote_questions: bool = False
    """Let explanations quote the fitting questions on which a feature is strongest."""


class ScoreOptions(ClusterOptions, DetectorOptions, LogColumnOptions):
    given_column: str | None = None
    """A column of answers to judge in place of the model's own."""
