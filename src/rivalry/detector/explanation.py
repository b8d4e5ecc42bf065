"""Which answers a model weighed, and which SAE features push for each.

A feature's push is measured, not estimated: remove it at the last prompt token, run the rest of the model,
and see how far the answer's first token falls against its rival's.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rivalry.answering.lens import opening_tokens, promoted_tokens
from rivalry.answering.model import Model
from rivalry.answering.steering import logit_shifts
from rivalry.answering.texts import Answer
from rivalry.answering.tracing import continue_from
from rivalry.questions.grading import same_answer
from rivalry.questions.sources import load_questions
from rivalry.results.detector_card import FeatureLabels
from rivalry.sae.sae import Sae

_OPENINGS = 5
_CANDIDATES = 3
_NAMED = 3
_TRIED = 64
_EXAMPLES = 3


@dataclass(frozen=True)
class Feature:
    """An SAE feature that pushes for an answer."""

    layer: int
    feature: int
    activation: float
    push: float
    """The logits of lead that the answer loses without it."""
    promotes: list[str]
    fires_on: list[str]
    """The fitting questions on which it is strongest, where quoting them is allowed."""


@dataclass(frozen=True)
class Candidate:
    """An answer that the model weighed."""

    answer: str
    probability: float
    first_token: int
    features: list[Feature]


def label_features(sae: Sae, states: np.ndarray, texts: Sequence[str], first_tokens: np.ndarray) -> FeatureLabels:
    """The questions on which each feature is strongest, and the tokens with which answers may open."""
    columns = sae.measure(states)[0].tocsc()
    examples = {}
    for feature in np.flatnonzero(np.diff(columns.indptr)).tolist():
        entries = slice(*columns.indptr[feature : feature + 2])
        strongest = columns.indices[entries][np.argsort(-columns.data[entries])[:_EXAMPLES]]
        examples[feature] = [texts[row] for row in strongest]
    return FeatureLabels(fires_on=examples, openings=np.unique(first_tokens).tolist())


def public_labels(model: Model) -> FeatureLabels:
    """Labels that owe nothing to the fitting questions: the built-in set says how answers may open."""
    answers = (question.answers[0] for question in load_questions("facts").questions)
    return FeatureLabels(fires_on={}, openings=opening_tokens(model, answers))


class Explainer:
    """With no SAE, it gives the answers that the model weighed, and names no features."""

    def __init__(self, model: Model, sae: Sae | None, layer: int, labels: FeatureLabels) -> None:
        self._model, self.sae, self.layer, self._labels = model, sae, layer, labels

    def explain(
        self, questions: Sequence[dict[str, str]], first_tokens: np.ndarray, states: np.ndarray, quote: bool
    ) -> list[list[Candidate]]:
        """The model's own answer first, then its rivals. first_tokens [questions, n] starts with its own."""
        openings = first_tokens[:, :_OPENINGS]
        continued = continue_from(self._model, questions, openings)
        places = [_distinct(answers, fields["question"]) for answers, fields in zip(continued, questions, strict=True)]
        named = self._features(self.sae, questions, openings, states, places, quote) if self.sae else {}
        return [
            [
                Candidate(answers[at].text, answers[at].probability, int(openings[row, at]), named.get((row, at), []))
                for at in places[row]
            ]
            for row, answers in enumerate(continued)
        ]

    def _features(
        self,
        sae: Sae,
        questions: Sequence[dict[str, str]],
        openings: np.ndarray,
        states: np.ndarray,
        places: list[list[int]],
        quote: bool,
    ) -> dict[tuple[int, int], list[Feature]]:
        """Those that push hardest for each candidate, by its question's row and its place among the openings."""
        decoder, activations = sae.decoder, sae.encode(states)
        sizes = activations * np.linalg.norm(decoder, axis=1)
        tried = np.argsort(-sizes, axis=1)[:, : np.clip((sizes > 0).sum(axis=1).max(), 1, _TRIED)]
        strengths = np.take_along_axis(activations, tried, axis=1)
        removals = -((strengths * sae.scales(states)[:, None])[..., None] * decoder[tried]).transpose(1, 0, 2)
        shifts = logit_shifts(self._model, questions, self.layer, removals, openings)

        examples = self._labels.fires_on if quote else {}
        found = {}
        for row, candidates in enumerate(places):
            for place in candidates:
                opponent = candidates[0] if place or len(candidates) == 1 else candidates[1]
                pushes = shifts[row, :, opponent] - shifts[row, :, place]
                named = [n for n in np.argsort(-pushes)[:_NAMED] if pushes[n] > 0]
                features = tried[row, named].tolist()
                promoted = promoted_tokens(self._model, decoder[features], self._labels.openings)
                found[row, place] = [
                    Feature(
                        self.layer,
                        feature,
                        float(strengths[row, n]),
                        float(pushes[n]),
                        tokens,
                        examples.get(feature, []),
                    )
                    for n, feature, tokens in zip(named, features, promoted, strict=True)
                ]
        return found


def _distinct(answers: Sequence[Answer], question: str) -> list[int]:
    """The places of the first few answers that say different things."""
    places = [0]
    for place, answer in enumerate(answers):
        is_new = not any(same_answer(answer.text, answers[kept].text, question) for kept in places)
        if place and is_new and any(map(str.isalnum, answer.text)):
            places.append(place)
    return places[:_CANDIDATES]
