"""The observer reads a conversation and a response, and its states say where the response goes wrong."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from rivalry.answering.model import Model
from rivalry.detector.judgement import Judgement
from rivalry.detector.reading.explanation import explain_span
from rivalry.detector.reading.observer import Exchange, Observer, why_unreadable
from rivalry.detector.reading.predictor import Predictor
from rivalry.detector.reading.sources import has_sources
from rivalry.detector.reading.spans import spans_of
from rivalry.engine.checkpoint import Checkpoint
from rivalry.errors import RivalryError
from rivalry.questions.conversations import Turn, question_of, source_text, turns_of
from rivalry.questions.names import holds_sources
from rivalry.results.detector import WEIGHTS
from rivalry.results.detector_card import ReaderCard

READ_AT_ONCE = 16
_NO_SOURCES = "There is nothing to hold the response against: the conversation has no passage, tool result or history."


class ReadingJudge:
    """A judgement with a reason is one that no threshold may pass."""

    def __init__(self, folder: Path, card: ReaderCard, checkpoint: Checkpoint) -> None:
        self.card, self.checkpoint = card, checkpoint
        self.predictor = Predictor(load_file(folder / WEIGHTS))

    @cached_property
    def model(self) -> Model:
        return Model(self.checkpoint, self.card.prompt)

    @cached_property
    def _observer(self) -> Observer:
        return Observer(self.model, self.card.layers)

    def warm_up(self) -> None:
        self.judge([[Turn("tool", "The sky is blue.")]], ["It is blue."], np.zeros(1, bool))

    def ask(
        self,
        questions: Sequence[Mapping[str, str]],
        answers: Sequence[str | None],
        wanted: np.ndarray,
        strict: bool = False,
        quote_questions: bool = False,
    ) -> list[Judgement]:
        """A question's passages are in a column such as `context`."""
        if strict and None in answers:
            raise RivalryError("This detector judges a response that was written elsewhere. Give it as the answer.")
        conversations = [
            turns_of(
                [{"role": "tool", "content": source_text(cell)} for name, cell in each.items() if holds_sources(name)]
                + [{"role": "user", "content": source_text(each.get("question"))}]
            )
            for each in questions
        ]
        judged = self.judge(conversations, [answer or "" for answer in answers], wanted)
        if strict and (problem := next((each.reason for each in judged if each.reason), None)):
            raise RivalryError(problem)
        return judged

    def judge(self, conversations: list[list[Turn]], responses: list[str], explain: np.ndarray) -> list[Judgement]:
        results: list[Judgement] = []
        for start in range(0, len(responses), READ_AT_ONCE):
            some = slice(start, start + READ_AT_ONCE)
            prepared = list(map(self._prepared, conversations[some], responses[some]))
            readable = [each for each in prepared if isinstance(each, Exchange)]
            observed = iter(self._observer.observe(readable) if readable else ())
            for turns, response, exchange, wanted in zip(
                conversations[some], responses[some], prepared, explain[some], strict=True
            ):
                if isinstance(exchange, str):
                    results.append(Judgement(question_of(turns), response, reason=exchange))
                    continue
                p_good, p_wrong = self.predictor.predict(next(observed))
                spans = spans_of(response, exchange.origins, p_wrong, self.card.span_threshold)
                worst = max(spans, key=lambda span: span.p_wrong) if wanted and spans else None
                results.append(
                    Judgement(
                        question_of(turns),
                        response,
                        p_good,
                        spans=spans,
                        explanation=explain_span(self._observer, exchange, worst, p_wrong) if worst else None,
                        prompt_tokens=len(exchange.prompt_ids),
                        answer_tokens=len(exchange.response_ids),
                        tokens_passed_over=exchange.tokens_passed_over,
                    )
                )
        return results

    def _prepared(self, turns: list[Turn], response: str) -> Exchange | str:
        """The exchange, or why there can be no judgement."""
        if problem := why_unreadable(turns, response):
            return problem
        if self.card.needs_sources and not has_sources(turns):
            return _NO_SOURCES
        observer = self._observer  # a model that fails to load is no fault of this row
        try:
            return observer.prepare(turns, response)
        except RivalryError as error:
            return str(error)
