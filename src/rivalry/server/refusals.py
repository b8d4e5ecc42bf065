"""Errors for clients: a status and one sentence."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import JsonValue

from rivalry.errors import RivalryError, printable

_REWORDED = {
    "missing": "must be given",
    "extra_forbidden": "is not a field that this server can honour",
    "json_invalid": "is not valid JSON",
    "too_short": "must not be empty",
    "string_too_short": "must not be empty",
    "string_unicode": "is not valid Unicode",
    **dict.fromkeys(("model_type", "dict_type", "model_attributes_type"), "must be a JSON object"),
}


class Refusal(RivalryError):
    """An error that is not the request's fault, or that has another status than 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def error_body(status: int, message: str) -> dict[str, JsonValue]:
    """In the shape of OpenAI's."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": printable(message), "type": kind}}


def sentence(problem: Mapping[str, Any]) -> str:
    """One of pydantic's problems, such as "messages[0].role must be given." """
    place = () if problem["type"] == "json_invalid" else problem["loc"]
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part:.60}" for part in place).lstrip(".")
    own = problem["msg"].removeprefix("Value error, ").replace("a valid ", "a ").replace("a integer", "an integer")
    reason = _REWORDED.get(problem["type"]) or re.split(", unable|, got| after validation", own)[0]
    subject, should, rest = reason.partition(" should ")
    return f"{name or 'The request'} {f'must {rest}' if should and ' ' not in subject else reason.rstrip('.')}."
