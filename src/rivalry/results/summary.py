"""The records of a run folder's JSON files. They are dictionaries, which are checked as they are read.

Format 1 lacks named rivals, and all that rests on SAE seeds.
"""

from typing import Literal, NotRequired, TypedDict, final

from pydantic import JsonValue

from rivalry.results.named import Named
from rivalry.results.verdict import Spread, Verdict
from rivalry.stats.bootstrap import Estimate


@final
class Skipped(TypedDict):
    """An experiment that could not run."""

    skipped: str
    """The reason."""
    too_small: NotRequired[bool]
    """Whether a larger run would mend it."""


class LayerTest(TypedDict):
    """A row of the table `layers`: the fields of `compare_rivalry`'s result, at one layer."""

    dictionary: Literal["SAE", "random"]
    layer: int
    gap: float
    p_value: float
    low: float
    high: float
    z: float
    detectable_gap: float
    uncertain_excess: float
    certain_excess: float
    features: int


@final
class Rivalry(TypedDict):
    """Controlled experiment 1."""

    questions_a_side: int
    mean_entropy: dict[str, float]
    clearest: LayerTest
    clearest_random: LayerTest
    spread: NotRequired[Spread]


@final
class Pairs(TypedDict):
    """Counts of the strongest rival pairs."""

    listed: int
    holding: int
    never_together: int
    split: NotRequired[int]
    """Pairs that are one feature split in two. They are in no other count."""


@final
class Steering(TypedDict):
    """Controlled experiment 2."""

    layer: int
    strength: float
    """As a share of `residual_norm`."""
    residual_norm: float
    pairs: int
    questions: int
    changed: dict[str, float]
    """The share of answers that each kind of axis changed."""
    against_matched: Estimate
    positive_control: NotRequired[Estimate]
    spread: NotRequired[Spread]
    changed_at_zero_strength: float
    changed_by_rounding: float


@final
class Reduction(TypedDict):
    """Where the weaker rival was removed."""

    layer: int
    questions: int
    share_with_active_rivals: float


class Confidence(TypedDict):
    """The better of softmax confidence and the whole answer's probability."""

    signal: str
    within_groups: Estimate
    added: dict[str, Estimate]
    """What rivalry adds to its AUROC, overall and within groups."""


@final
class Prediction(TypedDict):
    """Controlled experiment 3."""

    layer: int
    questions: int
    right: int
    within_groups: Estimate
    added_to_softmax: dict[str, Estimate]
    better_confidence: NotRequired[Confidence]
    spread: NotRequired[Spread]
    overturned_by_layer: NotRequired[float]
    """The share of resamples of the choosing part that pick a layer with another verdict."""


class Controlled(TypedDict):
    """Our analysis, which gives the verdicts."""

    rivalry: Rivalry | Skipped
    pairs: Pairs | Skipped
    steering: Steering | Skipped
    reduction: Reduction | Skipped
    prediction: Prediction | Skipped


class PublishedRivalry(TypedDict):
    """The paper's experiment 1. Where it was `skipped`, the middle layer stands in for the peak."""

    peak_layer: int
    peak_gap: NotRequired[float]
    significant_layers: NotRequired[list[int]]
    skipped: NotRequired[str]


class FlipRates(TypedDict):
    """The shares of texts that rivalry axes and random directions flip, at one strength."""

    multiplier: float
    rivalry: float
    random: float
    pairs_ahead: int


@final
class PublishedSteering(TypedDict):
    """The paper's experiment 2."""

    layer: int
    pairs: int
    questions: int
    flip_rates: list[FlipRates]


@final
class PublishedPrediction(TypedDict):
    """The paper's experiment 3."""

    layer: int
    questions: int
    right: int
    auroc: dict[str, float]


class Published(TypedDict):
    """The paper's analysis."""

    rivalry: PublishedRivalry
    steering: PublishedSteering | Skipped
    prediction: PublishedPrediction | Skipped


class EntropyAgreement(TypedDict):
    """The entropy of whole answers, against that of first words."""

    questions: int
    rank_correlation: float
    mean_difference: float
    in_another_third: float


class Checks(TypedDict):
    """What to know before any test."""

    accuracy: float | None
    right_answers: int
    empty_answers: float
    degenerate_answers: float
    published_conditions: dict[str, int]
    confounds: dict[str, dict[str, float] | None]
    """For each analysis, the AUROC with which group and token count alone tell its conditions apart."""
    entropy_agreement: EntropyAgreement | None


class LayerHealth(TypedDict):
    """How well one layer's SAE describes the prompts. One prompt has no variance to explain."""

    layer: int
    sae: str
    width: int
    active_per_prompt: float
    live_features: int
    unexplained_variance: float | None
    relative_error: float | None


class ModelRecord(TypedDict):
    """The model that was studied."""

    name: str
    revision: str
    depth: int
    dtype: str


class SaeRecord(TypedDict):
    """Its SAEs."""

    name: str
    trained_here: bool
    seeds: NotRequired[int]
    fingerprints: NotRequired[dict[str, str]]
    """Of each layer's SAE, under the run's gate. Format 1 lacks them."""


class QuestionCounts(TypedDict):
    """The question file, and what became of its rows."""

    name: str
    available: int
    merged: int
    reserved: int
    measured: int


class StoredSettings(TypedDict):
    """The settings that a report describes. All others that decide the results stand beside them."""

    layers: list[int]
    prompt: str
    seed: int
    gate: Literal["own", "relu"]
    grader: str | None
    contrast: str | None
    balance: NotRequired[str]
    entropy: Literal["first-word", "answer"]
    samples: int
    top_k: int | None
    answer_tokens: int
    ambiguous_above: float
    unambiguous_below: float
    permutations: int
    sae_width: int
    sae_k: int
    sae_steps: int


class Description(TypedDict):
    """What a study was run on."""

    model: ModelRecord
    sae: SaeRecord
    questions: QuestionCounts
    settings: StoredSettings


class Summary(Description):
    """summary.json."""

    format: int
    verdicts: list[Verdict]
    doubts: list[str]
    checks: Checks
    health: list[LayerHealth]
    published: Published
    controlled: Controlled
    named: NotRequired[Named]
    tables: list[str]


class Manifest(TypedDict):
    """run.json, which is written before any work."""

    format: int
    identity: dict[str, JsonValue]
    """All that decides the results. A resumed run must match it."""
    settings: dict[str, JsonValue]
    """The options as they were given."""
    sae_source: NotRequired[str | None]
    """The release, or the folder's whole path. Format 1 lacks it."""
    model_revision: str
    device: str
    versions: dict[str, str]
