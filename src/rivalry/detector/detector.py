"""A fitted detector: it answers a question, and says how likely the answer is to be right."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

from rivalry.answering.model import Model
from rivalry.answering.tracing import forced_tokens, trace
from rivalry.detector.budget import clears
from rivalry.detector.evidence import Evidence, from_traces
from rivalry.detector.explanation import Candidate, explain_answers
from rivalry.detector.predictor import Predictor
from rivalry.engine.checkpoint import Checkpoint, find_checkpoint
from rivalry.engine.loading import is_same_model
from rivalry.errors import RivalryError
from rivalry.questions.cells import cell_text, one_line
from rivalry.questions.grading import grade, same_answer
from rivalry.questions.prompts import Prompt, Questions
from rivalry.results.detector import SAE, WEIGHTS, read_labels, read_whole
from rivalry.results.detector_card import Card, FeatureLabels, Predicts
from rivalry.sae.sae import Sae
from rivalry.sae.sources import load_sae
from rivalry.store.digests import digest

_TRACED_AT_ONCE = 1000
_EXPLAINED_AT_ONCE = 32
_UNFAMILIAR = "The question is unlike those that the detector was fitted on."
_NO_PROMISE = "No threshold could promise this detector's error budget, so it abstains on everything."


@dataclass(frozen=True)
class Judgement:
    """An answer, and whether to trust it."""

    question: str
    answer: str
    p_correct: float | None = None
    """None where the question or the given answer can't be judged."""
    predicts: Predicts = "correct"
    """Or "agreement", from a fit with no gold answers: then p_correct is that sampled answers agree."""
    abstain: bool = True
    softmax_confidence: float | None = None
    answer_probability: float | None = None
    """The model's own probability of the whole answer."""
    unfamiliar: bool = False
    """The question is unlike those that the detector was fitted on."""
    reason: str | None = None
    """Why there is no probability, or why it deserves less trust than usual."""
    explanation: list[Candidate] | None = None
    """The model's own answer first, and then its rivals. An SAE that does not describe the states names no features."""
    prompt_tokens: int = 0
    answer_tokens: int = 0
    cut_short: bool = False
    """The answer reached the token limit before its line ended."""

    def as_dict(self) -> dict[str, Any]:
        """As JSON has it."""
        return asdict(self)


class Detector:
    """Get one from `fit_detector` or `Detector.load`. The model is loaded on first use."""

    def __init__(self, folder: Path, card: Card, predictor: Predictor, checkpoint: Checkpoint) -> None:
        self.folder, self.card, self.predictor, self.checkpoint = folder, card, predictor, checkpoint
        self.model_name = card.model.label
        self.other_columns = Prompt(card.prompt).other_columns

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
    ) -> "Detector":
        """`model` is the fitted model's new place, or that model already loaded, with its `tokenizer`.

        Any other model, or another `prompt`, is refused.
        """
        folder = Path(folder).expanduser()
        card = read_whole(folder)
        fitted = card.model
        if prompt not in (None, card.prompt):
            raise RivalryError(f"{folder} was fitted with another prompt: {card.prompt!r}.")
        pinned = fitted.revision if model in (None, fitted.name) else None
        source = fitted.name if model is None else model
        try:
            checkpoint = find_checkpoint(source, pinned, device, fitted.dtype, trust_remote_code, tokenizer)
            is_same = is_same_model(checkpoint, fitted.name, fitted.revision, card.format)
        except RivalryError as error:
            hint = " If it has moved, or is loaded, give it as the model." if model is None else ""
            raise RivalryError(f"{folder} was fitted on {fitted.label}. {error}{hint}") from error
        if not is_same:
            raise RivalryError(
                f"{folder} was fitted on {fitted.label} at revision {fitted.revision}, "
                f"not on {checkpoint.label} at {checkpoint.revision}. Fit a detector for that model."
            )
        return cls.open(folder, card, checkpoint)

    @classmethod
    def open(cls, folder: Path, card: Card, checkpoint: Checkpoint) -> "Detector":
        """The detector of a card that has been read, on a model that is known to be its own."""
        return cls(folder, card, Predictor(load_file(folder / WEIGHTS)), checkpoint)

    @property
    def id(self) -> str:
        """Names all that decides a judgement: the fit, its weights and the threshold."""
        return digest(self.card.id, self.card.budget.threshold)

    @cached_property
    def model(self) -> Model:
        """The model behind the fitted prompt."""
        card = self.card
        model = Model(self.checkpoint, card.prompt, answer_tokens=card.answer_tokens, add_bos=card.add_bos)
        if card.format == 1:
            model.use_format_1_rules()
        return model

    @cached_property
    def sae(self) -> Sae | None:
        """The SAE whose features explanations name. None if it does not describe the model's states."""
        stored = self.card.sae
        return load_sae(self.folder / SAE, device=self.checkpoint.device) if stored.describes_states else None

    @cached_property
    def _labels(self) -> FeatureLabels | None:
        return read_labels(self.folder, self.card)

    def warm_up(self) -> None:
        """Load now what is otherwise loaded on first use."""
        _ = self.model, self.sae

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
        fields = [_tidied(item) for item in (items.to_dict("records") if isinstance(items, pd.DataFrame) else items)]
        given = [
            None if answer is None else cell_text(answer)
            for answer in ([None] * len(fields) if answers is None else answers)
        ]
        if isinstance(answers, str) or len(given) != len(fields):
            raise RivalryError(f"answers must be a list of {len(fields)}, one for each question.")
        wanted = np.broadcast_to(explain, len(fields))
        results = [
            Judgement(
                item.get("question", ""), answer or "", predicts=self.card.predicts, reason=self._problem(item, answer)
            )
            for item, answer in zip(fields, given, strict=True)
        ]
        if strict and (problem := next((result.reason for result in results if result.reason), None)):
            raise RivalryError(problem)
        usable = [row for row, result in enumerate(results) if not result.reason]
        for start in range(0, len(usable), _TRACED_AT_ONCE):
            rows = usable[start : start + _TRACED_AT_ONCE]
            judged = self._judge(
                [fields[row] for row in rows], [given[row] for row in rows], wanted[rows], quote_questions
            )
            for row, judgement in zip(rows, judged, strict=True):
                results[row] = judgement
        return results

    def _problem(self, fields: dict[str, str], answer: str | None) -> str | None:
        if not fields.get("question"):
            return "The question is empty."
        try:
            "".join([*fields.values(), answer or ""]).encode()
            (prompt,) = self.model.tokenize([fields])
            if answer is not None and len(prompt) + len(forced_tokens(self.model, answer)) > self.model.context_length:
                return "The prompt and the answer together are past the model's context length."
        except UnicodeEncodeError:
            return "The text is not valid Unicode."
        except RivalryError as error:
            return str(error)
        return None

    def _judge(
        self, fields: list[dict[str, str]], given: list[str | None], explain: np.ndarray, quote: bool
    ) -> list[Judgement]:
        evidence, judged = self._assess(fields)
        foreign = {
            row: answer
            for row, (answer, own) in enumerate(zip(given, judged, strict=True))
            if answer is not None and not same_answer(answer, own.answer, own.question)
        }
        if foreign:
            _, forced = self._assess([fields[row] for row in foreign], list(foreign.values()))
            for row, other in zip(foreign, forced, strict=True):
                judged[row] = self._beside_own(other, judged[row])
        explanations = self._explain(fields, evidence, np.flatnonzero(explain), quote)
        return [
            replace(judgement, answer=answer or judgement.answer, explanation=explanations.get(row))
            for row, (judgement, answer) in enumerate(zip(judged, given, strict=True))
        ]

    def _assess(
        self, fields: list[dict[str, str]], answers: list[str] | None = None
    ) -> tuple[Evidence, list[Judgement]]:
        evidence = from_traces(trace(self.model, fields, self.card.layers, answers))
        texts = [item["question"] for item in fields]
        prediction = self.predictor.predict(evidence, texts)
        threshold = self.card.budget.threshold
        given = clears(prediction.promised_scores, threshold)
        usual_reason = _NO_PROMISE if threshold is None else None
        return evidence, [
            Judgement(
                question=texts[row],
                answer=said.answer,
                p_correct=float(prediction.probabilities[row]),
                predicts=self.card.predicts,
                abstain=not given[row],
                softmax_confidence=float(said.softmax_confidence),
                answer_probability=said.answer_probability,
                unfamiliar=bool(prediction.unfamiliar[row]),
                reason=_UNFAMILIAR if prediction.unfamiliar[row] else usual_reason,
                prompt_tokens=said.prompt_tokens,
                answer_tokens=len(said.tokens),
                cut_short=answers is None and said.length >= self.card.answer_tokens,
            )
            for row, said in enumerate(evidence.table.itertuples())
        ]

    def _beside_own(self, other: Judgement, own: Judgement) -> Judgement:
        """The predictor has only seen the model's own answers, so it may take knowing the topic for being right.
        An answer that contradicts the model's own can be right only where that one is wrong, and gets
        the share of that chance that the model gives it among all other answers."""
        probability = other.p_correct or 0.0
        if not (grade("", own.answer, [other.answer]) or grade("", other.answer, [own.answer])):
            share = (other.answer_probability or 0.0) / max(1 - (own.answer_probability or 0.0), 1e-6)
            probability = (1 - (own.p_correct or 0.0)) * min(share, 1)
        reason = f"The model's own answer is {own.answer!r}. Calibration and the error budget cover only its own."
        return replace(other, p_correct=probability, abstain=True, reason=reason)

    def _explain(
        self, fields: list[dict[str, str]], evidence: Evidence, rows: np.ndarray, quote: bool
    ) -> dict[int, list[Candidate]]:
        found: dict[int, list[Candidate]] = {}
        for start in range(0, len(rows), _EXPLAINED_AT_ONCE):
            some = rows[start : start + _EXPLAINED_AT_ONCE]
            said, labels = evidence.table["tokens"].iloc[some].tolist(), self._labels if quote else None
            explained = explain_answers(self.model, self.sae, [fields[row] for row in some], said, labels)
            found.update(zip(some.tolist(), explained, strict=True))
        return found


def _tidied(question: str | Mapping[str, str]) -> dict[str, str]:
    """As a question file's cells are, so that the model sees what it saw in fitting."""
    fields = {"question": question} if isinstance(question, str) else question
    return {name: one_line(value) if name == "question" else cell_text(value) for name, value in fields.items()}
