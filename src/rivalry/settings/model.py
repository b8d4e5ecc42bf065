"""The model, where it runs, and its SAEs."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    model_validator,
)

from rivalry.questions.prompts import DEFAULT_PROMPT
from rivalry.settings.base import OR_NONE, Name, Options, QuestionCount, expand_ranges, split_commas
from rivalry.settings.columns import ColumnOptions

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
Dtype = Literal["auto", "float32", "bfloat16", "float16"]
SaeIds = Annotated[tuple[str, ...], BeforeValidator(split_commas)]
_Address = Annotated[Name | None, BeforeValidator(lambda value: "local" if value is True else value or None)]
_Seed = Annotated[int, Field(ge=-(2**63), le=2**64 - 1)]
Layers = Annotated[
    tuple[Annotated[int, Field(ge=0, le=9999)], ...],
    BeforeValidator(expand_ranges),
    Field(min_length=1),
    AfterValidator(lambda layers: tuple(sorted(set(layers)))),
]


class MachineOptions(Options):
    """Where and how a model runs."""

    device: str = "auto"
    """cpu, cuda, cuda:1 or mps. By default the best one present. A model too large for one GPU takes them all."""
    trust_remote_code: bool = False
    """Run Python code that comes with the model. It can do anything that you can, so read it first."""


class ClusterOptions(MachineOptions):
    """The same, with Ray."""

    ray: _Address = None
    """Spread the model's work over Ray workers: local (which --ray alone means), auto, or a cluster's address."""
    workers: Annotated[int, Field(ge=1, le=4096)] | None = None
    """Ray workers. By default as many as the GPUs allow, or else one for each machine, and at least two."""
    gpus_per_worker: Annotated[int, Field(ge=1, le=64)] = 1
    """GPUs that each Ray worker takes, for a model that needs several."""

    @model_validator(mode="after")
    def _workers_have_a_cluster(self) -> Self:
        if self.ray is None and (self.workers or self.gpus_per_worker > 1):
            raise ValueError("workers and gpus_per_worker need --ray")
        if self.ray and ":" in self.device:
            raise ValueError(f"Ray chooses each worker's GPUs, so device can't be {self.device}")
        return self


class _ModelAndQuestions(Options):
    model: Name = DEFAULT_MODEL
    """A Hugging Face causal language model: a name or a folder."""
    questions: Name = "facts"
    """facts, conflicts, popqa, or a CSV, TSV, JSON, JSON Lines, Parquet or Excel file."""
    layers: Layers | None = None
    """Blocks whose output is read, such as 0,8,16 or 0-5. By default the SAE's own, or six spread over the model."""
    prompt: str = DEFAULT_PROMPT
    """The prompt, with {question} and any other column in braces. By default three examples come first."""
    chat: bool = False
    """Ask through the model's chat template. The prompt is the user's turn, and by default asks for a short answer."""
    revision: str | None = None
    """The model's branch or commit on the Hub."""
    dtype: Dtype = "auto"
    """By default the checkpoint's own where the device is fast at it, and otherwise float32."""


class ModelOptions(ColumnOptions, ClusterOptions, _ModelAndQuestions):
    """A model and its questions. The last base's options come first in --help."""


class ShapeOptions(ModelOptions):
    """The shape of SAEs that are trained here."""

    sae_width: Annotated[int, Field(ge=2, le=2**18)] = 2048
    """Features in an SAE that is trained here."""
    sae_k: Annotated[int, Field(ge=2, le=2**18)] = 32
    """Features that it keeps active on a token."""
    sae_steps: Annotated[int, Field(ge=1, le=10**6)] = 350
    """Its training steps, of 256 tokens each."""

    @model_validator(mode="after")
    def _k_fits(self) -> Self:
        if self.sae_k > self.sae_width:
            raise ValueError(f"sae_k ({self.sae_k}) can't exceed sae_width ({self.sae_width})")
        return self


class TrainingOptions(ShapeOptions):
    """The options of `rivalry sae train`."""

    corpus_size: QuestionCount = 1500
    """Questions, or passages of a text, to train SAEs on."""
    seed: _Seed = 0
    """Fixes every random choice."""


class SourceOptions(ModelOptions):
    """Which SAEs to use, and on how many questions."""

    sae: Name | None = None
    """A SAELens release, or a folder or Hub repository of SAEs. With none, SAEs are trained for the model."""
    sae_ids: SaeIds = ()
    """Which SAEs of the release or folder, where it has several for a layer."""
    limit: Annotated[QuestionCount | None, OR_NONE] = None
    """Measure this many questions and draw no more."""
    seed: _Seed = 0
    """Fixes every random choice."""


class SaeOptions(SourceOptions):
    """The options of `rivalry sae check`."""

    gate: Literal["own", "relu"] = "own"
    """The SAE's own activation function, or the plain ReLU that the paper puts in its place."""
