"""Fitting a detector."""

from typing import Annotated

from pydantic import AfterValidator, Field

from rivalry.settings.base import AnswerTokens, UserPath
from rivalry.settings.model import ShapeOptions, SourceOptions


class FitOptions(SourceOptions, ShapeOptions):
    out: UserPath
    """The detector folder."""
    max_error: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Abstain so that at most this share of the answers given are wrong. By default, abstain below even odds."""
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.9
    """The confidence with which that is promised."""
    answer_tokens: AnswerTokens = 16
    """The longest answer."""
    system: Annotated[str | None, AfterValidator(lambda text: (text or "").strip() or None)] = None
    """The system message under which the model gives its short answers. It implies --chat."""
