"""A conversation as plain turns, from OpenAI's form, Anthropic's or ShareGPT's. Tool results become text."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rivalry.errors import RivalryError
from rivalry.questions.cells import cell_text, json_value, structured
from rivalry.questions.chats import ROLES
from rivalry.questions.names import plain

Messages = Sequence[Mapping[str, Any]]

_CONTENTS = ("content", "value", "parts", "text", "output")
_PASSAGE_FIELDS = ("title", "text", "content", "page_content", "snippet", "passage", "body")
_TEXTS, _CALLS = ("text", "input_text", "output_text"), ("tool_use", "function_call")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_NOT_TEXT = {"image", "audio", "video", "file", "document"}


class Turn(NamedTuple):
    role: str
    """system, user, assistant, or tool for all that a tool or a search gave."""
    text: str


def turns_of(messages: Messages) -> list[Turn]:
    """Those that hold any text. A picture or a sound is refused, since a judgement would not cover it."""
    if not isinstance(messages, list | tuple) or not all(isinstance(each, Mapping) for each in messages):
        raise RivalryError("A conversation is a list of messages, each with a role and a content.")
    turns: list[Turn] = []
    for message in messages:
        role, content = _role(message), _content(message)
        for part in content if isinstance(content, list) else [content]:
            kind = "tool" if isinstance(part, Mapping) and part.get("type") == "tool_result" else role
            text = _part_text(part)
            if text and turns and turns[-1].role == kind and isinstance(content, list) and part is not content[0]:
                text = f"{turns.pop().text}\n{text}"
            turns += [Turn(kind, text)] if text else []
    return turns


def question_of(turns: Sequence[Turn]) -> str:
    """The user's last turn."""
    return next((turn.text for turn in reversed(turns) if turn.role == "user"), "")


def last_reply(messages: Sequence[Any]) -> str | None:
    """What the assistant wrote, if the conversation ends with its turn."""
    last = messages[-1] if messages else None
    return reply_text(last) if isinstance(last, Mapping) and _role(last) == "assistant" else None


def reply_text(reply: Any) -> str:
    """From a text, a message, or a whole reply of OpenAI's. A text is left as it is, since spans count its characters."""
    if (message := _message_of(structured(reply))) is not None:
        return reply_text(message)
    if isinstance(reply, str):
        return str(reply)
    if isinstance(reply, list) and all(isinstance(part, Mapping) and _is_part(part) for part in reply):
        texts = [reply_text(_content(part)) for part in reply if part.get("type") not in _THOUGHTS]
        return "".join(texts) or "\n".join(_calls({"tool_calls": [p for p in reply if p.get("type") in _CALLS]}))
    if not isinstance(reply, Mapping):
        return _as_json(reply) if isinstance(reply, list) else cell_text(reply)
    is_message = _role(reply) == "assistant" or reply.keys() <= set(_CONTENTS)
    return (reply_text(_content(reply)) or "\n".join(_calls(reply))) if is_message else _as_json(reply)


def _is_part(part: Mapping[str, Any]) -> bool:
    return "role" in part or part.get("type") in (*_TEXTS, *_CALLS, *_THOUGHTS)


def _message_of(reply: Any) -> Mapping[str, Any] | None:
    """The assistant's message inside a whole reply of OpenAI's or Ollama's."""
    choices = reply.get("choices") if isinstance(reply, Mapping) else None
    holder = choices[0] if isinstance(choices, list) and choices else reply
    message = holder.get("message") if isinstance(holder, Mapping) else None
    return message if isinstance(message, Mapping) and "content" in message else None


def source_text(cell: Any) -> str:
    """A passage, a list of them, or a retriever's documents."""
    value = structured(cell)
    if isinstance(value, list) and value and all(isinstance(each, str | Mapping) for each in value):
        return "\n\n".join(map(source_text, value))
    if isinstance(value, Mapping) and value.keys() & _PASSAGE_FIELDS[1:]:
        others = {name: field for name, field in value.items() if name not in _PASSAGE_FIELDS}
        texts = [source_text(value[name]) for name in _PASSAGE_FIELDS if name in value]
        return "\n".join(texts + [_as_json(others)] * bool(others))
    return _as_json(value) if isinstance(value, list | Mapping) and value else cell_text(value)


def _role(message: Mapping[str, Any]) -> str:
    return ROLES.get(plain(str(message.get("role") or message.get("from"))), "tool")


def _content(message: Mapping[str, Any]) -> Any:
    return next((message[key] for key in _CONTENTS if message.get(key) is not None), "")


def _calls(message: Mapping[str, Any]) -> list[str]:
    """The arguments of its tool calls, as JSON."""
    calls = message.get("tool_calls")
    functions = (
        [call.get("function", call) for call in calls if isinstance(call, Mapping)] if isinstance(calls, list) else []
    )
    arguments = [each.get("arguments", each.get("input")) if isinstance(each, Mapping) else each for each in functions]
    return [each if isinstance(each, str) else _as_json(each) for each in arguments if each]


def _part_text(part: Any) -> str:
    if isinstance(part, list):
        return "\n".join(map(_part_text, part))
    if not isinstance(part, Mapping):
        return cell_text(part)
    kind = str(part.get("type"))
    if kind in (*_TEXTS, "tool_result") or part.keys() == {"text"}:
        return _part_text(_content(part))
    if isinstance(source := part.get("source"), Mapping) and source.get("type") == "text":  # Anthropic's document
        return cell_text(source.get("data"))
    if _NOT_TEXT.intersection(kind.split("_")):
        raise RivalryError(f"The conversation has a part that is not text ({kind[:40]!r}).")
    return "" if kind in (*_CALLS, *_THOUGHTS) else _as_json(part)


def _as_json(value: Any) -> str:
    return json.dumps(json_value(value), ensure_ascii=False)
