"""The owner's own server. Requests go to it whole, and to no other address."""

import json
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import partial

import httpx
from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from rivalry.server.events import events_in, json_object
from rivalry.server.exchanges import Exchange
from rivalry.server.judging import Judge
from rivalry.server.refusals import Refusal
from rivalry.server.review import Review, choices_of
from rivalry.settings.server import ServerOptions

_CONNECTING_SECONDS = 10
_OF_ONE_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "content-length"}
_NOT_SENT = {*_OF_ONE_HOP, "host", "origin", "cookie", "expect", "accept-encoding", "proxy-authorization"}
# A client that followed a redirect would get its reply unjudged, from an address that the owner never named.
_NOT_RETURNED = {*_OF_ONE_HOP, "content-encoding", "date", "server", "set-cookie", "location"}


class Upstream:
    def __init__(self, address: str, judge: Judge, options: ServerOptions) -> None:
        self._judge, self._options = judge, options
        url = httpx.URL(address)
        self._base = url.copy_with(path=url.path.rstrip("/").removesuffix("/chat/completions") or "/v1")
        # A bare transport follows no redirect, heeds no proxy variable, and keeps no cookie for the next client.
        # Each request has its own connection: a kept one may have been closed, and a chat can't be safely sent again.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._transport = httpx.AsyncHTTPTransport(verify=ssl.create_default_context(), limits=limits)

    async def relay(self, request: Request, path: str) -> Response:
        """For a route that has nothing to judge."""
        reply = await self._send(request, path)
        return await self._as_it_is(reply, request.state.exchange)

    async def chat(self, request: Request) -> Response:
        exchange, reply = request.state.exchange, await self._send(request, "/chat/completions")
        if not reply.is_success:
            return await self._as_it_is(reply, exchange)
        asked = json_object(await request.body()) or {}
        review = Review(asked, partial(self._judge, asked.get("messages")), self._options, exchange)
        if "text/event-stream" in reply.headers.get("content-type", ""):
            events = events_in(self._pieces(reply, exchange))
            return _with_headers(StreamingResponse(review.stream(events), reply.status_code), reply)
        whole = await self._as_it_is(reply, exchange)
        body = json_object(bytes(whole.body)) or {}
        if choices_of(body):
            judged, decision = await review.whole(body)
            return _with_headers(
                Response(json.dumps(judged), reply.status_code, {"x-rivalry-decision": decision}), reply
            )
        if review.holds_back and not body.get("error"):
            exchange.error = "The upstream's reply is not a chat completion, so it can't be checked."
            raise Refusal(502, exchange.error)
        return whole

    async def _send(self, request: Request, path: str) -> httpx.Response:
        options = self._options
        own_key = {"authorization"} if options.api_key or options.upstream_key else set()
        headers = [pair for pair in request.headers.raw if pair[0].decode("latin-1") not in _NOT_SENT | own_key]
        if options.upstream_key:
            headers.append((b"authorization", f"Bearer {options.upstream_key}".encode()))
        timeout = httpx.Timeout(options.upstream_timeout, connect=min(_CONNECTING_SECONDS, options.upstream_timeout))
        sent = httpx.Request(
            request.method,
            self._base.copy_with(path=self._base.path + path, query=request.scope["query_string"] or None),
            headers=[*headers, (b"accept-encoding", b"identity")],
            content=await request.body(),
            extensions={"timeout": timeout.as_dict()},
        )
        with self._worded(request.state.exchange):
            reply = await self._transport.handle_async_request(sent)
        request.state.exchange.held.push_async_callback(reply.aclose)  # which tells the upstream to stop writing
        return reply

    async def _as_it_is(self, reply: httpx.Response, exchange: Exchange) -> Response:
        with self._worded(exchange):
            body = await reply.aread()
        if reply.status_code in (401, 403) and (key := self._options.upstream_key):  # a refusal may quote the key
            body = body.replace(key.encode(), b"[the upstream's key]")
        return _with_headers(Response(body, reply.status_code), reply)

    async def _pieces(self, reply: httpx.Response, exchange: Exchange) -> AsyncIterator[bytes]:
        with self._worded(exchange):
            async for piece in reply.aiter_bytes():
                yield piece

    @contextmanager
    def _worded(self, exchange: Exchange) -> Iterator[None]:
        """In our own words, since the library's may quote a header."""
        try:
            yield
        except httpx.HTTPError as error:
            if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
                status, words = 502, "has a certificate that is not trusted" if is_untrusted else "can't be reached"
            elif isinstance(error, httpx.TimeoutException):
                status, words = 504, f"was silent for {self._options.upstream_timeout:g} seconds"
            else:
                status, words = 502, "broke off before the end of its reply"
            exchange.error = f"The upstream {words}."
            raise Refusal(status, exchange.error) from None


def _with_headers(response: Response, reply: httpx.Response) -> Response:
    pairs = ((name.lower(), value) for name, value in reply.headers.raw)
    response.raw_headers += [pair for pair in pairs if pair[0].decode("latin-1") not in _NOT_RETURNED]
    return response
