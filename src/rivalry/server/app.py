"""The routes, and the guards in front of them."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import uvicorn
from fastapi import Body, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse

from rivalry.answering.chat import Reply, replies
from rivalry.detector.detector import Detector, Judgement
from rivalry.errors import RivalryError
from rivalry.server import completions
from rivalry.server.batching import Batcher, QueueFull
from rivalry.server.schemas import ChatRequest, Item, ScoreRequest
from rivalry.settings.detector import ServerOptions

_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_REPLY_TOKENS = 256


def serve(detector: Detector, options: ServerOptions) -> None:
    app = create_app(detector, options)
    detector.warm_up()
    uvicorn.run(app, host=options.host, port=options.port)


def create_app(detector: Detector, options: ServerOptions) -> FastAPI:
    if options.host not in _LOOPBACK and not options.api_key:
        raise RivalryError(f"On {options.host} other machines could use the server. Set RIVALRY_API_KEY or --api-key.")
    app = FastAPI(title="feature-rivalry", docs_url=None, redoc_url=None)
    _guard(app, options)
    batcher = Batcher(options.max_queue)

    def judge(items: list[Item]) -> list[Judgement]:
        questions = [item.columns | {"question": item.question} for item in items]
        return detector.ask(questions, [item.answer for item in items], [item.explain for item in items], strict=False)

    def converse(requests: list[Any]) -> list[Reply | RivalryError]:
        return replies(detector.model, requests)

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
                return _error(413, f"This server takes at most {options.max_queue} questions at once.")
            return [judgement.as_dict() for judgement in await batcher.submit(judge, request)]
        (judgement,) = await batcher.submit(judge, [request])
        return _error(400, judgement.reason or "") if judgement.p_correct is None else judgement.as_dict()

    async def answer(request: ChatRequest) -> tuple[Reply, dict[str, Any]]:
        limit = min(request.max_completion_tokens or request.max_tokens or _REPLY_TOKENS, _REPLY_TOKENS)
        reason: str | None = "The detector judges one user turn alone, with no system message or history."
        if [message.role for message in request.messages] == ["user"]:
            (found,) = await batcher.submit(judge, [Item(question=request.messages[0].text)])
            if found.p_correct is not None and found.answer_tokens <= limit:
                return Reply(found.answer, found.prompt_tokens, found.answer_tokens, found.cut_short), found.as_dict()
            reason = (
                found.reason
                if found.p_correct is None
                else "The token limit is shorter than the answer that would be judged."
            )
        messages = [{"role": m.role.replace("developer", "system"), "content": m.text} for m in request.messages]
        (said,) = await batcher.submit(converse, [(messages, limit)])
        if isinstance(said, RivalryError):
            raise said
        return said, {"p_correct": None, "abstain": True, "reason": reason}

    @app.post("/v1/chat/completions")
    async def chat(request: ChatRequest) -> Any:
        said, judgement = await answer(request)
        if not request.stream:
            return completions.whole(detector.model_name, said, judgement)
        with_usage = bool((request.stream_options or {}).get("include_usage"))
        chunks = completions.stream(detector.model_name, said, judgement, with_usage)
        return StreamingResponse(chunks, media_type="text/event-stream")

    return app


def _error(status: int, message: str, **headers: str) -> JSONResponse:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return JSONResponse({"error": {"message": message, "type": kind}}, status, headers)


def _guard(app: FastAPI, options: ServerOptions) -> None:
    @app.middleware("http")
    async def admit(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        offered = request.headers.get("authorization", "").partition(" ")[2].encode("latin-1")
        if (
            options.api_key
            and request.scope["path"] != "/health"
            and not hmac.compare_digest(offered, options.api_key.encode())
        ):
            return _error(401, "Give the API key as a bearer token.", **{"WWW-Authenticate": "Bearer"})
        if "transfer-encoding" in request.headers:
            return _error(411, "State the request's Content-Length.")
        if int(request.headers.get("content-length", 0)) > options.max_request_bytes:
            return _error(413, f"A request may have at most {options.max_request_bytes:,} bytes.")
        return await proceed(request)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        problems = (
            f"{'.'.join(map(ascii, each['loc'][1:]))}: {each['msg']}".replace("'", "") for each in error.errors()[:4]
        )
        return _error(400, "; ".join(problems))

    @app.exception_handler(RivalryError)
    async def refused(request: Request, error: RivalryError) -> Response:
        return _error(400, str(error))

    @app.exception_handler(QueueFull)
    async def busy(request: Request, error: QueueFull) -> Response:
        return _error(503, "The queue is full. Try again shortly.", **{"Retry-After": "1"})
