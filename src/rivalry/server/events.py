"""Server-sent events, in which a chat's reply is streamed."""

import json
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

Json = dict[str, Any]
"""An object of OpenAI's protocol. It keeps the keys that we don't know, so it is no record."""

DONE = b"data: [DONE]\n\n"


class Event(NamedTuple):
    raw: bytes
    data: Json | None
    """None unless its data is a JSON object."""

    @property
    def is_done(self) -> bool:
        return self.data is None and self.raw.split() in ([b"data:", b"[DONE]"], [b"data:[DONE]"])


def event(data: Json) -> Event:
    return Event(f"data: {json.dumps(data)}\n\n".encode(), data)


def json_object(text: bytes) -> Json | None:
    try:
        value = json.loads(text.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


async def events_in(pieces: AsyncIterator[bytes]) -> AsyncIterator[Event]:
    """Split as bytes: a piece may end inside a character, and Unicode has line breaks that JSON does not escape."""
    rest = b""
    async for piece in pieces:
        *whole, rest = (rest + piece).replace(b"\r\n", b"\n").split(b"\n\n")
        for raw in whole:
            yield _parsed(raw)
    if (last := _parsed(rest)).data or last.is_done:  # some servers leave out the last blank line
        yield last


def _parsed(raw: bytes) -> Event:
    if raw.startswith(b"error:"):  # a field that clients skip, so they would take the cut reply for a whole one
        return event({"error": json_object(raw[6:]) or {"message": raw[6:].decode(errors="replace").strip()}})
    data = b"\n".join(line[5:] for line in raw.split(b"\n") if line.startswith(b"data:"))
    return Event(raw.strip(b"\n") + b"\n\n", json_object(data))
