"""The model's work in a fit: it answers each question, and each answer is labelled right or wrong."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

import numpy as np

from rivalry import progress
from rivalry.answering.model import Model
from rivalry.answering.texts import WORD_TOKENS
from rivalry.detector.short.evidence import Evidence, Gatherer
from rivalry.detector.short.predictor import Examples
from rivalry.detector.short.variants import MOST_OF_A_SORT, make_variants
from rivalry.detector.split import Split
from rivalry.inputs.inputs import Inputs
from rivalry.questions.grading import Grader, misgrading_note, same_answer
from rivalry.questions.table import Question
from rivalry.results.detector_card import Predicts
from rivalry.settings.fit import FitOptions
from rivalry.store.digests import digest
from rivalry.workers.local import in_shards

_SAMPLES = 10
_SHARD = 500


@dataclass(frozen=True)
class Labelled:
    """The questions that could be labelled, what the model did on them, and whether it was right."""

    questions: list[Question]
    evidence: Evidence
    right: np.ndarray
    split: Split

    @cached_property
    def texts(self) -> np.ndarray:
        """The questions' texts, as an array that rows can index."""
        return np.array([question.text for question in self.questions], dtype=object)

    def examples(self, rows: np.ndarray) -> Examples:
        """Some of them, to fit on."""
        return Examples(self.evidence, self.texts, self.right, self.split.subjects).rows(rows)


class Labeller:
    """For one fit: `label` its questions, and then ask for their `variants`."""

    def __init__(
        self,
        inputs: Inputs,
        options: FitOptions,
        layers: list[int],
        add_bos: bool,
        predicts: Predicts,
        grader: Grader,
    ) -> None:
        self._options, self._predicts, self._grader = options, predicts, grader
        self._workers, checkpoint = partial(inputs.workers, add_bos), inputs.checkpoint
        source = digest(checkpoint.revision, checkpoint.dtype, inputs.prompt, options.answer_tokens, add_bos)
        count = min(len(inputs.question_set.questions), options.limit or math.inf)
        self._gatherer = Gatherer(self._workers, layers, source, int(count) + 2 * MOST_OF_A_SORT)
        config = checkpoint.config.get_text_config()
        context = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None) or math.inf
        self._longest_prompt = context - max(options.answer_tokens, WORD_TOKENS)

    def label(self, questions: list[Question], split: Split) -> Labelled:
        """Those of the questions whose answers can be graded."""
        fields = [question.fields for question in questions]
        evidence, right, kept = self._answer(questions, fields, "Answering questions", check_grading=True)
        return Labelled([questions[row] for row in kept], evidence, right, split.keeping(kept))

    def variants(self, data: Labelled, rows: np.ndarray) -> tuple[Examples, Examples]:
        """Rewordings of some of `rows`, graded as the questions that they reword, and inventions, which are wrong."""
        room = self._longest_prompt - data.evidence.table["prompt_tokens"].to_numpy()
        reworded, invented = make_variants(data.questions, rows, data.right, room, self._options.seed)
        sources, subjects = [data.questions[row] for row in reworded.sources], data.split.subjects
        evidence, right, kept = self._answer(sources, reworded.fields, "Answering rewordings")
        unsound = self._gatherer.gather(invented.fields, "Answering inventions")
        return (
            Examples(evidence, reworded.texts[kept], right, subjects[reworded.sources[kept]]),
            Examples(unsound, invented.texts, np.zeros(len(unsound), dtype=bool), subjects[invented.sources]),
        )

    def _answer(
        self, questions: Sequence[Question], fields: list[dict[str, str]], title: str, check_grading: bool = False
    ) -> tuple[Evidence, np.ndarray, np.ndarray]:
        """The answers to `fields` that could be labelled, their labels, and their rows."""
        labels: list[bool | None] = []

        def on_answers(answers: list[str]) -> None:
            some = questions[len(labels) :][: len(answers)]
            texts, golds = [question.text for question in some], [question.answers for question in some]
            grades = list(map(self._grader, texts, answers, golds))
            # The first ones show whether grading works at all.
            if check_grading and not labels and (note := misgrading_note(texts, answers, golds, grades)):
                progress.note(note)
            labels.extend(grades)

        evidence = self._gatherer.gather(fields, title, on_answers if self._predicts == "correct" else None)
        if self._predicts == "agreement":
            labels.extend(self._agreement(fields, evidence.table["answer"].tolist()))
        kept = np.flatnonzero([label is not None for label in labels])
        return evidence.rows(kept), np.array([labels[row] for row in kept], dtype=bool), kept

    def _agreement(self, fields: list[dict[str, str]], answers: list[str]) -> list[bool]:
        respond = partial(Model.respond, n=_SAMPLES, seed=self._options.seed, whole_answers=True)
        jobs = (partial(respond, questions=shard) for shard in in_shards(fields, _SHARD))
        with progress.bar("Sampling answers", len(fields)) as advance:
            responses = chain.from_iterable(self._workers().map(jobs, advance))
            return [
                2 * sum(same_answer(each, answer, asked["question"]) for each in response.sampled_answers or ())
                >= _SAMPLES
                for asked, answer, response in zip(fields, answers, responses, strict=True)
            ]
