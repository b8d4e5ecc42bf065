"""Using a detector."""

from rivalry.settings.base import Name
from rivalry.settings.columns import ColumnOptions
from rivalry.settings.model import ClusterOptions, MachineOptions


class DetectorOptions(MachineOptions):
    model: Name | None = None
    """Where the detector's model is now, if it has moved. Any other model is refused."""


class AskOptions(DetectorOptions):
    quote_questions: bool = False
    """Let explanations quote the fitting questions on which a feature is strongest."""


class ScoreOptions(ClusterOptions, DetectorOptions, ColumnOptions):
    given_column: str | None = None
    """A column of answers to judge in place of the model's own."""
