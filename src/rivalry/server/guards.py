"""Who may use the server, and how a refusal is worded."""

import hmac
import re

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rivalry.errors import RivalryError
from rivalry.server.refusals import Refusal, error_body, sentence
from rivalry.settings.server import LOOPBACK, ListeningOptions

_AUTHORITY = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]+?)\.?)(?::(?P<port>\d+))?")


def error_response(status: int, message: str, **headers: str) -> JSONResponse:
    """A refusal in the shape of OpenAI's."""
    return JSONResponse(error_body(status, message), status, headers)


def guard(app: FastAPI, options: ListeningOptions) -> None:
    """Put the checks of host, key and size in front of the routes, and give each error its status."""
    if options.host not in LOOPBACK and not options.api_key:
        raise RivalryError(f"On {options.host} other machines could use the server. Set RIVALRY_API_KEY or --api-key.")
    app.add_middleware(_Admission, options)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        problem = error.errors()[0]
        return error_response(400, sentence(problem | {"loc": problem["loc"][1:]}))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        is_route = error.status_code in (404, 405)
        message = f"This server has no route {request.method} {request.scope['path']!a:.100}." if is_route else None
        return error_response(error.status_code, message or error.detail, **(error.headers or {}))

    @app.exception_handler(RivalryError)
    async def refused(request: Request, error: RivalryError) -> Response:
        status = error.status if isinstance(error, Refusal) else 400
        return error_response(status, str(error), **({"Retry-After": "1"} if status == 503 else {}))


class _Admission:
    """Reads the body before the routes do, since a chunked one does not state its size."""

    def __init__(self, app: ASGIApp, options: ListeningOptions) -> None:
        self._app, self._options = app, options

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, most = Request(scope, receive), self._options.max_request_bytes
        if refusal := _refusal(request, self._options):
            return await refusal(scope, receive, send)
        try:
            body = await _body(request, most)
        except ClientDisconnect:
            return None
        if body is None:
            return await error_response(413, f"A request may have at most {most:,} bytes.")(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, replay, send)


async def _body(request: Request, most: int) -> bytes | None:
    """None if it has more than `most` bytes."""
    if int(request.headers.get("content-length", 0)) > most:
        return None
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > most:
            return None
    return bytes(body)


def _refusal(request: Request, options: ListeningOptions) -> Response | None:
    is_probe = request.scope["path"] == "/health"  # a load balancer sends no key, and calls by address
    checks_host = not options.api_key or (options.allowed_hosts and not is_probe)
    if checks_host and (header := _foreign_header(request, options.allowed_hosts)):
        return error_response(403, f"This server does not answer that {header}. Its owner can use --allowed-hosts.")
    offered = request.headers.get("authorization", "").partition(" ")[2].encode("latin-1")
    if options.api_key and not is_probe and not hmac.compare_digest(offered, options.api_key.encode()):
        return error_response(401, "Give the API key as a bearer token.", **{"WWW-Authenticate": "Bearer"})
    return None


def _foreign_header(request: Request, allowed: tuple[str, ...]) -> str | None:
    """A web page can reach loopback from its visitor's browser. Its own name then stands in Origin, or in Host if it
    has pointed that name at loopback (DNS rebinding). A page on another local port is foreign too."""
    host, port = _name_and_port(request.headers.get("host", ""))
    if host not in (*LOOPBACK, *allowed):
        return "Host"
    if "origin" in request.headers:
        origin, origin_port = _name_and_port(request.headers["origin"].partition("://")[2])
        if origin not in allowed and not (origin in LOOPBACK and host in LOOPBACK and origin_port == port):
            return "Origin"
    return None


def _name_and_port(authority: str) -> tuple[str | None, str | None]:
    match = _AUTHORITY.fullmatch(authority.lower())
    return (match["ipv6"] or match["name"], match["port"]) if match else (None, None)
