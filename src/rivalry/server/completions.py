"""The embedded model's replies in the shape of OpenAI's chat completions."""

import time
import uuid
from collections.abc import AsyncIterator

from rivalry.answering.chat import Reply
from rivalry.server.events import Event, Json, event


def _envelope(kind: str, model: str) -> Json:
    return {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": kind, "created": int(time.time()), "model": model}


def _usage(reply: Reply) -> dict[str, int]:
    total = reply.prompt_tokens + reply.tokens
    return {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.tokens, "total_tokens": total}


def whole(model: str, reply: Reply) -> Json:
    choice = {"index": 0, "message": {"role": "assistant", "content": reply.text}, "finish_reason": reply.ending}
    return _envelope("chat.completion", model) | {"choices": [choice], "usage": _usage(reply)}


async def chunks(model: str, growing: AsyncIterator[Reply], with_usage: bool) -> AsyncIterator[Event]:
    """`growing` gives the reply so far, until it has ended."""
    envelope, sent = _envelope("chat.completion.chunk", model), 0

    def chunk(delta: dict[str, str], ending: str | None = None) -> Event:
        return event(envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": ending}]})

    yield chunk({"role": "assistant", "content": ""})
    async for reply in growing:
        if new := reply.text[sent:]:
            yield chunk({"content": new})
            sent += len(new)
    yield chunk({}, reply.ending)
    if with_usage:
        yield event(envelope | {"choices": [], "usage": _usage(reply)})
