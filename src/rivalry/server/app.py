"""The routes."""

from functools import partial
from typing import Annotated, Any

import uvicorn
from fastapi import Body, FastAPI
from fastapi.responses import StreamingResponse

from rivalry.detector.detector import Detector
from rivalry.detector.judgement import Judgement
from rivalry.errors import RivalryError
from rivalry.server import completions
from rivalry.server.batching import Batcher
from rivalry.server.conversations import Conversation, converse
from rivalry.server.guards import error_response, guard
from rivalry.server.schemas import ChatRequest, Item, ScoreRequest
from rivalry.settings.server import ServerOptions


def serve(detector: Detector, options: ServerOptions) -> None:
    """Load the model, and answer requests until stopped."""
    app = create_app(detector, options)
    detector.warm_up()
    uvicorn.run(app, host=options.host, port=options.port)


def create_app(detector: Detector, options: ServerOptions) -> FastAPI:
    """The server as an ASGI application."""
    app = FastAPI(title="feature-rivalry", docs_url=None, redoc_url=None)
    guard(app, options)
    batcher = Batcher(options.max_queue)
    reply_to = partial(converse, detector)

    def judge(items: list[Item]) -> list[Judgement]:
        questions = [item.columns | {"question": item.question} for item in items]
        answers, explain = [item.answer for item in items], [item.explain for item in items]
        return detector.ask(questions, answers, explain, strict=False, quote_questions=options.quote_questions)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {"status": "ok", "waiting": batcher.waiting}

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {
            "object": "list",
            "data": [{"id": detector.model_name, "object": "model", "created": 0, "owned_by": "local"}],
        }

    @app.post("/v1/score")
    async def score(request: Annotated[ScoreRequest, Body()]) -> Any:
        if isinstance(request, list):
            if len(request) > options.max_queue:
                return error_response(413, f"This server takes at most {options.max_queue} questions at once.")
            return [judgement.as_dict() for judgement in await batcher.submit(judge, request)]
        (judgement,) = await batcher.submit(judge, [request])
        return error_response(400, judgement.reason or "") if judgement.p_correct is None else judgement.as_dict()

    @app.post("/v1/chat/completions")
    async def chat(request: ChatRequest) -> Any:
        messages = [{"role": m.role.replace("developer", "system"), "content": m.text} for m in request.messages]
        conversation = Conversation(messages, request.max_completion_tokens or request.max_tokens)
        (outcome,) = await batcher.submit(reply_to, [conversation])
        if isinstance(outcome, RivalryError):
            raise outcome
        reply, judgement = outcome
        if not request.stream:
            return completions.whole(detector.model_name, reply, judgement)
        with_usage = bool(request.stream_options and request.stream_options.include_usage)
        chunks = completions.stream(detector.model_name, reply, judgement, with_usage)
        return StreamingResponse(chunks, media_type="text/event-stream")

    return app
