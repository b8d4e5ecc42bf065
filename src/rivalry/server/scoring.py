"""The scoring route: judgements of responses that were written elsewhere."""

from typing import Any

from rivalry.detector.detector import Detector
from rivalry.detector.judgement import Judgement
from rivalry.errors import RivalryError
from rivalry.server.events import Json
from rivalry.server.exchanges import Exchange
from rivalry.server.judging import Verdict, rough_tokens
from rivalry.server.model_thread import Job, ModelThread, in_one_step
from rivalry.server.refusals import Refusal
from rivalry.server.schemas import Item, checked
from rivalry.settings.server import ServerOptions

_MOST_ITEMS = 64


class Scorer:
    def __init__(self, detector: Detector, thread: ModelThread, options: ServerOptions) -> None:
        self._detector, self._thread, self._options = detector, thread, options
        self._asking, self._judging = in_one_step(self._ask), in_one_step(self._judge)

    async def score(self, body: Any, exchange: Exchange) -> Json | list[Json]:
        """One item, or a list of them."""
        is_list, most = isinstance(body, list), min(_MOST_ITEMS, self._options.max_queue)
        if is_list and not 0 < len(body) <= most:
            raise Refusal(413 if body else 400, f"This server takes 1 to {most} items at once.")
        items = [checked(Item, each, "items", n) for n, each in enumerate(body)] if is_list else [checked(Item, body)]
        if any(item.context for item in items) and not self._reads_context():
            raise RivalryError("This detector's prompt has no place for a context. Leave that out.")
        jobs = [
            Job[Item, Judgement](each, rough_tokens([each.messages or each.fields, each.response])) for each in items
        ]
        with self._thread.doing({job: self._asking if job.item.messages is None else self._judging for job in jobs}):
            verdicts = exchange.verdicts = [Verdict(await job.receive()) for job in jobs]
        if (
            not is_list
            and items[0].messages is None
            and items[0].response is None
            and verdicts[0].decision == "unjudged"
        ):
            raise RivalryError(verdicts[0].judgement.reason)
        scored = [{"id": item.id} | verdict.as_dict() for item, verdict in zip(items, verdicts, strict=True)]
        return scored if is_list else scored[0]

    def _reads_context(self) -> bool:
        return self._detector.card.kind == "reading" or "context" in self._detector.model.prompt.other_columns

    def _ask(self, items: list[Item]) -> list[Judgement]:
        questions, answers = [item.fields for item in items], [item.response for item in items]
        explain, quote = [item.explain for item in items], self._options.quote_questions
        return self._detector.ask(questions, answers, explain, strict=False, quote_questions=quote)

    def _judge(self, items: list[Item]) -> list[Judgement]:
        conversations, responses = [item.messages or [] for item in items], [item.response or "" for item in items]
        return self._detector.judge(conversations, responses, [item.explain for item in items])
