"""Every option, declared once for the command line, the TOML file and Python."""

import tomllib
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from rivalry.errors import RivalryError, first_line
from rivalry.questions.prompts import DEFAULT_PROMPT, PAPER_PROMPT


def _split_commas(value: Any) -> Any:
    """0,8,16 as typed, or any sequence."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [part for item in value for part in _split_commas(item)] if isinstance(value, Iterable) else [value]


def explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    if not problem["loc"]:
        return f"{problem['ctx']['error']}."
    name = problem["loc"][0]
    if problem["type"] == "missing":
        return f"{name} must be given."
    if problem["type"] == "extra_forbidden":
        return f"There is no setting called {name}."
    return f"{name} can't be {problem['input']!r}: {problem['msg']}."


_Name = Annotated[
    str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value), Field(min_length=1)
]
_Path = Annotated[Path, AfterValidator(Path.expanduser)]
_Address = Annotated[_Name | None, BeforeValidator(lambda value: "local" if value is True else value or None)]
_Layers = Annotated[tuple[NonNegativeInt, ...], BeforeValidator(_split_commas), Field(min_length=1)]


class _Options(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )

    @classmethod
    def checked(cls, options: dict[str, Any]) -> Self:
        try:
            return cls(**options)
        except ValidationError as error:
            raise RivalryError(explain(error)) from error


class ColumnOptions(_Options):
    question_column: str | None = None
    """The column of questions. By default it is found by its name."""
    answer_column: str | None = None
    """The column of gold answers."""
    group_column: str | None = None
    """The column of relations or topics. With none, a question's first two words serve."""


class MachineOptions(_Options):
    device: str = "auto"
    """cpu, cuda, cuda:1 or mps. By default the best one present. A model too large for one GPU takes them all."""
    trust_remote_code: bool = False
    """Run Python code that comes with the model. It can do anything that you can, so read it first."""


class ClusterOptions(MachineOptions):
    ray: _Address = None
    """Spread the model's work over Ray workers: local (which --ray alone means), auto, or a cluster's address."""
    workers: PositiveInt | None = None
    """Ray workers. By default as many as the GPUs allow, or else one for each machine, and at least two."""
    gpus_per_worker: PositiveInt = 1
    """GPUs that each Ray worker takes, for a model that needs several."""

    @model_validator(mode="after")
    def _workers_have_a_cluster(self) -> Self:
        if self.ray is None and (self.workers or self.gpus_per_worker > 1):
            raise ValueError("workers and gpus_per_worker need --ray")
        if self.ray and ":" in self.device:
            raise ValueError(f"Ray chooses each worker's GPUs, so device can't be {self.device}")
        return self


class _Subject(_Options):
    model: _Name = "HuggingFaceTB/SmolLM2-360M-Instruct"
    """A Hugging Face causal language model: a name or a folder."""
    questions: _Name = "facts"
    """facts, popqa, or a CSV, TSV, JSON, JSON Lines, Parquet or Excel file."""
    layers: _Layers | None = None
    """Blocks whose output is read, such as 0,8,16. By default the SAE's own, or six spread over the model."""
    prompt: str = DEFAULT_PROMPT
    """The prompt, with {question} and any other column in braces. By default three examples come first."""
    chat: bool = False
    """Ask through the model's chat template. The prompt is the user's turn, and by default asks for a short answer."""
    revision: str | None = None
    """The model's branch or commit on the Hub."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """By default the checkpoint's own where the device is fast at it, and otherwise float32."""


class ModelOptions(ColumnOptions, ClusterOptions, _Subject):
    pass  # the last base's options come first in --help


class DetectorOptions(MachineOptions):
    model: _Name | None = None
    """Where the detector's model is now, if it has moved. Any other model is refused."""


class ScoreOptions(ClusterOptions, DetectorOptions, ColumnOptions):
    given_column: str | None = None
    """A column of answers to judge in place of the model's own."""


class ShapeOptions(ModelOptions):
    sae_width: PositiveInt = 2048
    """Features in an SAE that is trained here."""
    sae_k: Annotated[int, Field(ge=2)] = 32
    """Features that it keeps active on a token."""
    sae_steps: PositiveInt = 600
    """Its training steps, of 256 tokens each."""

    @model_validator(mode="after")
    def _k_fits(self) -> Self:
        if self.sae_k > self.sae_width:
            raise ValueError(f"sae_k ({self.sae_k}) can't exceed sae_width ({self.sae_width})")
        return self


class TrainingOptions(ShapeOptions):
    corpus_size: PositiveInt = 1500
    """Questions, or passages of a text, to train SAEs on."""


class SourceOptions(ModelOptions):
    sae: _Name | None = None
    """A SAELens release, or a folder of SAEs. With none, SAEs are trained for the model."""
    sae_ids: Annotated[tuple[str, ...], BeforeValidator(_split_commas)] = ()
    """Which SAEs of the release or folder, where it has several for a layer."""
    limit: PositiveInt | None = None
    """Measure this many questions and draw no more."""
    seed: int = 0
    """Fixes every random choice."""


class SaeOptions(SourceOptions):
    gate: Literal["own", "relu"] = "own"
    """The SAE's own activation function, or the plain ReLU that the paper puts in its place."""


class FitOptions(SourceOptions, ShapeOptions):
    out: _Path
    """The detector folder."""
    max_error: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Abstain so that at most this share of the answers given are wrong. By default, abstain below even odds."""
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.9
    """The confidence with which that is promised."""
    answer_tokens: PositiveInt = 16
    """The longest answer."""


class ServerOptions(DetectorOptions):
    host: _Name = "127.0.0.1"
    """The address to listen on. Any but loopback needs an API key."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    """The port to listen on."""
    api_key: _Name | None = None
    """The bearer token that clients must send. RIVALRY_API_KEY also sets it, and keeps it out of the process list."""
    max_queue: PositiveInt = 256
    """Questions that may wait. Further requests get status 503."""
    max_request_bytes: PositiveInt = 200_000
    """A larger request gets status 413."""


class Settings(SaeOptions, TrainingOptions):
    out: _Path | None = None
    """The run folder. By default each study gets its own under runs/."""
    preset: Literal["paper"] | None = None
    """The paper's model, SAEs, questions, prompt and sampling. Other options override it."""
    quick: bool = False
    """A small study, of about two minutes."""
    config: Path | None = None
    """A TOML file of these options. Those given directly override it."""
    entropy: Literal["first-word", "answer"] = "first-word"
    """Split questions by the entropy of first words, or of whole normalised answers."""
    contrast: str | None = None
    """COLUMN=VALUE: split by this column instead. Rows with the value take the uncertain side."""
    pool: PositiveInt = 2000
    """Questions to draw at first. More follow while a condition is short."""
    samples: Annotated[int, Field(ge=2, le=1000)] = 20
    """Samples of each question, at temperature 1."""
    top_k: PositiveInt | None = None
    """Sample from this many top tokens. By default from all."""
    answer_tokens: PositiveInt = 10
    """The longest answer."""
    whole_answer_sample: NonNegativeInt = 200
    """Questions on which both kinds of entropy are measured, to compare them."""
    condition_size: Annotated[int, Field(ge=3)] = 200
    """Questions in each of the paper's two conditions."""
    ambiguous_above: Annotated[float, Field(ge=0, lt=1)] = 0.7
    """The entropy above which the paper calls a question ambiguous."""
    unambiguous_below: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The entropy below which it calls one unambiguous."""
    pairs: PositiveInt = 20
    """Rival pairs to steer along."""
    steered_questions: PositiveInt = 50
    """Questions to steer."""
    multipliers: Annotated[tuple[PositiveFloat, ...], BeforeValidator(_split_commas), Field(min_length=1)] = (
        5.0,
        10.0,
        20.0,
    )
    """The paper's steering strengths, as multiples of the unit axis."""
    permutations: Annotated[int, Field(ge=99)] = 999
    """Permutations in the controlled test of rivalry."""


_PAPER_L0 = (46, 53, 60, 70, 71, 77, 82, 83, 78, 74, 71, 72, 73)
PAPER: dict[str, Any] = {
    "model": "google/gemma-2-2b-it",
    "dtype": "bfloat16",
    "sae": "gemma-scope-2b-pt-res",
    "sae_ids": tuple(f"layer_{2 * n}/width_16k/average_l0_{l0}" for n, l0 in enumerate(_PAPER_L0)),
    "questions": "popqa",
    "prompt": PAPER_PROMPT,
    "top_k": 50,
    "gate": "relu",
}
QUICK: dict[str, Any] = {
    "limit": 500,
    "whole_answer_sample": 50,
    "condition_size": 60,
    "pairs": 10,
    "steered_questions": 20,
    "permutations": 199,
    "sae_steps": 200,
    "corpus_size": 600,
}


def resolve(options: dict[str, Any]) -> Settings:
    """Lay the preset, --quick, the TOML file and the options given directly over one another, in that order."""
    given = {name: value for name, value in options.items() if value is not None}
    chosen = (_read_toml(Path(given["config"]).expanduser()) if "config" in given else {}) | given
    asked = Settings.checked(chosen)
    base = (PAPER if asked.preset else {}) | (QUICK if asked.quick else {})
    if asked.sae not in (None, PAPER["sae"]):
        base.pop("sae_ids", None)
    settings = Settings.checked(base | chosen)
    if settings.unambiguous_below > settings.ambiguous_above:
        raise RivalryError("unambiguous_below must not exceed ambiguous_above: a question would be in both conditions.")
    return settings


def _read_toml(path: Path) -> dict[str, Any]:
    from rivalry.questions.rows import read_text

    try:
        table = tomllib.loads(unicodedata.normalize("NFC", read_text(path)))  # as questions are
    except (OSError, ValueError, RecursionError) as error:
        raise RivalryError(f"Can't read the settings in {path}: {first_line(error)}") from error
    return {name.replace("-", "_"): value for name, value in table.items()}
