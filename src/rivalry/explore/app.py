"""The routes."""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi.responses import HTMLResponse

from rivalry import progress
from rivalry.errors import RivalryError, printable
from rivalry.explore import drawing
from rivalry.explore.examples import Examples
from rivalry.explore.requests import Form, Move, Search, Typed
from rivalry.explore.scene import Scene
from rivalry.explore.subject import Subject, load_subject
from rivalry.explore.suggestions import Suggestion, suggestions
from rivalry.server.exchanges import Leaving
from rivalry.server.guards import guard
from rivalry.settings.explore import ExploreOptions

_KEPT_SCENES = 32
_HEADERS = {"Content-Security-Policy": "frame-ancestors 'none'", "Referrer-Policy": "no-referrer"}


@dataclass(frozen=True)
class About:
    title: str
    details: str
    form: Form
    """The one to start with."""
    prompt: str | None
    """What a question is put into. None where that takes other columns too."""
    suggestions: list[Suggestion]


def serve(run: Path | None, options: ExploreOptions) -> None:
    """Load the model, and answer the page until stopped."""
    guard(FastAPI(), options)  # an open host or a taken port is refused before the slow loading
    with _listen(options) as listener:
        app = create_app(load_subject(run, options), options)
        host = f"[{options.host}]" if ":" in options.host else options.host
        progress.note(f"Open http://{host}:{listener.getsockname()[1]}/ in a browser. Ctrl+C stops the server.")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def create_app(subject: Subject, options: ExploreOptions) -> FastAPI:
    """The live page as an ASGI application."""
    app, html = FastAPI(openapi_url=None), drawing.page()
    app.add_middleware(Leaving)  # which takes a closed page's request out of the model's queue
    guard(app, options)
    scene = lru_cache(_KEPT_SCENES)(partial(Scene, subject, options))
    drawn = lru_cache(_KEPT_SCENES)(drawing.contest_parts)
    described = cache(partial(_about, subject, options))
    examples = Examples(subject)
    thread = ThreadPoolExecutor(1)  # it alone uses the model

    async def in_turn(work: Callable[[], drawing.Parts]) -> drawing.Parts:
        return await asyncio.wrap_future(thread.submit(work))

    @app.get("/")
    async def page() -> HTMLResponse:
        return HTMLResponse(html, headers=_HEADERS)

    @app.get("/api/about")
    def about() -> About:
        return described()

    @app.post("/api/contest")
    async def contest(typed: Typed) -> drawing.Parts:
        return await in_turn(lambda: drawn(scene(typed)))

    @app.post("/api/outcome")
    async def outcome(move: Move) -> drawing.Parts:
        return await in_turn(lambda: drawing.outcome_parts(scene(move.typed), move))

    @app.post("/api/layers")
    async def layers(move: Move) -> drawing.Parts:
        return await in_turn(lambda: drawing.layer_parts(scene(move.typed), move))

    @app.post("/api/curve")
    async def curve(move: Move) -> drawing.Parts:
        return await in_turn(lambda: drawing.curve_parts(scene(move.typed), move))

    @app.post("/api/examples")
    async def search(asked: Search) -> drawing.Parts:
        return await in_turn(lambda: drawing.example_parts(scene(asked.typed), examples, asked.batches))

    if not options.api_key:
        return app
    # A browser's first request can carry no key. It gets the bare page, which then asks for one.
    entrance = FastAPI(openapi_url=None)
    entrance.get("/")(page)
    entrance.mount("/", app)
    return entrance


def _about(subject: Subject, options: ExploreOptions) -> About:
    model, layers = subject.model, ", ".join(map(str, subject.saes))
    saes = f"SAEs at layers {layers}" if len(subject.saes) > 1 else f"an SAE at layer {layers}" if layers else "no SAE"
    prompt = None if model.prompt.other_columns else model.prompt.template
    # Our own SAEs describe questions in their prompt, and little else.
    asks = prompt and (options.question or not options.sae)
    return About(
        title=subject.study.title if subject.study else printable(Path(model.checkpoint.label).name),
        details=f"{model.depth} layers in {model.checkpoint.dtype}, with {saes}",
        form="chat" if options.chat else "question" if asks else "text",
        prompt=prompt,
        suggestions=suggestions(subject),
    )


def _listen(options: ExploreOptions) -> socket.socket:
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        listener = socket.create_server((options.host, options.port), family=family)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (")[0]
        raise RivalryError(f"Can't listen on {options.host}, port {options.port}: {reason}. Try --port 0.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms for an acknowledgement
    return listener
