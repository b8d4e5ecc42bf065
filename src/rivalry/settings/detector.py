"""Fitting, using and serving a detector."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from rivalry.settings.base import AnswerTokens, Name, UserPath, split_commas
from rivalry.settings.columns import ColumnOptions
from rivalry.settings.model import ClusterOptions, MachineOptions, ShapeOptions, SourceOptions


def _host_name(host: str) -> str:
    if not re.fullmatch(r"[\w.-]+|\[?[\da-f]*:[\da-f]*:[\da-f:.]*\]?", host.lower(), re.ASCII):
        raise ValueError("give a host's name or address alone, with no scheme, port or wildcard")
    return host.lower().strip("[].")


class DetectorOptions(MachineOptions):
    model: Name | None = None
    """Where the detector's model is now, if it has moved. Any other model is refused."""


class AskOptions(DetectorOptions):
    quote_questions: bool = False
    """Let explanations quote the fitting questions on which a feature is strongest."""


class ScoreOptions(ClusterOptions, DetectorOptions, ColumnOptions):
    given_column: str | None = None
    """A column of answers to judge in place of the model's own."""


class FitOptions(SourceOptions, ShapeOptions):
    out: UserPath
    """The detector folder."""
    max_error: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Abstain so that at most this share of the answers given are wrong. By default, abstain below even odds."""
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.9
    """The confidence with which that is promised."""
    answer_tokens: AnswerTokens = 16
    """The longest answer."""


class ServerOptions(AskOptions):
    host: Name = "127.0.0.1"
    """The address to listen on. Any but loopback needs an API key."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    """The port to listen on."""
    api_key: Name | None = None
    """The bearer token that clients must send. RIVALRY_API_KEY also sets it, and keeps it out of the process list."""
    allowed_hosts: Annotated[tuple[Annotated[str, AfterValidator(_host_name)], ...], BeforeValidator(split_commas)] = ()
    """Names besides loopback that a request's Host and Origin may have, such as a proxy's. With a key, any by default."""
    max_queue: Annotated[int, Field(ge=1, le=10**6)] = 256
    """Questions that may wait. Further requests get status 503."""
    max_request_bytes: Annotated[int, Field(ge=1, le=10**9)] = 200_000
    """A larger request gets status 413."""
