"""The model answers a question, and its states say how likely the answer is to be right."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from rivalry.answering.model import Model
from rivalry.answering.tracing import forced_tokens, trace
from rivalry.detector.judgement import Candidate, Judgement
from rivalry.detector.short.evidence import Evidence, from_traces
from rivalry.detector.short.explanation import explain_answers
from rivalry.detector.short.predictor import Predictor
from rivalry.detector.short.restating import restates
from rivalry.engine.checkpoint import Checkpoint
from rivalry.errors import RivalryError
from rivalry.questions.cells import cell_text, one_line
from rivalry.questions.conversations import Turn
from rivalry.questions.grading import grade, same_answer
from rivalry.results.detector import SAE, WEIGHTS, read_labels
from rivalry.results.detector_card import FeatureLabels, ShortAnswerCard
from rivalry.sae.sae import Sae
from rivalry.sae.sources import load_sae

_TRACED_AT_ONCE = 1000
_EXPLAINED_AT_ONCE = 32
_UNFAMILIAR = "The question is unlike those that the detector was fitted on."
_NOT_ONE_TURN = "The detector judges one user turn alone, with no system message or history."
_NOT_ITS_SYSTEM = "The detector judges one user turn after the system message that it was fitted with."


class ShortAnswerJudge:
    """A judgement with a reason is one that no threshold may pass."""

    def __init__(self, folder: Path, card: ShortAnswerCard, checkpoint: Checkpoint) -> None:
        self.folder, self.card, self.checkpoint = folder, card, checkpoint
        self.predictor = Predictor(load_file(folder / WEIGHTS))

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

    def question_of(self, turns: Sequence[Turn]) -> str | None:
        """A conversation's question, if it is one user turn after the fitted system message. Otherwise None."""
        said = [(turn.role, turn.text.strip()) for turn in turns if turn.role != "system" or turn.text.strip()]
        opening = [("system", self.card.system)] if self.card.system else []
        return said[-1][1] if said and said[:-1] == opening and said[-1][0] == "user" else None

    def judge(self, conversations: list[list[Turn]], responses: list[str], explain: np.ndarray) -> list[Judgement]:
        """Only a lone question is like those that it was fitted on."""
        refusal = _NOT_ITS_SYSTEM if self.card.system else _NOT_ONE_TURN
        results = [
            Judgement(turns[-1].text if turns else "", response, reason=refusal)
            for turns, response in zip(conversations, responses, strict=True)
        ]
        asked = {row: text for row, text in enumerate(map(self.question_of, conversations)) if text is not None}
        rows, fields = list(asked), [{"question": text} for text in asked.values()]
        for row, judged in zip(rows, self.ask(fields, [responses[row] for row in rows], explain[rows]), strict=True):
            results[row] = judged
        return results

    def ask(
        self,
        questions: Sequence[Mapping[str, str]],
        answers: Sequence[str | None],
        wanted: np.ndarray,
        strict: bool = False,
        quote_questions: bool = False,
    ) -> list[Judgement]:
        """As `Detector.ask` says. `wanted` marks the answers to explain."""
        fields = list(map(_tidied, questions))
        given = [None if answer is None else cell_text(answer) for answer in answers]
        results = [
            Judgement(item.get("question", ""), answer or "", reason=self._problem(item, answer))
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
        if answer == "":
            return "The answer is empty."
        try:
            "".join([*fields.values(), answer or ""]).encode()
            (prompt,) = self.model.tokenize([fields])
            forced = forced_tokens(self.model, answer) if answer and self.card.format == 1 else ()
            if len(prompt) + len(forced) > self.model.context_length:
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
        is_own = same_answer if self.card.format == 1 else restates
        foreign = {
            row: answer
            for row, (answer, own) in enumerate(zip(given, judged, strict=True))
            if answer is not None and not is_own(answer, own.answer, own.question)
        }
        if foreign and self.card.format == 1:
            _, forced = self._assess([fields[row] for row in foreign], list(foreign.values()))
            for row, other in zip(foreign, forced, strict=True):
                judged[row] = _estimated(other, judged[row])
        else:
            for row in foreign:
                judged[row] = _uncovered(judged[row])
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
        return evidence, [
            Judgement(
                question=texts[row],
                answer=said.answer,
                p_correct=float(prediction.probabilities[row]),
                softmax_confidence=float(said.softmax_confidence),
                answer_probability=said.answer_probability,
                unfamiliar=bool(prediction.unfamiliar[row]),
                reason=_UNFAMILIAR if prediction.unfamiliar[row] else None,
                prompt_tokens=said.prompt_tokens,
                answer_tokens=len(said.tokens),
                cut_short=answers is None and said.length >= self.card.answer_tokens,
            )
            for row, said in enumerate(evidence.table.itertuples())
        ]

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


def _uncovered(own: Judgement) -> Judgement:
    """What is left of the judgement of the model's own answer, where a response says something else or more."""
    reason = f"The model's own answer is {own.answer!r}. Calibration and the error budget cover only that."
    return Judgement(own.question, "", reason=reason, unfamiliar=own.unfamiliar, prompt_tokens=own.prompt_tokens)


def _estimated(other: Judgement, own: Judgement) -> Judgement:
    """Format 1 gives such a response a rough probability. If it contradicts the model's own answer, that is the
    chance that the model is wrong, times the response's share of the model's remaining probability."""
    probability = other.p_correct or 0.0
    if not (grade("", own.answer, [other.answer]) or grade("", other.answer, [own.answer])):
        share = (other.answer_probability or 0.0) / max(1 - (own.answer_probability or 0.0), 1e-6)
        probability = (1 - (own.p_correct or 0.0)) * min(share, 1)
    return replace(other, p_correct=probability, reason=_uncovered(own).reason)


def _tidied(fields: Mapping[str, str]) -> dict[str, str]:
    """As a question file's cells are, so that the model sees what it saw in fitting."""
    return {name: one_line(value) if name == "question" else cell_text(value) for name, value in fields.items()}
