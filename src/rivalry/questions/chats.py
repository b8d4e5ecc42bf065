"""A conversation as a question and its answer, in OpenAI's form or ShareGPT's."""

from typing import Any

from rivalry.questions.cells import cell_text, structured
from rivalry.questions.names import plain

ROLES = {
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "bing", "bard", "model", "bot", "ai"], "assistant"),
    **dict.fromkeys(["system", "developer"], "system"),
}
CHAT_PARTS = ("user", "assistant", "system")


def is_chat(value: Any) -> bool:
    """Whether this is a list of turns."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and ("role" in first or ("from" in first and "value" in first))


def chat_part(turns: list[Any], part: str) -> str:
    """`user` is the last thing asked, after the turns that lead to it. `assistant` is the reply to it."""
    if not all(isinstance(turn, dict) for turn in turns):
        raise ValueError("a turn of the conversation is not an object with a role")
    roles = [ROLES.get(plain(str(turn.get("role") or turn.get("from")))) for turn in turns]
    last = max((place for place, role in enumerate(roles) if role == "user"), default=-1)
    spoken = list(zip(roles, turns, strict=True))
    if part == "system":
        return "\n".join(_text(turn) for role, turn in spoken if role == "system")
    if part == "assistant":
        replies = [turn for role, turn in spoken[last + 1 :] if role == "assistant"]
        # In a fine-tuning file, a weight of 0 marks a reply that must not be learned.
        return _text(replies[-1]) if replies and cell_text(replies[-1].get("weight")) != "0" else ""
    asked = [
        (role, text) for role, turn in spoken[: last + 1] if role in ("user", "assistant") and (text := _text(turn))
    ]
    if all(role == "user" for role, _ in asked):
        return "\n".join(text for _, text in asked)
    return "\n".join(f"{str(role).title()}: {text}" for role, text in asked)


def _text(turn: dict[str, Any]) -> str:
    content = next((turn[name] for name in ("content", "value", "parts", "text") if turn.get(name) is not None), "")
    parts = content if isinstance(content, str) else structured(content)
    texts = []
    for part in parts if isinstance(parts, list) else [parts]:
        if isinstance(part, dict) and part.get("text") is None:
            if turn.get("role") == "user":
                raise ValueError(f"the user's turn has a part that is not text ({str(part.get('type'))[:40]!r})")
        else:
            texts.append(cell_text(part["text"] if isinstance(part, dict) else part))
    return "\n".join(texts)
