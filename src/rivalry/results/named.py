"""What a study's summary holds on named rivals."""

from typing import Literal, TypedDict

from rivalry.results.verdict import Spread, Verdict
from rivalry.stats.bootstrap import Estimate
from rivalry.stats.shared_answers import Share

RIVAL, BYSTANDER, RANDOM, UNEMBEDDING, MEAN_STATES, NONE = AXES = (
    "rival's features",
    "bystander's features",
    "random",
    "unembedding",
    "mean states",
    "none",
)
"""What a contest is pushed along. Each starts from the winner, and all but a bystander's and random lead to the loser."""
NEITHER, ALL_GROUPS = "neither", "(all)"
Basis = Literal["recurring answers", "own contests"]
"""Where features come from: other questions with the same answer, or a gradient on the prompt itself."""


class Choice(TypedDict):
    """What the choosing half picked."""

    basis: Basis
    layer: int
    strength: float
    """As a share of the layer's median residual norm."""
    features: int
    """The most that an answer has."""
    contests: int
    """How many the choice was made on."""


class Firing(TypedDict):
    """The shares of held-out contests in which each answer's features are the more active, at the chosen layer."""

    contests: int
    loser: Share
    bystander: Share
    difference: Estimate | None
    """None where too few answers compete for a test."""
    spread: Spread


class NamedSteering(TypedDict):
    """Steering held-out contests at the chosen layer."""

    contests: int
    loser_wins: dict[str, Share]
    """For each of `AXES` that was tried."""
    changed_by_random: Share
    difference: Estimate | None
    """From a bystander's axis, or from random directions where there is no third answer. None as in `Firing`."""
    spread: Spread


class Depth(TypedDict):
    """Where held-out contests are settled, by the logit lens."""

    contests: int
    ahead_throughout: int
    """Those whose winner leads at every layer."""
    turned: int
    """Those whose winner comes from behind. In any others it is behind at the end too, as by rounding in a tie."""
    quartiles: list[int]
    """Of the layer at which these winners take the lead for good. Empty where there are none."""


class Sides(TypedDict):
    """The user's own rivals."""

    columns: list[str]
    wins: dict[str, int]
    """The questions that each column won, and that neither did."""
    held_out: int
    steered: int
    """Of the held-out questions with two rivals, those that were steered both ways."""


class Named(TypedDict):
    """Named rivals. A part is None where it could not be run, and the verdicts then say why."""

    verdicts: list[Verdict]
    contests: int
    """Contested questions, in both halves."""
    held_out: int
    """Those in the reporting half."""
    recurring_answers: int
    choice: Choice | None
    firing: Firing | None
    steering: NamedSteering | None
    depth: Depth | None
    sides: Sides | None
