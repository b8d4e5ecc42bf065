"""What the page asks for. Each request says all that it needs, so the server keeps nothing but a cache."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

STRONGEST, LARGEST_FACTOR = 0.5, 5
Form = Literal["question", "text", "chat"]


class _Frozen(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Typed(_Frozen):
    """A prompt and its answers, as they were typed."""

    text: str
    form: Form = "text"
    first: str = ""
    second: str = ""


class Scaling(_Frozen):
    """A named feature's activation, times a factor. 0 removes it."""

    layer: int
    feature: int
    position: int
    factor: Annotated[float, Field(ge=0, le=LARGEST_FACTOR)]


class Move(_Frozen):
    """What is done to a contest."""

    typed: Typed
    scalings: tuple[Scaling, ...] = ()
    axis: str = ""
    """One of the contest's, such as features-29. By default its first."""
    strength: Annotated[float, Field(ge=-STRONGEST, le=STRONGEST)] = 0


class Search(_Frozen):
    """For the contest's features, in other texts."""

    typed: Typed
    batches: Annotated[int, Field(ge=1)]
