"""A study's settings, its presets, and the TOML file."""

import tomllib
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
)

from rivalry.errors import RivalryError, first_line
from rivalry.questions.prompts import PAPER_PROMPT
from rivalry.settings.base import OR_NONE, AnswerTokens, QuestionCount, UserPath, split_commas
from rivalry.settings.model import SaeOptions, TrainingOptions

Balance = Literal["group-and-length", "group", "none"]


def _two_columns(names: tuple[str, ...]) -> tuple[str, ...]:
    if len({name.casefold() for name in names}) != 2 or len(names) != 2:
        raise ValueError("give two different columns, as in memory,context")
    if "neither" in names:
        raise ValueError("rename the column neither, since the results use that word")
    return names


_Rivals = Annotated[tuple[str, ...], BeforeValidator(split_commas), AfterValidator(_two_columns)]
_Multipliers = Annotated[
    tuple[Annotated[float, Field(gt=0, le=10_000)], ...],
    BeforeValidator(split_commas),
    Field(min_length=1, max_length=100),
]


class Settings(SaeOptions, TrainingOptions):
    """The options of `rivalry study`."""

    out: UserPath | None = None
    """The run folder. By default each study gets its own under runs/."""
    preset: Literal["paper"] | None = None
    """The paper's model, SAEs, questions, prompt and sampling. Other options override it."""
    quick: bool = False
    """A small study, for a first look."""
    config: Path | None = None
    """A TOML file of these options. Those given directly override it."""
    entropy: Literal["first-word", "answer"] = "first-word"
    """Split questions by the entropy of first words, or of whole answers."""
    contrast: str | None = None
    """COLUMN=VALUE: split by this column instead. Rows with the value take the uncertain side."""
    balance: Balance = "group-and-length"
    """What the two conditions are made alike in. With less, a gap may come from that difference alone."""
    rivals: _Rivals | None = None
    """Two columns of candidate answers, such as memory,context. By default the model's own two compete."""
    contests: Annotated[int, Field(ge=20, le=100_000)] = 300
    """Contests between named rivals to steer, in each half."""
    pool: QuestionCount = 2000
    """Questions to draw at first. More follow while a condition is short."""
    samples: Annotated[int, Field(ge=2, le=1000)] = 20
    """Samples of each question, at temperature 1."""
    top_k: Annotated[Annotated[int, Field(ge=1, le=10**6)] | None, OR_NONE] = None
    """Sample from this many top tokens. By default, and with none, from all."""
    answer_tokens: AnswerTokens = 10
    """The longest answer."""
    whole_answer_sample: Annotated[int, Field(ge=0, le=10**9)] = 200
    """Questions on which both kinds of entropy are measured, to compare them."""
    condition_size: Annotated[int, Field(ge=3, le=10**9)] = 200
    """Questions in each of the paper's two conditions."""
    ambiguous_above: Annotated[float, Field(ge=0, lt=1)] = 0.7
    """The entropy above which the paper calls a question ambiguous."""
    unambiguous_below: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The entropy below which it calls one unambiguous."""
    pairs: Annotated[int, Field(ge=1, le=1000)] = 20
    """Rival pairs to steer along."""
    steered_questions: Annotated[int, Field(ge=1, le=100_000)] = 50
    """Questions to steer each pair on. SAE seeds share them out."""
    multipliers: _Multipliers = (5.0, 10.0, 20.0)
    """The paper's steering strengths, as multiples of the unit axis."""
    permutations: Annotated[int, Field(ge=99, le=100_000)] = 999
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
    "contests": 60,
    "permutations": 199,
    "sae_steps": 120,
    "corpus_size": 600,
}


def resolve(options: dict[str, Any]) -> Settings:
    """Lay the preset, --quick, the TOML file and the options given directly over one another, in that order.

    None is a value like any other where it has a meaning, as for `top_k`. Elsewhere it stands for "not given".
    """
    given = {name: value for name, value in options.items() if value is not None or _may_be_none(name)}
    chosen = (_read_toml(Path(given["config"]).expanduser()) if given.get("config") else {}) | given
    asked = Settings.checked(chosen)
    base = (PAPER if asked.preset else {}) | (QUICK if asked.quick else {})
    if asked.questions == "conflicts":
        base["rivals"] = ("memory", "context")
    if asked.layers or ("sae" in chosen and asked.sae != PAPER["sae"]):
        base.pop("sae_ids", None)  # they name the paper's layers, in the paper's release
    settings = Settings.checked(base | chosen)
    if settings.unambiguous_below > settings.ambiguous_above:
        raise RivalryError("unambiguous_below must not exceed ambiguous_above: a question would be in both conditions.")
    return settings


def _may_be_none(name: str) -> bool:
    """An unknown name counts too, so that it is refused."""
    return name not in Settings.model_fields or Settings.model_fields[name].default is None


def _read_toml(path: Path) -> dict[str, Any]:
    from rivalry.questions.rows import read_text

    try:
        table = tomllib.loads(unicodedata.normalize("NFC", read_text(path)))  # as questions are
    except (OSError, ValueError, RecursionError) as error:
        raise RivalryError(f"Can't read the settings in {path}: {first_line(error)}") from error
    return {name.replace("-", "_"): value for name, value in table.items()}
