"""A claim's verdict, as a study's summary holds it."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict


class Spread(TypedDict):
    """How far an effect depends on one SAE seed or one group."""

    by_seed: Sequence[float | None]
    rests_on: str | None
    """The group without which a significant effect is lost."""


class Verdict(TypedDict):
    """A claim, and its primary test. The figures are None where it was not `tested`."""

    claim: str
    verdict: Literal["supported", "contradicted", "not shown", "not tested"]
    tested: bool
    detail: str
    null: float | None
    layer: int | None
    effect: float | None
    low: float | None
    high: float | None
    p_value: float | None
    borderline: NotRequired[bool]
    """Whether another run could well give another verdict. Format 1 lacks this and the fields below."""
    by_seed: NotRequired[Sequence[float | None]]
    rests_on: NotRequired[str | None]
