"""The model, where it runs, and its SAEs."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from rivalry.questions.prompts import DEFAULT_PROMPT
from rivalry.settings.base import Name, Options, split_commas
from rivalry.settings.columns import ColumnOptions

_Address = Annotated[Name | None, BeforeValidator(lambda value: "local" if value is True else value or None)]
_Layers = Annotated[tuple[NonNegativeInt, ...], BeforeValidator(split_commas), Field(min_length=1)]


class MachineOptions(Options):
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


class _Subject(Options):
    model: Name = "HuggingFaceTB/SmolLM2-360M-Instruct"
    """A Hugging Face causal language model: a name or a folder."""
    questions: Name = "facts"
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
    sae: Name | None = None
    """A SAELens release, or a folder of SAEs. With none, SAEs are trained for the model."""
    sae_ids: Annotated[tuple[str, ...], BeforeValidator(split_commas)] = ()
    """Which SAEs of the release or folder, where it has several for a layer."""
    limit: PositiveInt | None = None
    """Measure this many questions and draw no more."""
    seed: int = 0
    """Fixes every random choice."""


class SaeOptions(SourceOptions):
    gate: Literal["own", "relu"] = "own"
    """The SAE's own activation function, or the plain ReLU that the paper puts in its place."""
