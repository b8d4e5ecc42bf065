"""One request from start to end: what became of it, and the end of its work when its client leaves."""

import asyncio
import time
import traceback
import uuid
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rivalry.server.guards import error_response
from rivalry.server.judging import Verdict

CLIENT_LEFT = 499  # as nginx logs it


@dataclass
class Exchange:
    """Routes find it as `request.state.exchange`, and fill it in."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    started: float = field(default_factory=time.perf_counter)
    route: str = "other"
    """A route's name, never the client's own text."""
    status: int = CLIENT_LEFT
    seconds: float = 0
    first_text_seconds: float | None = None
    judging_seconds: float | None = None
    verdicts: list[Verdict] = field(default_factory=list)
    withheld: int = 0
    error: str | None = None
    """It holds no text of the user's."""
    held: AsyncExitStack = field(default_factory=AsyncExitStack)
    """Jobs and connections to let go of at the end. A stream outlives its route's function."""

    def note_text(self) -> None:
        self.first_text_seconds = self.first_text_seconds or time.perf_counter() - self.started


class Recording:
    """Gives each request an `Exchange`, and hands it to `record` once the request is over."""

    def __init__(self, app: ASGIApp, record: Callable[[Exchange], None]) -> None:
        self._app, self._record = app, record

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        exchange = scope.setdefault("state", {})["exchange"] = Exchange()
        status = None

        async def watch(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-rivalry-request-id", exchange.id.encode())]
            elif status and not message.get("more_body"):
                exchange.status = status
            await send(message)

        try:
            async with exchange.held:
                await self._app(scope, receive, watch)
        except Exception as error:  # a traceback's message may quote the user, so only its place is logged
            place = traceback.extract_tb(error.__traceback__)[-1]
            exchange.error = f"{type(error).__name__} in {Path(place.filename).name}, line {place.lineno}"
            exchange.status = 500
            if status is None:
                await error_response(500, f"The server failed, with {type(error).__name__}.")(scope, receive, watch)
        finally:
            exchange.route = getattr(scope.get("route"), "path", exchange.route)
            exchange.seconds = time.perf_counter() - exchange.started
            self._record(exchange)


class Leaving:
    """Cancels a request whose client has left, even before the first byte of its reply. It stands behind `guard`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        unread: asyncio.Queue[Message] = asyncio.Queue()
        unread.put_nowait(await receive())  # the whole body. All that can follow is the connection's end
        answering = asyncio.ensure_future(self._app(scope, unread.get, send))
        leaving = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            answering.cancel()
            await asyncio.wait([answering])
        return None if answering.cancelled() else answering.result()
