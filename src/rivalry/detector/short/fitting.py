"""Fitting a detector.

1. Answer each question, and grade the answer. With no gold answers, ask whether sampled answers agree with it.
2. Split by subject: three fifths fit the predictor, one sets the error budget, and one is held out.
3. Add reworded and invented questions to the fitting part, and fit the predictor.
4. Train an SAE for explanations on the fitting part's activations, unless one was given.
5. Measure on the held-out part.
"""

from functools import cached_property

import numpy as np
import pandas as pd
import torch
from safetensors.numpy import save

from rivalry import progress
from rivalry.answering.tracing import PLACES
from rivalry.detector.budget import Scored, clears
from rivalry.detector.measuring import measure
from rivalry.detector.short.evidence import Evidence, probed_layers
from rivalry.detector.short.explanation import label_features
from rivalry.detector.short.labelling import Labelled, Labeller
from rivalry.detector.short.predictor import Prediction, fit_predictor
from rivalry.detector.short.states import FOLDS
from rivalry.detector.short.system_message import prompt_with_system
from rivalry.detector.split import BUDGET, FITTING, HELD_OUT, split_by_subject
from rivalry.detector.thresholds import as_arrays, budget_for
from rivalry.errors import RivalryError
from rivalry.inputs.inputs import Inputs, library_versions
from rivalry.inputs.objects import NO_OBJECTS, Objects
from rivalry.questions.grading import Grader, grade, grader_name
from rivalry.results.detector import CARD, FittedDetector, holds_detector, read_card, weights_digest
from rivalry.results.detector_card import (
    OWN_CONFIDENCE,
    ExplainingSae,
    FeatureLabels,
    FittedModel,
    PartSizes,
    Predicts,
    ShortAnswerCard,
)
from rivalry.sae.sae import Sae
from rivalry.sae.sources import load_sae
from rivalry.sae.training import train_topk
from rivalry.settings.fit import FitOptions
from rivalry.stats.measures import prompt_rivalry, rankable
from rivalry.store.digests import digest
from rivalry.store.files import FORMAT

_FEWEST_OF_EACH = {FITTING: 15, BUDGET: 2, HELD_OUT: 2}
_FEWEST_QUESTIONS = 60
_EXPLAINED_DEPTH = 0.8


class Fitting:
    """One fit. Making it checks the inputs, and `fit` does the long work."""

    def __init__(self, options: FitOptions, objects: Objects = NO_OBJECTS, grader: Grader | None = None) -> None:
        self.options, self._grader = options, grader
        self.inputs = inputs = Inputs(options, objects, answer_tokens=options.answer_tokens)
        if options.system:
            inputs.prompt = prompt_with_system(inputs.checkpoint, options.system, options.prompt)
        checkpoint, everything = inputs.checkpoint, inputs.unseen_questions((), options.seed)
        graded = [question for question in everything if question.answers or grader]
        self.predicts: Predicts = "correct" if graded else "agreement"
        self.questions = (graded or everything)[: options.limit]
        if len(self.questions) < _FEWEST_QUESTIONS:
            raise RivalryError(
                f"There are {len(self.questions)} questions to fit on, and it takes {_FEWEST_QUESTIONS}."
            )
        self._split = split = split_by_subject(self.questions, options.seed)
        probed = options.layers or probed_layers(checkpoint.depth)
        for layer in probed:
            checkpoint.check_layer(layer)
        offered = inputs.given_saes(options).ids if options.sae else sorted(probed)
        self._sae_layer = min(offered, key=lambda layer: abs(layer + 1 - _EXPLAINED_DEPTH * checkpoint.depth))
        self.layers = sorted({*probed, self._sae_layer})
        # That layer alone, since a fingerprint loads each SAE, and a release has gigabytes of them.
        saes = inputs.given_saes(options.model_copy(update={"layers": (self._sae_layer,)})) if options.sae else None
        self._given_sae = saes.load(self._sae_layer) if saes else None
        self._add_bos = bool(self._given_sae and self._given_sae.needs_bos)
        self.depths = [(layer + 1) / checkpoint.depth for layer in self.layers]
        self.labeller = Labeller(inputs, options, self.layers, self._add_bos, self.predicts, grader or grade)
        self.identity = inputs.identity(saes, grader_name(grader)) | {
            "split": f"by {split.by}, {digest(split.parts.tolist(), split.subjects.tolist())}"
        }

    def is_stored(self) -> bool:
        """Whether the folder holds this detector, whole. Another one there is refused."""
        out = self.options.out
        is_whole = holds_detector(out, self.identity)
        # A function's name does not pin what it does.
        if self._grader and (out / CARD).is_file() and digest(self.labelled.right.tolist()) != read_card(out).labels:
            raise RivalryError(f"{out} holds another detector: its grader judged otherwise. Choose another --out.")
        return is_whole

    @cached_property
    def labelled(self) -> Labelled:
        """The model's work, which the cache keeps, and its grades."""
        return self.labeller.label(self.questions, self._split)

    def fit(self) -> FittedDetector:
        """Fit and measure the detector. Nothing is written but the cache."""
        options, checkpoint = self.options, self.inputs.checkpoint
        progress.note(self.inputs.question_set.describe())
        data = self.labelled
        self._check_counts(data)
        reworded, invented = self.labeller.variants(data, data.split.rows(FITTING))
        self.inputs.close()  # the probes need the memory that the model holds
        texts, right, subjects = data.texts, data.right, data.split.subjects
        fitting, setting, held = map(data.split.rows, (FITTING, BUDGET, HELD_OUT))
        fitted_on = data.evidence.rows(fitting)
        with progress.bar("Fitting probes", len(PLACES) * len(self.layers) + FOLDS + 1) as advance:
            predictor, as_if_unseen = fit_predictor(data.examples(fitting), reworded, invented, self.depths, advance)
        on_setting, on_held = (predictor.predict(data.evidence.rows(rows), texts[rows]) for rows in (setting, held))
        parts = {
            FITTING: Scored(as_if_unseen, right[fitting], subjects[fitting]),
            BUDGET: Scored(on_setting.promised_scores, right[setting], subjects[setting]),
            HELD_OUT: Scored(on_held.promised_scores, right[held], subjects[held]),
        }
        budget = budget_for(parts, options.max_error, options.confidence)
        table = _held_out_table(data, on_held, budget.threshold)

        place = self.layers.index(self._sae_layer)
        sae = self._given_sae or self._train_sae(fitted_on, place)
        features, health = sae.measure(data.evidence.rows(held).states("prompt end", place))
        explaining = ExplainingSae(layer=self._sae_layer, unexplained_variance=health.unexplained_variance)
        labels = FeatureLabels(fires_on={})
        if explaining.describes_states:
            table["rivalry"] = rankable(prompt_rivalry(features, sae.decoder))
            labels = label_features(sae, fitted_on.states("prompt end", place), texts[fitting].tolist())

        weights = weights_digest(save(predictor.arrays))
        sizes = {part: len(data.split.rows(part)) for part in (FITTING, BUDGET, HELD_OUT)}
        card = ShortAnswerCard(
            format=FORMAT,
            id=digest(self.identity, weights),
            predicts=self.predicts,
            model=FittedModel.model_validate(checkpoint, from_attributes=True),
            prompt=self.inputs.prompt,
            system=options.system,
            answer_tokens=options.answer_tokens,
            add_bos=self._add_bos,
            layers=self.layers,
            sae=explaining,
            questions=PartSizes(name=self.inputs.question_set.name, split_by=data.split.by, **sizes),
            budget=budget,
            held_out=measure(table, subjects[held], options.seed),
            weights=weights,
            labels=digest(right.tolist()),
            identity=self.identity,
            versions=library_versions(),
        )
        return FittedDetector(card, predictor.arrays, as_arrays(parts), table, sae, labels)

    def _check_counts(self, data: Labelled) -> None:
        if not len(data.right):
            raise RivalryError(f"None of the {len(self.questions):,} answers could be graded.")
        kinds = ("right", "wrong") if self.predicts == "correct" else ("agreed", "disputed")
        for part, fewest in _FEWEST_OF_EACH.items():
            for kind, side in zip(kinds, (data.right, ~data.right), strict=True):
                if (count := side[data.split.rows(part)].sum()) < fewest:
                    raise RivalryError(
                        f"Too few {kind} answers: {side.sum()} of {len(side)}, which leaves {count} for the {part} part, "
                        f"where it takes {fewest}. Give more questions, or ones that the model gets {kind} more often."
                    )

    def _train_sae(self, evidence: Evidence, place: int) -> Sae:
        options, checkpoint = self.options, self.inputs.checkpoint
        states = torch.from_numpy(np.concatenate([evidence.states(name, place) for name in PLACES[2:]]))
        is_prompt_end = torch.arange(len(states)) < len(evidence)
        with progress.bar("Training an SAE", options.sae_steps) as advance:
            sae = train_topk(
                states, is_prompt_end, options.sae_width, options.sae_k, options.sae_steps, checkpoint.device, advance
            )
        return load_sae(sae, self._sae_layer)


def _held_out_table(data: Labelled, prediction: Prediction, threshold: float | None) -> pd.DataFrame:
    rows = data.split.rows(HELD_OUT)
    return data.evidence.table.iloc[rows][["answer", *OWN_CONFIDENCE]].assign(
        question=data.texts[rows],
        group=[data.questions[row].group for row in rows],
        gold=[" | ".join(data.questions[row].answers[:3]) for row in rows],
        correct=data.right[rows],
        p_correct=prediction.probabilities,
        abstain=~clears(prediction.promised_scores, threshold),
        unfamiliar=prediction.unfamiliar,
    )
