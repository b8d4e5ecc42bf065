"""A conversation as plain turns, from OpenAI's form, Anthropic's or ShareGPT's. Tool calls and results become text."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rivalry.errors import RivalryError
from rivalry.questions.cells import cell_text, json_value
from rivalry.questions.chats import ROLES
from rivalry.questions.names import plain

Messages = Sequence[Mapping[str, Any]]


class Turn(NamedTuple):
    role: str
    """system, user, assistant, or tool for all that a tool or a search gave."""
    text: str


def turns_of(messages: Messages) -> list[Turn]:
    """Those that hold any text. A picture or a sound is refused, since a judgement would not cover it."""
    if isinstance(messages, str | Mapping) or not all(isinstance(each, Mapping) for each in messages):
        raise RivalryError("A conversation is a list of messages, each with a role and a content.")
    turns = []
    for message in messages:
        role = ROLES.get(plain(str(message.get("role") or message.get("from"))), "tool")
        content = next((message[key] for key in ("content", "value", "parts", "text") if message.get(key)), "")
        for part in content if isinstance(content, list) else [content]:
            is_result = isinstance(part, Mapping) and part.get("type") == "tool_result"
            turns.append(Turn("tool" if is_result else role, _part_text(part)))
        turns += [Turn(role, _as_json(call.get("function", call))) for call in message.get("tool_calls") or ()]
    return [turn for turn in turns if turn.text]


def _part_text(part: Any) -> str:
    if isinstance(part, list):
        return "\n".join(map(_part_text, part))
    if not isinstance(part, Mapping):
        return cell_text(part)
    kind = str(part.get("type"))
    if part.get("text") is not None or kind == "tool_result":
        return _part_text(part.get("text") or part.get("content"))
    if any(word in kind for word in ("image", "audio", "video", "file", "document")):
        raise RivalryError(f"The conversation has a part that is not text ({kind[:40]!r}).")
    return _as_json(part)


def _as_json(value: Any) -> str:
    return json.dumps(json_value(value), ensure_ascii=False)
