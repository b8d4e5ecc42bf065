"""Listening for HTTP requests, and serving a detector."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from rivalry.settings.base import Name, Options, split_commas
from rivalry.settings.detector import AskOptions


def _host_name(host: str) -> str:
    if not re.fullmatch(r"[\w.-]+|\[?[\da-f]*:[\da-f]*:[\da-f:.]*\]?", host.lower(), re.ASCII):
        raise ValueError("give a host's name or address alone, with no scheme, port or wildcard")
    return host.lower().strip("[].")


class ListeningOptions(Options):
    host: Name = "127.0.0.1"
    """The address to listen on. Any but loopback needs an API key."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    """The port to listen on."""
    api_key: Name | None = None
    """The bearer token that clients must send. RIVALRY_API_KEY also sets it, and keeps it out of the process list."""
    allowed_hosts: Annotated[tuple[Annotated[str, AfterValidator(_host_name)], ...], BeforeValidator(split_commas)] = ()
    """Names besides loopback that a request's Host and Origin may have, such as a proxy's. With a key, any by default."""
    max_request_bytes: Annotated[int, Field(ge=1, le=10**9)] = 200_000
    """A larger request gets status 413."""


class ServerOptions(ListeningOptions, AskOptions):
    max_queue: Annotated[int, Field(ge=1, le=10**6)] = 256
    """Questions that may wait. Further requests get status 503."""
