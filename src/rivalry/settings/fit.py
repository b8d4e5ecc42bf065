"""Fitting a detector."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from rivalry.settings.base import AnswerTokens, UserPath
from rivalry.settings.columns import LogColumnOptions
from rivalry.settings.detector import BudgetOptions
from rivalry.settings.model import ShapeOptions, SourceOptions

DEFAULT_OBSERVER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHORT_ANSWERS_ONLY = ("prompt", "chat", "system", "answer_tokens", "sae", "sae_ids", "sae_width", "sae_k", "sae_steps")
READING_ONLY = ("response_column", "spans_column", "held_out", "bad_share")


class FitOptions(BudgetOptions, SourceOptions, ShapeOptions, LogColumnOptions):
    out: UserPath
    """The detector folder."""
    kind: Literal["reading", "short-answers"] | None = None
    """By default a log of labelled responses gives a reading detector, whose model is then SmolLM2-135M-Instruct."""
    held_out: Annotated[float, Field(ge=0.01, le=0.3)] = 0.2
    """The share of a log that is kept back for the figures. As much again sets the error budget."""
    bad_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The share of bad responses to calibrate for, where your traffic's differs from the log's."""
    answer_tokens: AnswerTokens = 16
    """The longest answer."""
    system: Annotated[str | None, AfterValidator(lambda text: (text or "").strip() or None)] = None
    """The system message under which the model gives its short answers. It implies --chat."""
