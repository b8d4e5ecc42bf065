"""Directions that lead from a contest's first answer to its second."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rivalry.answering.model import Model
from rivalry.engine.interventions import Add
from rivalry.errors import RivalryError
from rivalry.explore.steering import fork_of, prompt_ids
from rivalry.results.contest import ContestResult
from rivalry.results.run import Run
from rivalry.sae.sae import Sae
from rivalry.stats.measures import unit
from rivalry.study.named.features import directions

_FEATURES_A_SIDE = 32


@dataclass(frozen=True, eq=False)
class Axis:
    """It is added from the prompt's last token until the two answers part, as in a study."""

    layer: int
    vector: np.ndarray
    """As long as the state where the answers part."""
    positions: slice

    def at(self, strength: float) -> Add:
        """A push of that share of the state's length: to the second answer, or if negative to the first."""
        return Add(self.layer, strength * self.vector, self.positions)


def feature_axis(model: Model, contest: ContestResult, sae: Sae) -> Axis:
    """Made of the features that are active where the answers part, each by its estimated push."""
    state, gradient = _at_the_fork(model, contest, sae.layer)
    pushes = sae.encode(state) * (sae.decoder @ gradient)
    order = pushes.argsort(kind="stable")
    strongest = np.union1d(order[:_FEATURES_A_SIDE], order[-_FEATURES_A_SIDE:])
    return _axis(contest, sae.layer, pushes[strongest] @ unit(sae.decoder[strongest]), state)


def gradient_axis(model: Model, contest: ContestResult, layer: int) -> Axis:
    """The steepest way from one answer to the other. It needs no SAE."""
    state, gradient = _at_the_fork(model, contest, layer)
    return _axis(contest, layer, gradient, state)


def study_axis(model: Model, contest: ContestResult, sae: Sae, study: Run) -> Axis:
    """Made of the features that go with each answer on the study's questions. No gradient is used."""
    if (features := answer_features(study, contest, sae.layer)) is None:
        raise RivalryError(f"The study names no features for one of these answers at layer {sae.layer}.")
    vectors = directions(features, sae.decoder)
    first, second = (unit(vectors[each.text.strip()]) for each in contest.answers[:2])
    (reading,) = model.read([contest.token_ids], sae.layer, positions=[-1], log_probs=False)
    return _axis(contest, sae.layer, second - first, reading.states[sae.layer][0])


def answer_features(study: Run, contest: ContestResult, layer: int) -> pd.DataFrame | None:
    """The study's rows for the two answers. None unless both recur in it."""
    if (table := study.tables.get("answer_features")) is None or table.empty:
        return None
    found = table[(table["layer"] == layer) & table["answer"].isin([each.text.strip() for each in contest.answers[:2]])]
    return found if found["answer"].nunique() == 2 else None


def _at_the_fork(model: Model, contest: ContestResult, layer: int) -> tuple[np.ndarray, np.ndarray]:
    """The state, and the gradient of the second answer's lead."""
    fork = fork_of(contest)
    found = model.attribute(fork.text, (fork.second, fork.first), layer)
    return found.states[layer][-1], found.gradients[layer][-1]


def _axis(contest: ContestResult, layer: int, direction: np.ndarray, state: np.ndarray) -> Axis:
    positions = slice(len(prompt_ids(contest)) - 1, len(contest.token_ids))
    return Axis(layer, unit(direction) * np.linalg.norm(state), positions)
