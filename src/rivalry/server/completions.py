"""Replies in the shape of OpenAI's chat completions, with the judgement under the key `rivalry`."""

import json
import time
import uuid
from collections.abc import Iterator
from typing import Any

from rivalry.answering.chat import Reply


def _envelope(kind: str, model: str) -> dict[str, Any]:
    return {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": kind, "created": int(time.time()), "model": model}


def _usage(reply: Reply) -> dict[str, int]:
    total = reply.prompt_tokens + reply.tokens
    return {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.tokens, "total_tokens": total}


def _ending(reply: Reply) -> dict[str, Any]:
    return {"index": 0, "finish_reason": "length" if reply.cut_short else "stop"}


def whole(model: str, reply: Reply, judgement: dict[str, Any]) -> dict[str, Any]:
    choice = _ending(reply) | {"message": {"role": "assistant", "content": reply.text}}
    return _envelope("chat.completion", model) | {"choices": [choice], "usage": _usage(reply), "rivalry": judgement}


def stream(model: str, reply: Reply, judgement: dict[str, Any], with_usage: bool) -> Iterator[str]:
    chunks: list[dict[str, Any]] = [
        {"choices": [{"index": 0, "delta": {"role": "assistant", "content": reply.text}, "finish_reason": None}]},
        {"choices": [_ending(reply) | {"delta": {}}]},
    ]
    if with_usage:
        chunks.append({"choices": [], "usage": _usage(reply)})
    chunks[-1]["rivalry"] = judgement
    envelope = _envelope("chat.completion.chunk", model)
    for chunk in chunks:
        yield f"data: {json.dumps(envelope | chunk)}\n\n"
    yield "data: [DONE]\n\n"
