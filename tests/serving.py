"""Servers on loopback ports of their own, and a stand-in for an upstream."""

import asyncio
import json
import socket
import threading
import time
from contextlib import contextmanager

import uvicorn
from prometheus_client.parser import text_string_to_metric_families
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

LEFT = "rivalry_requests_total /v1/chat/completions 499"


class _Server(uvicorn.Server):
    async def main_loop(self):
        while not self.should_exit:  # its own looks only ten times a second
            await asyncio.sleep(0.005)


@contextmanager
def running(app):
    server = _Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=5))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def metrics(client):
    """Each sample, by its name and its labels' values."""
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {" ".join([each.name, *each.labels.values()]): each.value for family in families for each in family.samples}


@contextmanager
def sending(address, body, key="none", route="/v1/chat/completions"):
    """A request whose client leaves at the end of the block."""
    data = json.dumps(body)
    head = f"Host: localhost\r\nAuthorization: Bearer {key}\r\nContent-Type: application/json\r\nContent-Length: {len(data)}"
    with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as connection:
        connection.sendall(f"POST {route} HTTP/1.1\r\n{head}\r\n\r\n{data}".encode())
        yield connection


def chunk(delta, finish=None, index=0, **fields):
    choice = {"index": index, "delta": delta, "finish_reason": finish}
    body = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]} | fields
    return f"data: {json.dumps(body, ensure_ascii=False)}\n\n".encode()


def streamed(*steps):
    """A step is bytes to send, an event to wait for, or an error at which the connection breaks."""

    async def pieces():
        for step in steps:
            if isinstance(step, Exception):
                raise step
            while isinstance(step, threading.Event) and not step.is_set():
                await asyncio.sleep(0.005)
            if isinstance(step, bytes):
                yield step

    return StreamingResponse(pieces(), media_type="text/event-stream")


class StandIn:
    """An upstream that repeats the last message, with vLLM's habit of a last token in the finishing chunk."""

    def __init__(self):
        self.app = Starlette(routes=[Route("/{path:path}", self._answer, methods=["GET", "POST"])])
        self.reset()

    def reset(self):
        self.requests, self.reply, self.stalls, self.was_left = [], None, False, threading.Event()

    async def _answer(self, request):
        self.requests.append((request, await request.body()))
        if self.stalls:
            await request.receive()
            self.was_left.set()
            return JSONResponse({})
        return self.reply or self._echo(await request.json())

    def _echo(self, asked):
        text, indices = asked["messages"][-1]["content"], range(asked.get("n") or 1)
        texts = text.split("|") if len(indices) > 1 else [text]
        extras = {"system_fingerprint": "b1", "their_own": text}
        usage = {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3}
        if not asked.get("stream"):
            messages = [{"role": "assistant", "content": each} for each in texts]
            choices = [
                {"index": n, "message": messages[n], "finish_reason": "stop", "spelled": texts[n]} for n in indices
            ]
            body = {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": choices}
            return JSONResponse(body | extras | {"usage": usage}, headers={"X-Request-Id": "theirs"})
        openings = [chunk({"role": "assistant", "content": texts[n][:4]}, None, n, **extras) for n in indices]
        endings = [chunk({"content": texts[n][4:]}, "stop", n, **extras) for n in indices]
        counted = [chunk({}, choices=[], usage=usage)] * bool(asked.get("stream_options"))
        return streamed(*openings, *endings, *counted, b"data: [DONE]\n\n")
