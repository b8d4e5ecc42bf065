"""What the engine is asked, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import numpy as np

from rivalry.engine.interventions import Intervention, Positions

Conversation = Sequence[Mapping[str, Any]]
Text = str | Conversation | Sequence[int]
"""A string, a conversation for the model's chat template, or token ids."""
Stop = str | Sequence[str] | Callable[["Generation"], bool]


@dataclass(frozen=True, eq=False)
class Request:
    """A text with settings of its own, to stand among the texts of `read` or `generate`.

    Its interventions follow the call's. Its other settings, where given, replace the call's. A sweep is a list of
    requests for one text, and all that lies before their interventions is computed once.
    """

    text: Text
    interventions: Sequence[Intervention] = ()
    _: KW_ONLY
    positions: Positions = None
    log_probs: bool | Positions = None
    logits: bool | Sequence[int] | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    samples: int | None = None
    stop: Stop | None = None
    forced: str | Sequence[int] = ()
    """Text or tokens that a generation must start with."""


@dataclass(frozen=True, eq=False)
class Reading:
    """One text, as the model read it."""

    text: str
    """As it was given. A conversation is written out by the chat template."""
    token_ids: list[int]
    tokens: list[str] = field(repr=False)
    offsets: np.ndarray | None = field(repr=False)
    """[tokens, 2]: where each token starts and ends in `text`. None if token ids were given."""
    log_probs: np.ndarray = field(repr=False)
    """[tokens]: of each token, given those before it. NaN for the first, and for any that were not asked for."""
    positions: np.ndarray = field(repr=False)
    """The tokens whose states and logits were kept."""
    states: dict[int, np.ndarray] = field(repr=False)
    """By layer, [positions, width]: the block's output, after any intervention there."""
    logits: np.ndarray | None = field(repr=False)
    """[positions, vocabulary or chosen tokens]: for the token that comes next."""


@dataclass(eq=False, slots=True)
class Generation:
    """One continuation of one text. In a stream it grows with each step."""

    prompt_ids: tuple[int, ...] = field(repr=False)
    text: str = ""
    """What was written, without special tokens, and cut before a stop string."""
    token_ids: list[int] = field(default_factory=list)
    """All that were written, with the one that ended it."""
    log_probs: list[float] = field(default_factory=list, repr=False)
    """Of each of those, at temperature 1."""
    finish_reason: Literal["end", "stop", "length", "cancelled"] | None = None
    """None while it runs."""
    positions: Sequence[int] = field(default=(), repr=False)
    """The tokens whose states were kept, counted from the prompt's start. The last token is never read."""
    states: dict[int, np.ndarray] = field(default_factory=dict, repr=False)
    """By layer, [positions, width], once it has finished."""


@dataclass(frozen=True, eq=False)
class Attribution:
    """How the lead of one continuation over another depends on a text's states."""

    lead: float
    """log P(first) - log P(second). For two single tokens, that is their logit difference."""
    token_ids: list[int]
    states: dict[int, np.ndarray] = field(repr=False)
    """By layer, [tokens, width]."""
    gradients: dict[int, np.ndarray] = field(repr=False)
    """Of the lead, with respect to those states."""
