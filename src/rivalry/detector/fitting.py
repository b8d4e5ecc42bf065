"""Fitting a detector.

1. Answer each question, and grade the answer. With no gold answers, ask whether sampled answers agree with it.
2. Split by subject: three fifths fit the predictor, one sets the error budget, and one is held out.
3. Train an SAE for explanations on the fitting part's activations, unless one was given.
4. Measure on the held-out part.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.numpy import save

from rivalry import progress
from rivalry.answering.model import Model
from rivalry.answering.tracing import PLACES
from rivalry.detector import budget
from rivalry.detector.evidence import Evidence, gather, probed_layers
from rivalry.detector.explanation import label_material
from rivalry.detector.predictor import FOLDS, Prediction, fit_predictor
from rivalry.errors import RivalryError
from rivalry.inputs.inputs import Inputs, library_versions
from rivalry.questions.grading import Grader, grade, grader_name
from rivalry.questions.keys import normalise
from rivalry.questions.table import Question
from rivalry.results.detector import CARD, FittedDetector, damaged_part, read_card, weights_digest
from rivalry.sae.sae import Sae
from rivalry.sae.sources import SaeSource
from rivalry.sae.training import train_topk
from rivalry.settings.detector import FitOptions
from rivalry.stats import bootstrap
from rivalry.stats.groups import codes
from rivalry.stats.measures import prompt_rivalry, rankable
from rivalry.stats.ranking import auroc, calibration_error
from rivalry.store.digests import digest, random_stream
from rivalry.store.files import FORMAT, name_differences
from rivalry.workers.local import in_shards

FITTING, BUDGET, HELD = "fitting", "budget", "held out"
_FEWEST_OF_EACH = {FITTING: 15, BUDGET: 2, HELD: 2}
_FEWEST_QUESTIONS = 60
_FEWEST_SUBJECTS = 30
_SAMPLES = 10
_SHARD = 500
_EXPLAINED_DEPTH = 0.8


def _has_subjects(questions: Sequence[Question]) -> bool:
    return len({question.subject for question in questions}) >= _FEWEST_SUBJECTS


def split_by_subject(questions: Sequence[Question], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each question's part and its unit: the subject, where the file names enough of them, or else the question."""
    by_subject = _has_subjects(questions)
    units = [normalise(question.subject) if by_subject and question.subject else question.key for question in questions]
    fifths = [int(digest(seed, "fifth", unit), 16) % 5 for unit in units]
    return np.array([HELD, BUDGET, FITTING, FITTING, FITTING])[fifths], codes(units, len(units))


class Fitting:
    def __init__(self, options: FitOptions, questions: Any = None, grader: Grader | None = None) -> None:
        self.options, self._grader = options, grader
        self.inputs = inputs = Inputs(options, questions, answer_tokens=options.answer_tokens)
        checkpoint, everything = inputs.checkpoint, inputs.unseen_questions((), options.seed)
        self.predicts = "correct" if grader or any(question.answers for question in everything) else "agreement"
        usable = [question for question in everything if question.answers or grader or self.predicts == "agreement"]
        self.questions = usable[: options.limit]
        if len(self.questions) < _FEWEST_QUESTIONS:
            raise RivalryError(
                f"There are {len(self.questions)} questions to fit on, and it takes {_FEWEST_QUESTIONS}."
            )
        self._saes = SaeSource(options.sae, checkpoint, options.layers, options.sae_ids) if options.sae else None
        self.layers = sorted(set(options.layers or probed_layers(checkpoint.depth)))
        for layer in self.layers:
            checkpoint.check_layer(layer)
        offered = self._saes.ids if self._saes else self.layers
        self._sae_layer = min(offered, key=lambda layer: abs(layer + 1 - _EXPLAINED_DEPTH * checkpoint.depth))
        self.layers = sorted({*self.layers, self._sae_layer})
        self._given = self._saes.load(self._sae_layer) if self._saes else None
        self._add_bos = bool(self._given and self._given.needs_bos)
        self.identity = inputs.identity() | {
            "sae": self._saes and self._saes.fingerprint,
            "grader": grader_name(grader),
        }

    def is_stored(self) -> bool:
        """Whether the folder holds this detector, whole. Another one there is refused."""
        out = self.options.out
        if not (out / CARD).is_file():
            return False
        card = read_card(out)
        if differences := name_differences(card["identity"], self.identity):
            raise RivalryError(f"{out} holds another detector: {differences}. Choose another --out.")
        # A function's name does not pin what it does.
        if self._grader and digest(self.labelled()[2].tolist()) != card["labels"]:
            raise RivalryError(f"{out} holds another detector: its grader judged otherwise. Choose another --out.")
        return not damaged_part(out, card)

    def labelled(self) -> tuple[list[Question], Evidence, np.ndarray]:
        """The questions that could be labelled, what the model did on them, and their labels."""
        options, checkpoint = self.options, self.inputs.checkpoint
        source = {
            "revision": checkpoint.revision,
            "dtype": checkpoint.dtype,
            "prompt": self.inputs.prompt,
            "answer_tokens": options.answer_tokens,
            "add_bos": self._add_bos,
        }
        fields = [question.fields for question in self.questions]
        evidence = gather(lambda: self.inputs.workers(self._add_bos), fields, self.layers, source)
        pairs = list(zip(self.questions, evidence.table["answer"], strict=True))
        if self.predicts == "correct":
            labels = [(self._grader or grade)(question.text, answer, question.answers) for question, answer in pairs]
        else:
            respond = partial(Model.respond, n=_SAMPLES, seed=options.seed, whole_answers=True)
            workers = self.inputs.workers(self._add_bos)
            jobs = (partial(respond, questions=shard) for shard in in_shards(fields, _SHARD))
            with progress.bar("Sampling answers", len(fields)) as advance:
                responses = list(chain(*workers.map(jobs, advance)))
            labels = [
                2 * sum(normalise(sample) == normalise(answer) for sample in response.sampled_answers or ()) >= _SAMPLES
                for (_, answer), response in zip(pairs, responses, strict=True)
            ]
        kept = np.flatnonzero([label is not None for label in labels])
        return [self.questions[row] for row in kept], evidence.rows(kept), np.array([bool(labels[row]) for row in kept])

    def fit(self) -> FittedDetector:
        options, checkpoint = self.options, self.inputs.checkpoint
        progress.note(self.inputs.question_set.describe())
        questions, evidence, right = self.labelled()
        parts, units = split_by_subject(questions, options.seed)
        self._check_counts(parts, right)
        texts = np.array([question.text for question in questions], dtype=object)
        fitting, setting, held = (np.flatnonzero(parts == part) for part in (FITTING, BUDGET, HELD))
        setting = setting[budget.one_for_each(units[setting])]
        own = evidence.rows(fitting)
        with progress.bar("Fitting probes", len(PLACES) * len(self.layers) + FOLDS) as advance:
            predictor, unseen_scores = fit_predictor(own, texts[fitting], right[fitting], units[fitting], advance)
        on_setting, on_held = (predictor.predict(evidence.rows(rows), texts[rows]) for rows in (setting, held))
        promise = self._promise(unseen_scores, on_setting, right[setting])

        place = self.layers.index(self._sae_layer)
        dictionary = self._given or self._train_sae(own, place)
        features, health = dictionary.measure(evidence.rows(held).states("prompt end", place))
        table = evidence.table.iloc[held][["answer", "softmax_confidence", "answer_probability"]].assign(
            question=texts[held],
            group=[questions[row].group for row in held],
            gold=[" | ".join(questions[row].answers[:3]) for row in held],
            correct=right[held],
            p_correct=on_held.probabilities,
            unfamiliar=on_held.unfamiliar,
            rivalry=rankable(prompt_rivalry(features, dictionary.decoder)),
        )
        labels = label_material(
            dictionary, own.states("prompt end", place), texts[fitting].tolist(), np.stack(own.table["first_tokens"])
        )
        weights = weights_digest(save(predictor.arrays))
        card = {
            "format": FORMAT,
            "id": digest(self.identity, weights),
            "predicts": self.predicts,
            "model": {name: getattr(checkpoint, name) for name in ("name", "label", "revision", "dtype")},
            "prompt": self.inputs.prompt,
            "answer_tokens": options.answer_tokens,
            "add_bos": self._add_bos,
            "layers": self.layers,
            "sae": {"layer": self._sae_layer, "unexplained_variance": health.unexplained_variance},
            "questions": {
                "name": self.inputs.question_set.name,
                "split_by": "subject" if _has_subjects(questions) else "question",
                FITTING: len(fitting),
                BUDGET: len(setting),
                HELD: len(held),
            },
            "budget": promise,
            "held_out": _measure(table, units[held], options.seed)
            | budget.answered(on_held.promised_scores, right[held], promise["threshold"]),
            "weights": weights,
            "labels": digest(right.tolist()),
            "identity": self.identity,
            "versions": library_versions(),
        }
        return FittedDetector(card, predictor.arrays, dictionary, labels, table)

    def _check_counts(self, parts: np.ndarray, right: np.ndarray) -> None:
        kinds = ("right", "wrong") if self.predicts == "correct" else ("agreed", "disputed")
        for part, fewest in _FEWEST_OF_EACH.items():
            for kind, side in zip(kinds, (right, ~right), strict=True):
                if (count := (side & (parts == part)).sum()) < fewest:
                    raise RivalryError(
                        f"Too few {kind} answers: {side.sum()} of {len(right)}, which leaves {count} for the {part} part, "
                        f"where it takes {fewest}. Give more questions, or ones that the model gets {kind} more often."
                    )

    def _promise(self, unseen_scores: np.ndarray, prediction: Prediction, right: np.ndarray) -> dict[str, Any]:
        max_error, confidence = self.options.max_error, self.options.confidence
        promise = {"max_error": max_error, "confidence": confidence, "threshold": 0.5, "lowest_budget": None}
        if max_error is not None:
            tested = (prediction.promised_scores, right, budget.candidate_thresholds(unseen_scores))
            promise["threshold"] = budget.promised_threshold(*tested, max_error, confidence)
            if promise["threshold"] is None:
                promise["lowest_budget"] = budget.lowest_budget(*tested, confidence)
        return promise

    def _train_sae(self, evidence: Evidence, place: int) -> Sae:
        options, checkpoint = self.options, self.inputs.checkpoint
        states = torch.from_numpy(np.concatenate([evidence.states(name, place) for name in PLACES[2:]]))
        is_prompt_end = torch.arange(len(states)) < len(evidence)
        with progress.bar("Training an SAE", options.sae_steps) as advance:
            sae = train_topk(
                states, is_prompt_end, options.sae_width, options.sae_k, options.sae_steps, checkpoint.device, advance
            )
        return Sae(sae, "trained here", self._sae_layer, checkpoint)


def _measure(table: pd.DataFrame, units: np.ndarray, seed: int) -> dict[str, Any]:
    right, groups = table["correct"].to_numpy(), codes(table["group"], len(table))
    weights = bootstrap.cluster_resamples(units, random_stream(seed, "held-out intervals"))
    names = {
        "p_correct": "detector",
        "softmax_confidence": "softmax confidence",
        "answer_probability": "answer probability",
        "rivalry": "rivalry",
    }
    signals = []
    for column, name in names.items():
        scores = table[column].to_numpy()
        estimate = bootstrap.estimate(auroc(scores, right), auroc(scores, right, weights=weights), null=0.5)
        signals.append({"signal": name, **estimate, "within_groups": auroc(scores, right, groups)})
    errors = {names[column]: calibration_error(table[column].to_numpy(), right) for column in list(names)[:2]}
    return {
        "accuracy": right.mean(),
        "signals": signals,
        "calibration_error": errors,
        "unfamiliar": table["unfamiliar"].mean(),
    }
