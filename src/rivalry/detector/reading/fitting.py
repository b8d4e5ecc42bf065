"""Fitting a detector on a log.

1. Check the log, and split it so that no question or passage is on two sides.
2. The observer reads each conversation and response.
3. Train the predictor on the fitting part, set the error budget on the next, and measure on the last.
"""

from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import save

from rivalry import progress
from rivalry.answering.chat import chat_prompt
from rivalry.answering.model import Model
from rivalry.detector.budget import Scored, clears
from rivalry.detector.measuring import measure
from rivalry.detector.reading.observations import Stored, observe_log
from rivalry.detector.reading.observer import Observer, why_unreadable
from rivalry.detector.reading.predictor import FOLDS, Example, Prediction, fit_predictor, training_steps
from rivalry.detector.reading.sources import has_sources, sources_of
from rivalry.detector.reading.spans import spans_of
from rivalry.detector.split import BUDGET, FITTING, HELD_OUT, split_by_passage
from rivalry.detector.thresholds import as_arrays, budget_for
from rivalry.engine.checkpoint import Checkpoint, find_checkpoint
from rivalry.errors import RivalryError
from rivalry.inputs.inputs import library_versions
from rivalry.inputs.objects import Objects
from rivalry.questions.conversations import Turn, question_of, turns_of
from rivalry.questions.logs import Log, Logged
from rivalry.questions.marks import Marks
from rivalry.results.detector import FittedDetector, holds_detector, weights_digest
from rivalry.results.detector_card import DETECTOR, LENGTH, FittedModel, PartSizes, ReaderCard
from rivalry.settings.fit import DEFAULT_OBSERVER, FitOptions
from rivalry.stats.ranking import calibration_error
from rivalry.stats.spans import best_threshold, f1, span_overlap
from rivalry.store.digests import digest
from rivalry.store.files import FORMAT
from rivalry.workers.choice import make_workers

_FEWEST_OF_EACH = {FITTING: 8, BUDGET: 1, HELD_OUT: 1}
_DEPTHS = (0.56, 0.7)
_PLAIN_PROMPT = "Text:\n{question}\n\nAnswer:\n"
_NEARLY_ALL = 0.99
_SETTINGS = {"max_error", "confidence", "held_out", "bad_share", "seed", "limit"}


class ReaderFitting:
    """One fit. Making it checks the inputs, and `fit` does the long work."""

    def __init__(self, options: FitOptions, objects: Objects, log: Log) -> None:
        self.options, self._name = options, log.name
        self._turns, self._rows = _usable(log, options)
        self._good = np.array([row.good for row in self._rows], dtype=bool)
        questions, texts = list(map(question_of, self._turns)), [sources_of(turns).whole for turns in self._turns]
        self._split = split_by_passage(questions, texts, options.seed, options.held_out)
        self._real = np.flatnonzero([not row.is_synthetic for row in self._rows])
        self._check_counts(self._real)
        progress.note(log.describe(labelled=True))

        named = options.model if "model" in options.model_fields_set else DEFAULT_OBSERVER
        model = named if objects.model is None else objects.model
        self.checkpoint = checkpoint = find_checkpoint(
            model, options.revision, options.device, options.dtype, options.trust_remote_code, objects.tokenizer
        )
        self.layers = list(options.layers or sorted({max(round(share * checkpoint.depth) - 1, 0) for share in _DEPTHS}))
        for layer in self.layers:
            checkpoint.check_layer(layer)
        self.prompt = _frame(checkpoint)
        content = digest(self._turns, [(r.response, r.good, r.marks, r.group, r.is_synthetic) for r in self._rows])
        self.identity: dict[str, Any] = options.model_dump(mode="json", include=_SETTINGS) | {
            "model": f"{checkpoint.revision} ({checkpoint.label})",
            "dtype": checkpoint.dtype,
            "layers": self.layers,
            "questions": f"{len(self._rows)} responses, {content}",
        }

    def is_stored(self) -> bool:
        """Whether the folder holds this detector, whole. Another one there is refused."""
        return holds_detector(self.options.out, self.identity)

    @cached_property
    def observations(self) -> dict[int, Stored]:
        """By row. A response that is too long for the observer has none."""
        checkpoint, build = self.checkpoint, partial(_observer, prompt=self.prompt, layers=self.layers)
        pairs = [(turns, row.response) for turns, row in zip(self._turns, self._rows, strict=True)]
        workers = make_workers(checkpoint, build, self.options)
        try:
            found = observe_log(workers, pairs, digest(checkpoint.revision, checkpoint.dtype, self.prompt, self.layers))
        finally:
            workers.close()
        if reasons := [each for each in found if isinstance(each, str)]:
            progress.note(f"Left out: {len(reasons):,} responses. {reasons[0]}")
        return {row: each for row, each in enumerate(found) if isinstance(each, Stored)}

    def fit(self) -> FittedDetector:
        """Fit and measure the detector. Nothing is written but the cache."""
        options, stored, good, subjects = self.options, self.observations, self._good, self._split.subjects
        self._check_counts(real := np.intersect1d(self._real, np.array(list(stored), dtype=int)))
        rows = {part: np.intersect1d(self._split.rows(part), real) for part in (FITTING, BUDGET, HELD_OUT)}
        trained_on, weights = np.intersect1d(self._split.rows(FITTING), list(stored)), self._weights(real)
        examples = [_example(self._rows[row], stored[row], weights[row]) for row in trained_on]
        with progress.bar("Training", FOLDS * training_steps(examples)) as advance:
            predictor, as_if_unseen = fit_predictor(examples, subjects[trained_on], options.seed, advance)
        predictions = {FITTING: list(compress(as_if_unseen, np.isin(trained_on, real)))} | {
            part: [predictor.predict(stored[row].observed()) for row in rows[part]] for part in (BUDGET, HELD_OUT)
        }
        parts = {
            part: Scored(np.array([each.p_good for each in predictions[part]]), good[some], subjects[some])
            for part, some in rows.items()
        }
        budget = budget_for(parts, options.max_error, options.confidence)
        has_spans = any(row.marks for row in self._rows)
        span_threshold = _span_threshold(examples, as_if_unseen) if has_spans else 0.5
        table = self._held_out_table(rows[HELD_OUT], predictions[HELD_OUT], span_threshold)
        table["abstain"] = ~clears(table["p_correct"].to_numpy(), budget.threshold)
        held_out = measure(table, subjects[rows[HELD_OUT]], options.seed, {"length": LENGTH})
        error = calibration_error(parts[HELD_OUT].scores, parts[HELD_OUT].right, weights[rows[HELD_OUT]])
        figures = {"calibration_error": {DETECTOR: float(error)}, "span_f1": _span_f1(table) if has_spans else None}
        with_sources = np.mean([has_sources(self._turns[row]) for row in rows[FITTING]])
        stored_weights = weights_digest(save(predictor.arrays))
        card = ReaderCard(
            format=FORMAT,
            id=digest(self.identity, stored_weights),
            predicts="correct",
            model=FittedModel.model_validate(self.checkpoint, from_attributes=True),
            prompt=self.prompt,
            layers=self.layers,
            fitted_on="spans" if has_spans else "labels",
            span_threshold=span_threshold,
            bad_share=options.bad_share,
            needs_sources=bool(with_sources >= _NEARLY_ALL),
            questions=PartSizes(name=self._name, split_by=self._split.by, **{p: len(r) for p, r in rows.items()}),
            budget=budget,
            held_out=held_out.model_copy(update=figures),
            weights=stored_weights,
            labels=digest(good.tolist()),
            identity=self.identity,
            versions=library_versions(),
        )
        return FittedDetector(card, predictor.arrays, as_arrays(parts), table)

    def _weights(self, real: np.ndarray) -> np.ndarray:
        """By row: under these, the real responses have the share of bad ones that is expected in use."""
        good, weights = self._good[real], np.zeros(len(self._good))
        bad_share = self.options.bad_share or 1 - good.mean()
        weights[real] = np.where(good, (1 - bad_share) / good.mean(), bad_share / (1 - good.mean()))
        return weights

    def _check_counts(self, kept: np.ndarray) -> None:
        for kind, side in (("good", self._good[kept]), ("bad", ~self._good[kept])):
            if not side.any():
                raise RivalryError(
                    f"None of the {len(side):,} labelled responses of {self._name} is {kind}. A fit takes both kinds."
                )
            for part, fewest in _FEWEST_OF_EACH.items():
                if (count := side[self._split.parts[kept] == part].sum()) < fewest:
                    raise RivalryError(
                        f"Too few {kind} responses: {side.sum()} of {len(side)}, which leaves {count} for the {part} "
                        f"part, where it takes {fewest}. Label more."
                    )
        if len(np.unique(self._split.subjects[kept][self._split.parts[kept] == FITTING])) < FOLDS:
            raise RivalryError(f"{self._name} has too few different questions to fit on some and measure on others.")

    def _held_out_table(self, rows: np.ndarray, predictions: list[Prediction], span_threshold: float) -> pd.DataFrame:
        records = []
        for row, (p_good, p_wrong) in zip(rows, predictions, strict=True):
            logged, turns = self._rows[row], self._turns[row]
            spans = spans_of(logged.response, self.observations[row].origins, p_wrong, span_threshold)
            records.append(
                {
                    "question": question_of(turns),
                    "source": sources_of(turns).text,
                    "answer": logged.response,
                    "group": logged.group,
                    "correct": logged.good,
                    "p_correct": p_good,
                    "length": -len(logged.response),
                    "spans": [{"start": each.start, "end": each.end, "p_wrong": each.p_wrong} for each in spans],
                    "marked": None if logged.marks is None else [{"start": s, "end": e} for s, e in logged.marks],
                }
            )
        return pd.DataFrame(records)


def _usable(log: Log, options: FitOptions) -> tuple[list[list[Turn]], list[Logged]]:
    """The labelled rows, in an order that ignores the file's, and keeps the responses to one conversation together."""
    usable, reasons = [], []
    for row in log.rows(labelled=True):
        try:
            turns = turns_of(row.messages)
            if problem := "It has no label." if row.good is None else why_unreadable(turns, row.response):
                raise RivalryError(problem)
            usable.append((turns, row))
        except RivalryError as error:
            reasons.append(str(error))
    for reason, count in pd.Series(reasons).value_counts().items():
        progress.note(f"Left out: {count:,} of the responses of {log.name}. {reason}")
    usable.sort(key=lambda pair: (digest(options.seed, pair[0]), pair[1].response, pair[1].good))
    return [turns for turns, _ in usable[: options.limit]], [row for _, row in usable[: options.limit]]


def _frame(checkpoint: Checkpoint) -> str:
    try:
        return chat_prompt(checkpoint, "{question}")
    except RivalryError:  # a base model, or one that always thinks
        return _PLAIN_PROMPT


def _observer(checkpoint: Checkpoint, prompt: str, layers: list[int]) -> Observer:
    return Observer(Model(checkpoint, prompt), layers)


def _example(row: Logged, stored: Stored, weight: float) -> Example:
    starts, ends = stored.origins.T
    wrong = np.zeros(len(starts), dtype=bool)
    for start, end in row.marks or ():
        wrong |= (starts < end) & (ends > start)
    return Example(stored.observed, len(starts), bool(row.good), None if row.marks is None else wrong, weight)


def _span_threshold(examples: list[Example], predictions: list[Prediction]) -> float:
    marked = [
        (p.p_wrong, e.wrong_tokens, np.full(e.tokens, e.weight))
        for e, p in zip(examples, predictions, strict=True)
        if e.wrong_tokens is not None
    ]
    return best_threshold(*map(np.concatenate, zip(*marked, strict=True)))


def _span_f1(table: pd.DataFrame) -> float:
    def ends(spans: list[dict[str, int]]) -> Marks:
        return tuple((span["start"], span["end"]) for span in spans)

    known = table[table["marked"].notna()]
    return float(f1(span_overlap(list(map(ends, known["spans"])), list(map(ends, known["marked"]))).sum(axis=0)))
