"""Listening for HTTP requests, and serving a detector."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rivalry.settings.base import Name, Options, split_commas
from rivalry.settings.detector import AskOptions

LOOPBACK = ("127.0.0.1", "::1", "localhost")


def _host_name(host: str) -> str:
    if not re.fullmatch(r"[\w.-]+|\[?[\da-f]*:[\da-f]*:[\da-f:.]*\]?", host.lower(), re.ASCII):
        raise ValueError("give a host's name or address alone, with no scheme, port or wildcard")
    return host.lower().strip("[].")


class ListeningOptions(Options):
    host: Name = "127.0.0.1"
    """The address to listen on. Any but loopback needs an API key."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    """The port to listen on."""
    api_key: Annotated[Name | None, Field(repr=False)] = None
    """The bearer token that clients must send. RIVALRY_API_KEY also sets it, and keeps it out of the process list."""
    allowed_hosts: Annotated[tuple[Annotated[str, AfterValidator(_host_name)], ...], BeforeValidator(split_commas)] = ()
    """Names besides loopback that a request's Host and Origin may have, such as a proxy's. With a key, any by default."""
    max_request_bytes: Annotated[int, Field(ge=1, le=10**9)] = 200_000
    """A larger request gets status 413."""


Action = Literal["flag", "note", "withhold"]


class ServerOptions(ListeningOptions, AskOptions):
    max_request_bytes: Annotated[int, Field(ge=1, le=10**9)] = 20_000_000
    """A larger request gets status 413."""
    upstream: Annotated[Name | None, Field(repr=False)] = None
    """An OpenAI-compatible server that writes the replies, such as http://localhost:11434/v1. With none, the detector's model does."""
    upstream_key: Annotated[Name | None, Field(repr=False)] = None
    """The upstream's bearer token. RIVALRY_UPSTREAM_KEY also sets it, and keeps it out of the process list."""
    upstream_timeout: Annotated[float, Field(gt=0, le=86_400)] = 600
    """Seconds for which the upstream may stay silent."""
    doubted: Action = "flag"
    """For a reply on which the detector abstains: flag it beside its text, add a note to its text, or withhold it."""
    unjudged: Action = "flag"
    """The same for a reply that could not be judged."""
    judge_timeout: Annotated[float, Field(gt=0, le=86_400)] = 15
    """Seconds for which a finished reply may wait for its judgement. It is then unjudged."""
    max_queue: Annotated[int, Field(ge=1, le=10**6)] = 256
    """Texts that may wait for the model. Further requests get status 503, and an upstream's replies are unjudged."""
    log_text: bool = False
    """Put each question, reply and reason into the log."""

    @model_validator(mode="after")
    def _check_upstream(self) -> Self:
        """Checked here, since a field's error would repeat the value, and with it any key."""
        if self.upstream is not None and not _is_plain_address(self.upstream):
            raise ValueError(
                "upstream must be an http or https address such as http://localhost:11434/v1, with no password or "
                "query. A key goes in RIVALRY_UPSTREAM_KEY"
            )
        if self.upstream and (parts := urlsplit(self.upstream)).port == self.port and parts.hostname in LOOPBACK:
            raise ValueError(f"The upstream has port {self.port}, so give this server another, with --port")
        if self.upstream_key and not re.fullmatch(r"[!-~]+(?: +[!-~]+)*", self.upstream_key):
            raise ValueError("upstream_key has a line break, or another character that a header can't hold")
        return self


def _is_plain_address(address: str) -> bool:
    try:
        parts = urlsplit(address)
        is_named = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return is_named and not re.search(r"[?#\s]", address) and "@" not in parts.netloc
