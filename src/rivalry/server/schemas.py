"""What a request may hold, where this server answers it. An upstream checks its own."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    model_validator,
)

from rivalry.errors import RivalryError
from rivalry.server.refusals import sentence

_DEFAULT_REPLY_TOKENS = 512
_FOR_THE_CALLERS_RECORDS = {"model", "user", "metadata", "safety_identifier", "prompt_cache_key", "service_tier"}
_NEUTRAL: dict[str, tuple[JsonValue, ...]] = {
    "n": (1,),
    "top_p": (1,),
    "min_p": (0,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "repetition_penalty": (1,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "store": (False,),
    "tool_choice": ("auto", "none"),
    "parallel_tool_calls": (True, False),
    "reasoning_effort": ("none",),
}
"""The values at which a field asks for nothing that the model does not do anyway."""


def parsed(body: bytes) -> Any:
    try:
        value = json.loads(body)
        json.dumps(value, ensure_ascii=False).encode()  # JSON can spell half of a surrogate pair
    except UnicodeError as error:
        raise RivalryError("The request is not valid Unicode.") from error
    except (ValueError, RecursionError) as error:
        raise RivalryError("The request is not valid JSON.") from error
    return value


def checked[M: BaseModel](kind: type[M], value: object, *place: str | int) -> M:
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        problem = error.errors()[0]
        raise RivalryError(sentence({**problem, "loc": (*place, *problem["loc"])})) from error


def _content(value: Any) -> Any:
    if not (value is None or isinstance(value, str | list)):
        raise ValueError("must be a string, a list of parts or null")
    return value


def _strings(value: Any) -> Any:
    if not (value is None or isinstance(value, str | list)):
        raise ValueError("must be a string or a list of strings")
    return [value] if value and isinstance(value, str) else value or []


def _identifier(value: Any) -> Any:
    if not (value is None or isinstance(value, str | int)):
        raise ValueError("must be a string or an integer")
    return value


def _absent(value: Any) -> Any:
    if value:
        raise ValueError("is not text, and the embedded model reads nothing else")
    return value


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[Any, AfterValidator(_content)] = None
    tool_calls: list[dict[str, Any]] | None = None
    images: Annotated[Any, AfterValidator(_absent)] = None
    audio: Annotated[Any, AfterValidator(_absent)] = None


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Item(_Fields):
    """A conversation or a question, for the scoring route."""

    id: Annotated[Any, AfterValidator(_identifier)] = None
    messages: Annotated[list[dict[str, Any]], Field(min_length=1)] | None = None
    question: str | None = None
    context: Annotated[list[str], BeforeValidator(_strings)] = []
    response: str | None = None
    answer: str | None = None
    """The response's other name. With neither, the model answers the question itself."""
    columns: dict[str, str] = {}
    """Other columns that the fitted prompt uses."""
    explain: bool = False

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if (self.messages is None) == (self.question is None):
            raise ValueError("must have either messages or a question")
        if self.response is not None and self.answer is not None:
            raise ValueError("has both a response and an answer, which are two names for one thing")
        self.response = self.answer if self.response is None else self.response
        if self.messages and (self.context or self.columns):
            raise ValueError("has messages, so its context belongs among them")
        if self.messages and self.response is None:
            *self.messages, last = self.messages
            if last.get("role") != "assistant" or not isinstance(last.get("content"), str):
                raise ValueError("must have a response, or messages that end with the assistant's text")
            self.response = last["content"]
        return self

    @property
    def fields(self) -> dict[str, str]:
        context = {"context": "\n\n".join(self.context)} if self.context else {}
        return self.columns | context | {"question": self.question or ""}


class _StreamOptions(_Fields):
    include_usage: bool | None = False
    include_obfuscation: Literal[False] | None = None
    continuous_usage_stats: Literal[False] | None = None


class ChatRequest(BaseModel):
    """For the embedded model. To ignore a field would be to answer another request than the one made."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)
    messages: Annotated[list[_Message], Field(min_length=1)]
    stream: bool | None = False
    stream_options: _StreamOptions | None = None
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_k: Annotated[int, Field(ge=-1)] | None = None
    seed: int | None = None
    stop: Annotated[
        list[Annotated[str, Field(min_length=1, max_length=200)]],
        BeforeValidator(_strings),
        Field(max_length=16),
    ] = []
    tools: list[Any] | None = None
    """A model is free to call none of them, and this one never does."""

    @model_validator(mode="after")
    def _can_be_honoured(self) -> Self:
        moot = _FOR_THE_CALLERS_RECORDS | (set() if self.temperature else {"top_p", "min_p"})
        given = (self.model_extra or {}).items()
        refused = [n for n, v in given if n not in moot and v is not None and v not in _NEUTRAL.get(n, ())]
        if refused:
            raise ValueError(
                f"has {', '.join(refused):.200}, which the embedded model can't honour. Leave that out, or put this "
                "server in front of another with --upstream"
            )
        return self

    @property
    def token_limit(self) -> int:
        return self.max_completion_tokens or self.max_tokens or _DEFAULT_REPLY_TOKENS
