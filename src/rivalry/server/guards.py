"""Who may use the server, and how a refusal is worded."""

import hmac
import re
from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from rivalry.errors import RivalryError
from rivalry.server.batching import QueueFull
from rivalry.settings.server import ListeningOptions

_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_AUTHORITY = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]+?)\.?)(?::(?P<port>\d+))?")


def error_response(status: int, message: str, **headers: str) -> JSONResponse:
    """A refusal in the shape of OpenAI's."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return JSONResponse({"error": {"message": message, "type": kind}}, status, headers)


def guard(app: FastAPI, options: ListeningOptions) -> None:
    """Put the checks of host, key and size in front of the routes, and give each error its status."""
    if options.host not in _LOOPBACK and not options.api_key:
        raise RivalryError(f"On {options.host} other machines could use the server. Set RIVALRY_API_KEY or --api-key.")

    @app.middleware("http")
    async def admit(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        return _refusal(request, options) or await proceed(request)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        problems = (
            f"{'.'.join(map(ascii, each['loc'][1:]))}: {each['msg']}".replace("'", "") for each in error.errors()[:4]
        )
        return error_response(400, "; ".join(problems))

    @app.exception_handler(RivalryError)
    async def refused(request: Request, error: RivalryError) -> Response:
        return error_response(400, str(error))

    @app.exception_handler(QueueFull)
    async def busy(request: Request, error: QueueFull) -> Response:
        return error_response(503, "The queue is full. Try again shortly.", **{"Retry-After": "1"})


def _refusal(request: Request, options: ListeningOptions) -> Response | None:
    is_probe = request.scope["path"] == "/health"  # a load balancer sends no key, and calls by address
    checks_host = not options.api_key or (options.allowed_hosts and not is_probe)
    if checks_host and (header := _foreign_header(request, options.allowed_hosts)):
        return error_response(403, f"This server does not answer that {header}. Its owner can use --allowed-hosts.")
    offered = request.headers.get("authorization", "").partition(" ")[2].encode("latin-1")
    if options.api_key and not is_probe and not hmac.compare_digest(offered, options.api_key.encode()):
        return error_response(401, "Give the API key as a bearer token.", **{"WWW-Authenticate": "Bearer"})
    if "transfer-encoding" in request.headers:
        return error_response(411, "State the request's Content-Length.")
    if int(request.headers.get("content-length", 0)) > options.max_request_bytes:
        return error_response(413, f"A request may have at most {options.max_request_bytes:,} bytes.")
    return None


def _foreign_header(request: Request, allowed: tuple[str, ...]) -> str | None:
    """A web page can reach loopback from its visitor's browser. Its own name then stands in Origin, or in Host if it
    has pointed that name at loopback (DNS rebinding). A page on another local port is foreign too."""
    host, port = _name_and_port(request.headers.get("host", ""))
    if host not in (*_LOOPBACK, *allowed):
        return "Host"
    if "origin" in request.headers:
        origin, origin_port = _name_and_port(request.headers["origin"].partition("://")[2])
        if origin not in allowed and not (origin in _LOOPBACK and host in _LOOPBACK and origin_port == port):
            return "Origin"
    return None


def _name_and_port(authority: str) -> tuple[str | None, str | None]:
    match = _AUTHORITY.fullmatch(authority.lower())
    return (match["ipv6"] or match["name"], match["port"]) if match else (None, None)
