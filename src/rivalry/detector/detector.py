"""A fitted detector: it says how likely a response is to be right, and whether to let it pass."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rivalry.answering.model import Model
from rivalry.detector.judgement import Judgement
from rivalry.detector.reading.judge import ReadingJudge
from rivalry.detector.short.judge import ShortAnswerJudge
from rivalry.engine.checkpoint import Checkpoint, find_checkpoint
from rivalry.engine.loading import is_same_model
from rivalry.errors import RivalryError
from rivalry.questions.conversations import Messages, Turn, reply_text, turns_of
from rivalry.questions.prompts import Questions
from rivalry.results.detector import detector_folder, read_whole
from rivalry.results.detector_card import Budget, Card
from rivalry.settings.detector import ThresholdOptions
from rivalry.store.digests import digest

_NO_PROMISE = "No threshold could promise this detector's error budget, so it abstains on everything."
_TOO_LOW = "The probability is below the threshold."


class Detector:
    """Get one from `fit_detector` or `Detector.load`. The model is loaded on first use."""

    def __init__(self, folder: Path, card: Card, checkpoint: Checkpoint) -> None:
        self.folder, self.card, self.checkpoint = folder, card, checkpoint
        self.model_name = card.model.label
        self.scorer = (
            ReadingJudge(folder, card, checkpoint)
            if card.kind == "reading"
            else ShortAnswerJudge(folder, card, checkpoint)
        )
        """Gives the probabilities. The threshold is applied here."""

    @classmethod
    def load(
        cls,
        folder: str | Path,
        model: Any = None,
        device: str = "auto",
        trust_remote_code: bool = False,
        *,
        tokenizer: Any = None,
        prompt: str | None = None,
        dtype: str = "auto",
        threshold: float | None = None,
    ) -> "Detector":
        """From a folder, or "grounding" for the one that comes with the package. `threshold` replaces the stored one.

        `model` is the fitted model's new place, or that model already loaded, with its `tokenizer`. Any other model,
        or another `prompt`, is refused. Only a reading detector runs in another `dtype` than that of its fit.
        """
        folder = detector_folder(folder)
        card = read_whole(folder)
        fitted = card.model
        if threshold is not None:
            chosen = ThresholdOptions.checked({"threshold": threshold})
            card = card.model_copy(update={"budget": Budget(**chosen.model_dump())})
        if card.kind == "short answers":
            if dtype not in ("auto", fitted.dtype):
                raise RivalryError(f"{folder} was fitted in {fitted.dtype}, and runs in no other precision.")
            dtype = fitted.dtype
        if prompt not in (None, card.prompt):
            raise RivalryError(f"{folder} was fitted with another prompt: {card.prompt!r}.")
        pinned = fitted.revision if model in (None, fitted.name) else None
        source = fitted.name if model is None else model
        try:
            checkpoint = find_checkpoint(source, pinned, device, dtype, trust_remote_code, tokenizer)
            is_same = is_same_model(checkpoint, fitted.name, fitted.revision, card.format)
        except RivalryError as error:
            hint = " If it has moved, or is loaded, give it as the model." if model is None else ""
            raise RivalryError(f"{folder} was fitted on {fitted.label}. {error}{hint}") from error
        if not is_same:
            raise RivalryError(
                f"{folder} was fitted on {fitted.label} at revision {fitted.revision}, "
                f"not on {checkpoint.label} at {checkpoint.revision}. Fit a detector for that model."
            )
        return cls(folder, card, checkpoint)

    @cached_property
    def id(self) -> str:
        """Names all that decides a judgement: the fit, its weights and the threshold."""
        return digest(self.card.id, self.card.budget.threshold)

    @property
    def model(self) -> Model:
        """The model whose states it reads."""
        return self.scorer.model

    def warm_up(self) -> None:
        """Load now what is otherwise loaded on first use."""
        self.scorer.warm_up()

    def ask(
        self,
        questions: str | Mapping[str, str] | Questions | pd.DataFrame,
        answers: Sequence[str | None] | None = None,
        explain: bool | Sequence[bool] = True,
        strict: bool = True,
        quote_questions: bool = False,
    ) -> list[Judgement]:
        """A judgement for each question, of the model's greedy answer or of the one given in `answers`.

        Explanations cost several times the answer, and quote fitting questions only with `quote_questions`.
        With `strict` off, a question that can't be judged gets no probability and a reason, in place of an error.
        """
        items = [questions] if isinstance(questions, str | Mapping) else questions
        listed = items.to_dict("records") if isinstance(items, pd.DataFrame) else items
        fields = [{"question": item} if isinstance(item, str) else item for item in listed]
        given = [None] * len(fields) if answers is None else list(answers)
        if isinstance(answers, str) or len(given) != len(fields):
            raise RivalryError(f"answers must be a list of {len(fields)}, one for each question.")
        wanted = np.broadcast_to(explain, len(fields))
        return list(map(self._decided, self.scorer.ask(fields, given, wanted, strict, quote_questions)))

    def judge(
        self, conversations: Sequence[Messages], responses: Sequence[str], explain: bool | Sequence[bool] = False
    ) -> list[Judgement]:
        """A judgement of each response to its conversation, which is a list of messages in OpenAI's form.

        One that can't be judged gets no probability, and the reason.
        """
        if isinstance(responses, str) or len(responses := list(responses)) != len(conversations):
            raise RivalryError("Give a list of conversations, and a list with a response for each.")
        responses, wanted = list(map(reply_text, responses)), np.broadcast_to(explain, len(responses))
        turns: dict[int, list[Turn]] = {}
        results: dict[int, Judgement] = {}
        for row, messages in enumerate(conversations):
            try:
                turns[row] = turns_of(messages)
            except RivalryError as error:
                results[row] = Judgement("", responses[row], reason=str(error))
        judged = self.scorer.judge(list(turns.values()), [responses[row] for row in turns], wanted[list(turns)])
        results.update(zip(turns, judged, strict=True))
        return [self._decided(results[row]) for row in range(len(responses))]

    def unjudged(self, reason: str, question: str = "", answer: str = "") -> Judgement:
        """What stands in for a judgement that could not be made."""
        return self._decided(Judgement(question, answer, reason=reason))

    @staticmethod
    def never_passes(judgement: Judgement) -> bool:
        """Whether it abstains for a reason that no threshold would remove."""
        return judgement.reason not in (None, _TOO_LOW, _NO_PROMISE)

    def _decided(self, judgement: Judgement) -> Judgement:
        threshold = self.card.budget.threshold
        too_low = _NO_PROMISE if threshold is None else _TOO_LOW if (judgement.p_correct or 0) < threshold else None
        reason = judgement.reason or too_low
        facts = {"predicts": self.card.predicts, "detector": self.id, "threshold": threshold}
        return replace(judgement, abstain=reason is not None, reason=reason, **facts)  # type: ignore[arg-type]
