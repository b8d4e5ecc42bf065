"""Python objects that a caller gives in place of names. They are data, and leave the options."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rivalry.answering.model import Model
from rivalry.questions.prompts import DEFAULT_PROMPT

_STAND_IN = "(loaded)"


@dataclass(frozen=True)
class Objects:
    questions: Any = None
    model: Any = None
    tokenizer: Any = None
    sae: Any = None


NO_OBJECTS = Objects()


def split_objects(given: dict[str, Any], tokenizer: Any) -> tuple[dict[str, Any], Objects]:
    """The options that can be stored, and the objects. A stand-in keeps a preset from filling an object's place."""
    names = ("questions", "model", "sae")
    objects = {name: given[name] for name in names if not isinstance(given.get(name), str | Path | None)}
    options = given | dict.fromkeys(objects, _STAND_IN)
    if isinstance(model := objects.get("model"), Model) and model.prompt.template != DEFAULT_PROMPT:
        options.setdefault("prompt", model.prompt.template)
    return options, Objects(**objects, tokenizer=tokenizer)
