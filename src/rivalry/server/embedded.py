"""The chat route with no upstream: the detector's own model writes the reply."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from functools import partial

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from rivalry.answering.chat import Reply
from rivalry.detector.detector import Detector
from rivalry.detector.judgement import Judgement
from rivalry.detector.short.judge import ShortAnswerJudge
from rivalry.errors import RivalryError
from rivalry.questions.conversations import Messages, turns_of
from rivalry.server import completions
from rivalry.server.exchanges import Exchange
from rivalry.server.judging import Judge, Verdict, rough_tokens
from rivalry.server.model_thread import Job, ModelThread, in_one_step
from rivalry.server.refusals import Refusal
from rivalry.server.review import Review
from rivalry.server.schemas import ChatRequest, checked, parsed
from rivalry.server.writing import Order, Writer
from rivalry.settings.server import ServerOptions

_NO_TOOLS = "The embedded model calls no tools, so it answered without them."
_TOO_FEW_TOKENS = "The token limit is shorter than the answer that would be judged."

_Growing = AsyncIterator[Reply]
_Judging = Callable[[str], Awaitable[Verdict]]


class Embedded:
    def __init__(self, detector: Detector, thread: ModelThread, judge: Judge, options: ServerOptions) -> None:
        self._detector, self._thread, self._judge, self._options = detector, thread, judge, options
        self._answering = in_one_step(self._answer)

    async def chat(self, request: Request) -> Response:
        exchange, body, name = request.state.exchange, parsed(await request.body()), self._detector.model_name
        asked = checked(ChatRequest, body)
        growing, judge = await self._begin(asked, body["messages"], exchange)
        review = Review(body, judge, self._options, exchange)
        headers = {"x-rivalry-warning": _NO_TOOLS} if asked.tools else {}
        if asked.stream:
            with_usage = bool(asked.stream_options and asked.stream_options.include_usage)
            events = review.stream(completions.chunks(name, growing, with_usage))
            return StreamingResponse(events, headers=headers, media_type="text/event-stream")
        (reply,) = [each async for each in growing if each.ending]
        judged, decision = await review.whole(completions.whole(name, reply))
        return Response(json.dumps(judged), 200, headers | {"x-rivalry-decision": decision}, "application/json")

    async def _begin(self, asked: ChatRequest, messages: Messages, exchange: Exchange) -> tuple[_Growing, _Judging]:
        """The reply's first token is awaited here, while a refusal can still have its status."""
        if not (turns := turns_of(messages)):
            raise RivalryError("The messages hold no text.")
        scorer, model = self._detector.scorer, self._detector.model
        question = scorer.question_of(turns) if isinstance(scorer, ShortAnswerJudge) else None
        judge: _Judging = partial(self._judge, messages)
        size, limit = rough_tokens(turns), min(asked.token_limit, model.context_length)
        if question is not None and not asked.temperature:
            answering = Job[str, tuple[Judgement, list[Reply]]](question, rough_tokens(question))
            with self._thread.doing({answering: self._answering}):
                own, steps = await answering.receive()
            if own.answer_tokens > limit:
                judge = _given(self._judge.unjudged("unsuited", _TOO_FEW_TOKENS, ""))
            elif own.p_correct is not None and not any(each in own.answer for each in asked.stop):
                return _each_of(steps), _given(Verdict(own))
        job = Job[Order, Reply](Order(turns, question, limit, asked.temperature or 0, asked.stop), size, size + limit)
        top_k, seed = max(asked.top_k or 0, 0) or None, asked.seed if asked.temperature else None
        writer = Writer(model, top_k, seed, alone=None if seed is None else job)
        exchange.held.enter_context(self._thread.doing({job: writer}))
        return _going_on(await job.receive(), job, exchange), judge

    def _answer(self, questions: list[str]) -> list[tuple[Judgement, list[Reply]]]:
        """A short answer is written by the very passes that judge it, so its tokens are ready together."""
        model, answered = self._detector.model, []
        for own in self._detector.ask(questions, explain=False, strict=False):
            tokens = model.tokenizer.encode(own.answer, add_special_tokens=False)
            openings = [model.decode(tokens[:count]) for count in range(1, len(tokens))]
            reply = Reply(own.answer, own.prompt_tokens, own.answer_tokens, "length" if own.cut_short else "stop")
            steps = [replace(reply, text=text, ending=None) for text in openings if own.answer.startswith(text)]
            answered.append((own, [*steps, reply]))
        return answered


def _given(verdict: Verdict) -> _Judging:
    async def judge(reply: str) -> Verdict:
        return replace(verdict, judgement=replace(verdict.judgement, answer=reply))

    return judge


async def _each_of(replies: list[Reply]) -> _Growing:
    for reply in replies:
        yield reply


async def _going_on(reply: Reply, job: Job[Order, Reply], exchange: Exchange) -> _Growing:
    yield reply
    while not reply.ending:
        try:
            reply = await job.receive()
        except Exception as error:
            exchange.error = f"The model failed midway, with {type(error).__name__}."
            raise Refusal(500, exchange.error) from error
        yield reply
