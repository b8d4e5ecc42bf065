"""The options of `rivalry explore`."""

from typing import Annotated

from pydantic import Field

from rivalry.settings.contest import ExplainOptions
from rivalry.settings.server import ListeningOptions


class ExploreOptions(ListeningOptions, ExplainOptions):
    port: Annotated[int, Field(ge=0, le=65535)] = 8060
    """The port to listen on. 0 takes any free one."""
    max_prompt_tokens: Annotated[int, Field(ge=1, le=10**6)] = 1024
    """A longer prompt is refused, since a contest's gradient keeps every token's states in memory."""
