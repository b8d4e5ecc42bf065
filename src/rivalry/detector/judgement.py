"""What every detector says of a response. All judgements have the same keys."""

from dataclasses import asdict, dataclass, field
from typing import Any

from rivalry.results.detector_card import Predicts


@dataclass(frozen=True)
class Span:
    """Characters of a response that are likely wrong: `answer[start:end]`."""

    start: int
    end: int
    p_wrong: float
    text: str
    field: str | None = None
    """In a JSON response, the value that holds the span, as a JSON Pointer such as /items/0/price."""


@dataclass(frozen=True)
class Feature:
    """An SAE feature that pushes for an answer."""

    layer: int
    position: int
    feature: int
    activation: float
    push: float
    """The lead, in nats, that the whole answer loses without it."""
    promotes: list[str]
    fires_on: list[str]
    """The fitting questions on which it is strongest, where quoting them is allowed."""


@dataclass(frozen=True)
class Candidate:
    """An answer that the model weighed."""

    answer: str
    probability: float
    first_token: int
    features: list[Feature]
    start: int = 0
    """The character of the response at which it stands, or would."""


@dataclass(frozen=True)
class Judgement:
    """A response, and whether to trust it."""

    question: str
    answer: str
    p_correct: float | None = None
    """None where it can't be judged."""
    predicts: Predicts = "correct"
    """What p_correct is the probability of."""
    abstain: bool = True
    reason: str | None = None
    """Why it abstains. None where it does not."""
    spans: list[Span] = field(default_factory=list)
    detector: str = ""
    """The detector's id."""
    threshold: float | None = None
    """It abstains below this. None where no threshold can keep the error budget."""
    softmax_confidence: float | None = None
    answer_probability: float | None = None
    """The model's own probability of the whole answer."""
    unfamiliar: bool = False
    """The question is unlike those that the detector was fitted on."""
    explanation: list[Candidate] | None = None
    """What was written, and then its rivals. An SAE that does not describe the states names no features."""
    prompt_tokens: int = 0
    answer_tokens: int = 0
    tokens_passed_over: int = 0
    """Of a long conversation, those in passages that bore too little on the response to be read closely."""
    cut_short: bool = False
    """The answer reached the token limit before its line ended."""

    def as_dict(self) -> dict[str, Any]:
        """As JSON has it."""
        return asdict(self)
