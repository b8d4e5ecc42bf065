"""Which answers a model weighed, and which SAE features push for each.

A feature's push is measured, not estimated: remove it at the last prompt token, run the rest of the model,
and see how far the answer's first token falls against its rival's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rivalry.answering.model import Model
from rivalry.answering.steering import logit_shifts, promoted_tokens
from rivalry.answering.tracing import continue_from
from rivalry.questions.keys import normalise
from rivalry.questions.prompts import Questions
from rivalry.sae.sae import Sae

_OPENINGS = 5
_CANDIDATES = 3
_NAMED = 3
_TRIED = 64
_EXAMPLES = 3


@dataclass(frozen=True)
class Feature:
    layer: int
    feature: int
    activation: float
    push: float
    """The logits of lead that the answer loses without it."""
    promotes: list[str]
    fires_on: list[str]
    """The fitting questions on which it is strongest."""


@dataclass(frozen=True)
class Candidate:
    answer: str
    probability: float
    first_token: int
    features: list[Feature]


def label_material(
    dictionary: Sae, states: np.ndarray, texts: Sequence[str], first_tokens: np.ndarray
) -> dict[str, Any]:
    """The questions on which each feature is strongest, and the tokens with which answers may open."""
    columns = dictionary.measure(states)[0].tocsc()
    examples = {}
    for feature in np.flatnonzero(np.diff(columns.indptr)):
        own = slice(*columns.indptr[feature : feature + 2])
        examples[str(feature)] = [
            texts[row] for row in columns.indices[own][np.argsort(-columns.data[own])[:_EXAMPLES]]
        ]
    return {"fires_on": examples, "openings": np.unique(first_tokens).tolist()}


class Explainer:
    def __init__(self, model: Model, dictionary: Sae, layer: int, labels: dict[str, Any]) -> None:
        self._model, self.dictionary, self.layer, self._labels = model, dictionary, layer, labels

    def explain(self, questions: Questions, first_tokens: np.ndarray, states: np.ndarray) -> list[list[Candidate]]:
        """The model's own answer first, then its rivals. first_tokens [questions, n] starts with its own."""
        openings = first_tokens[:, :_OPENINGS]
        decoder = self.dictionary.decoder
        activations = self.dictionary.measure(states)[0].toarray()
        sizes = activations * np.linalg.norm(decoder, axis=1)
        tried = np.argsort(-sizes, axis=1)[:, : np.clip((sizes > 0).sum(axis=1).max(), 1, _TRIED)]
        strengths = np.take_along_axis(activations, tried, axis=1)
        removals = -(strengths[..., None] * decoder[tried]).transpose(1, 0, 2)
        shifts = logit_shifts(self._model, questions, self.layer, removals, openings)

        explanations = []
        for row, answers in enumerate(continue_from(self._model, questions, openings)):
            distinct: dict[str, int] = {normalise(answers[0].text): 0}
            for place, answer in enumerate(answers):
                if any(map(str.isalnum, answer.text)):
                    distinct.setdefault(normalise(answer.text), place)
            places = list(distinct.values())[:_CANDIDATES]
            candidates = []
            for place in places:
                opponent = places[0] if place or len(places) == 1 else places[1]
                pushes = shifts[row, :, opponent] - shifts[row, :, place]
                named = [n for n in np.argsort(-pushes)[:_NAMED] if pushes[n] > 0]
                features = self._describe(tried[row, named], strengths[row, named], pushes[named])
                candidates.append(
                    Candidate(answers[place].text, answers[place].probability, int(openings[row, place]), features)
                )
            explanations.append(candidates)
        return explanations

    def _describe(self, features: np.ndarray, activations: np.ndarray, pushes: np.ndarray) -> list[Feature]:
        promoted = promoted_tokens(self._model, self.dictionary.decoder[features], self._labels["openings"])
        return [
            Feature(self.layer, feature, activation, push, tokens, self._labels["fires_on"].get(str(feature), []))
            for feature, activation, push, tokens in zip(
                features.tolist(), activations.tolist(), pushes.tolist(), promoted, strict=True
            )
        ]
