"""What can be said of a named feature at once: where in the text it fires, and which answers it goes with."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from rivalry.answering.contest import MOST_UNEXPLAINED
from rivalry.explore.subject import Subject
from rivalry.results.contest import ContestResult
from rivalry.sae.sae import Sae

_STRONGEST, _ANSWERS = 20, 3


@dataclass(frozen=True)
class Meaning:
    activations: list[float]
    """At each of the contest's tokens."""
    page: str | None
    """On Neuronpedia."""
    answers: list[tuple[str, int]]
    """Those that recur among the study's questions on whose last token it is strongest, with their counts."""


def activations_in(sae: Sae, states: np.ndarray) -> np.ndarray:
    """[tokens, features], and 0 at a token that the SAE does not describe."""
    return sae.encode(states) * (sae.errors(states)[1] <= MOST_UNEXPLAINED)[:, None]


def meanings(subject: Subject, contest: ContestResult) -> dict[tuple[int, int], Meaning]:
    """By layer and feature."""
    if contest.features.empty:
        return {}
    named = contest.features.groupby("layer")["feature"].unique()
    # The first token is an attention sink, for which no SAE is made.
    (reading,) = subject.model.read([contest.token_ids], list(named.index), positions=slice(1, None), log_probs=False)
    study, found = subject.study, {}
    for layer, features in named.items():
        in_text, page = activations_in(subject.saes[layer], reading.states[layer]), subject.neuronpedia.get(layer)
        in_study = study.features(layer)[:, features].toarray().T if study else np.zeros((len(features), 0))
        for feature, strengths in zip(features, in_study, strict=True):
            rows = np.argsort(-strengths, kind="stable")[: min(_STRONGEST, np.count_nonzero(strengths > 0))]
            counts = Counter(study.questions["answer"].iloc[rows] if study else ()).most_common(_ANSWERS)
            recurring = [(answer, count) for answer, count in counts if count > 1]
            found[layer, feature] = Meaning([0, *in_text[:, feature].tolist()], page and f"{page}/{feature}", recurring)
    return found
