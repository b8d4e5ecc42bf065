"""What all options share: their types, and errors as sentences."""

import re
import reprlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)

from rivalry.errors import RivalryError

BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 120


def split_commas(value: Any) -> Any:
    """0,8,16 as typed, or any sequence."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [part for item in value for part in split_commas(item)] if isinstance(value, Iterable) else [value]


def expand_ranges(value: Any) -> list[Any]:
    """The same, where 0-5 stands for 0,1,2,3,4,5."""
    numbers: list[Any] = []
    for part in split_commas(value):
        if isinstance(part, str) and (ends := re.fullmatch(r"(\d{1,4})\s*[-–]\s*(\d{1,4})", part)):
            if int(ends[1]) > int(ends[2]):
                raise ValueError("a range runs upwards, as in 0-5")
            numbers += range(int(ends[1]), int(ends[2]) + 1)
        elif isinstance(part, str) and not re.fullmatch(r"[+-]?\d+", part):
            raise ValueError("give whole numbers or ranges, as in 0,8,16 or 0-5")
        else:
            numbers.append(part)
    return numbers


def explain(error: ValidationError) -> str:
    """The first problem, as a sentence that names the option."""
    problem = error.errors()[0]
    if not problem["loc"]:
        return f"{problem['ctx']['error']}."
    name = problem["loc"][0]
    if problem["type"] == "missing":
        return f"{name} must be given."
    if problem["type"] == "extra_forbidden":
        return f"There is no setting called {name}."
    context, reason = problem.get("ctx", {}), problem["msg"].removeprefix("Value error, ")
    for bound in BOUNDS.keys() & context.keys():
        reason = f"it must be {BOUNDS[bound]} {context[bound]:,}"
    return f"{name} can't be {_SHORT.repr(problem['input'])}: {reason}."


Name = Annotated[
    str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value), Field(min_length=1)
]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
QuestionCount = Annotated[int, Field(ge=1, le=10**9)]
AnswerTokens = Annotated[int, Field(ge=1, le=4096)]
# A shell and TOML have no other way to switch off what a preset has set.
OR_NONE = BeforeValidator(lambda value: None if isinstance(value, str) and value.lower() == "none" else value)


class Options(BaseModel):
    """A command's options. Each field's docstring is its help text."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )

    @classmethod
    def checked(cls, options: dict[str, Any]) -> Self:
        """Raises `RivalryError` for a bad option."""
        try:
            return cls(**options)
        except ValidationError as error:
            raise RivalryError(explain(error)) from error
