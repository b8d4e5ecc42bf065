"""What requests may hold."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt

MOST_QUESTIONS = 64


def _encodable(text: str) -> str:
    text.encode()  # JSON can spell half of a surrogate pair, which no tokenizer takes
    return text


Text = Annotated[str, AfterValidator(_encodable)]


class Item(BaseModel):
    """A question for the scoring route."""

    model_config = ConfigDict(extra="forbid")
    question: Text
    answer: Text | None = None
    """An answer made elsewhere. Without one, the model gives its own."""
    columns: dict[str, Text] = {}
    """Other columns that the fitted prompt uses."""
    explain: bool = False


ScoreRequest = Item | Annotated[list[Item], Field(min_length=1, max_length=MOST_QUESTIONS)]


class _Part(BaseModel):
    type: Literal["text"]
    text: Text


class Message(BaseModel):
    """A turn of a chat."""

    role: Literal["system", "developer", "user", "assistant"]
    content: Text | list[_Part]

    @property
    def text(self) -> str:
        """Its content as one string."""
        return self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)


class _StreamOptions(BaseModel):
    include_usage: bool | None = False


class ChatRequest(BaseModel):
    """Sampling options are accepted and have no effect: the probability is of the greedy answer."""

    messages: Annotated[list[Message], Field(min_length=1)]
    stream: bool | None = False
    stream_options: _StreamOptions | None = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    # To ignore any of these would be to answer another request than the one made.
    n: Literal[1] | None = None
    stop: Annotated[list[str], Field(max_length=0)] | None = None
    tools: Annotated[list[Any], Field(max_length=0)] | None = None
    logprobs: Literal[False] | None = None
    response_format: dict[Literal["type"], Literal["text"]] | None = None
