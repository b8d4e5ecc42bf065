"""The embedded model's replies, a token at a time. This runs on the model's thread."""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from rivalry.answering.chat import Reply, chat_tokens, reply_so_far
from rivalry.answering.model import Model
from rivalry.engine.records import Request
from rivalry.errors import RivalryError
from rivalry.questions.cells import one_line
from rivalry.questions.conversations import Turn
from rivalry.server.model_thread import Job

_COLDEST = 1e-4  # below this, dividing the logits could overflow, and a sample is greedy anyway


@dataclass(frozen=True)
class Order:
    turns: list[Turn]
    question: str | None
    """Where given, it goes through the fitted prompt, in place of the turns."""
    max_tokens: int
    temperature: float
    stop: list[str]


@dataclass(frozen=True)
class Writer:
    """The work on some orders. Each is sent its reply so far after every token."""

    model: Model
    top_k: int | None
    seed: int | None
    alone: object = None
    """Keeps a seeded order out of batches, where an equal one would draw other numbers."""

    def __call__(self, jobs: list[Job[Order, Reply]]) -> Iterator[None]:
        requests = {}
        for job in jobs:
            try:
                requests[job] = self._request(job.item)
            except RivalryError as error:
                job.send(error)
        if not requests:
            return
        seed = secrets.randbits(63) if self.seed is None else self.seed % 2**63
        stream = self.model.stream(requests.values(), top_k=self.top_k, seed=seed, log_probs=False)
        running = dict(zip(stream.generations, requests, strict=True))
        while True:
            for said in stream.step():
                job = running[said]
                reply = reply_so_far(self.model, said, job.item.stop, one_line=requests[job].stop is not None)
                job.send(reply)
                if reply.ending or not job.is_wanted:
                    stream.cancel(said)
                    del running[said]
            if not running:
                return
            yield

    def _request(self, order: Order) -> Request:
        model, heat = self.model, order.temperature if order.temperature >= _COLDEST else 0
        if order.question is not None:
            with suppress(RivalryError):  # the fitted prompt may leave it no room, or need other columns
                (prompt,) = model.tokenize([one_line(order.question)])
                return Request(prompt, max_tokens=order.max_tokens, temperature=heat, stop=model.rules.line_ended)
        return Request(chat_tokens(model, order.turns), max_tokens=order.max_tokens, temperature=heat)
