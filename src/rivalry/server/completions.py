"""Replies in the shape of OpenAI's chat completions, with the judgement under the key `rivalry`."""

import json
import time
import uuid
from collections.abc import Iterator
from typing import Any

from rivalry.answering.chat import Reply
from rivalry.detector.judgement import Judgement


def _envelope(kind: str, model: str) -> dict[str, Any]:
    return {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": kind, "created": int(time.time()), "model": model}


def _usage(reply: Reply) -> dict[str, int]:
    total = reply.prompt_tokens + reply.tokens
    return {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.tokens, "total_tokens": total}


def _ending(reply: Reply) -> dict[str, Any]:
    return {"index": 0, "finish_reason": "length" if reply.cut_short else "stop"}


def whole(model: str, reply: Reply, judgement: Judgement) -> dict[str, Any]:
    """The body of a reply that is not streamed."""
    choice = _ending(reply) | {"message": {"role": "assistant", "content": reply.text}}
    body = {"choices": [choice], "usage": _usage(reply), "rivalry": judgement.as_dict()}
    return _envelope("chat.completion", model) | body


def stream(model: str, reply: Reply, judgement: Judgement, with_usage: bool) -> Iterator[str]:
    """The same as server-sent events."""
    chunks: list[dict[str, Any]] = [
        {"choices": [{"index": 0, "delta": {"role": "assistant", "content": reply.text}, "finish_reason": None}]},
        {"choices": [_ending(reply) | {"delta": {}}]},
    ]
    if with_usage:
        chunks.append({"choices": [], "usage": _usage(reply)})
    chunks[-1]["rivalry"] = judgement.as_dict()
    envelope = _envelope("chat.completion.chunk", model)
    for chunk in chunks:
        yield f"data: {json.dumps(envelope | chunk)}\n\n"
    yield "data: [DONE]\n\n"
