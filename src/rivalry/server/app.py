"""The routes."""

import json
import logging
import sys

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from rivalry import progress
from rivalry.detector.detector import Detector
from rivalry.server.embedded import Embedded
from rivalry.server.exchanges import Leaving, Recording
from rivalry.server.guards import guard
from rivalry.server.judging import Judge
from rivalry.server.model_thread import ModelThread
from rivalry.server.monitoring import LOG, Monitor
from rivalry.server.schemas import parsed
from rivalry.server.scoring import Scorer
from rivalry.server.upstream import Upstream
from rivalry.settings.server import ServerOptions


def serve(detector: Detector, options: ServerOptions) -> None:
    """Load the model, and answer requests until stopped. The log goes to standard output."""
    app = create_app(detector, options)
    if options.doubted == "withhold" and options.unjudged == "flag":
        progress.note("Replies that can't be judged still arrive. To stop those too, add --unjudged withhold.")
    handler = logging.StreamHandler(sys.stdout)
    LOG.addHandler(handler)
    LOG.setLevel(logging.INFO)
    try:
        uvicorn.run(app, host=options.host, port=options.port, access_log=False)  # that log would quote addresses
    finally:
        LOG.removeHandler(handler)


def create_app(detector: Detector, options: ServerOptions) -> FastAPI:
    """The server as an ASGI application. It logs to `rivalry.server`."""
    app = FastAPI(title="feature-rivalry", openapi_url=None, redirect_slashes=False)
    thread = ModelThread(options.max_queue)
    monitor, scorer = Monitor(thread, options.log_text), Scorer(detector, thread, options)
    judge = Judge(detector, thread, options.judge_timeout)
    upstream = Upstream(options.upstream, judge, options) if options.upstream else None
    writer = upstream or Embedded(detector, thread, judge, options)
    # From the innermost.
    app.add_middleware(Leaving)
    guard(app, options)
    app.add_middleware(Recording, monitor.record)
    detector.warm_up()

    @app.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        return await writer.chat(request)

    @app.post("/v1/score")
    async def score(request: Request) -> Response:
        scored = await scorer.score(parsed(await request.body()), request.state.exchange)
        return Response(json.dumps(scored), media_type="application/json")

    @app.get("/v1/models")
    async def models(request: Request) -> Response:
        if upstream:
            return await upstream.relay(request, "/models")
        model = {"id": detector.model_name, "object": "model", "created": 0, "owned_by": "local"}
        return JSONResponse({"object": "list", "data": [model]})

    if upstream:

        @app.post("/v1/embeddings")
        async def embeddings(request: Request) -> Response:
            return await upstream.relay(request, "/embeddings")

    @app.get("/health")
    async def health() -> Response:
        return JSONResponse({"status": "ok", "waiting": thread.waiting})

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(monitor.registry), media_type=CONTENT_TYPE_LATEST)

    return app
