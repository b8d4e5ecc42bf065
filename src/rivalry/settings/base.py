"""What all options share: their types, and errors as sentences."""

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


def split_commas(value: Any) -> Any:
    """0,8,16 as typed, or any sequence."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [part for item in value for part in split_commas(item)] if isinstance(value, Iterable) else [value]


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


Name = Annotated[
    str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value), Field(min_length=1)
]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class Options(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )

    @classmethod
    def checked(cls, options: dict[str, Any]) -> Self:
        try:
            return cls(**options)
        except ValidationError as error:
            raise RivalryError(explain(error)) from error
