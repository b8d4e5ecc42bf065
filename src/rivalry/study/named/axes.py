"""The axis from a contest's winner to another answer, in an SAE's features. There are two ways to find them."""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from itertools import chain

import numpy as np

from rivalry import progress
from rivalry.answering.contest import Fork
from rivalry.answering.model import Model
from rivalry.stats.measures import unit
from rivalry.study.named import features
from rivalry.study.named.features import Shares
from rivalry.study.named.pushes import Arena
from rivalry.workers.local import in_shards

_FOLDS = 10
_GRADIENTS_A_SHARD = 20


class RecurringAxes:
    """From the features that go with each answer on other questions."""

    def __init__(self, arena: Arena, shares: Shares) -> None:
        self._arena, self._width = arena, arena.setup.checkpoint.width
        self._decoder = lru_cache(1)(lambda layer, seed: arena.setup.sae(layer, seed).decoder)
        self._directions = lru_cache(1)(self._find_directions)  # each role asks for the same
        # A contest of the choosing half is left out of the questions that give it its features.
        folds = np.where(np.isin(arena.rows, shares.rows), arena.rows % _FOLDS, -1)
        self._folds = [(folds == fold, shares.only(shares.rows % _FOLDS != fold)) for fold in np.unique(folds)]

    def __call__(self, layer: int, seed: int, count: int, role: str) -> np.ndarray:
        """[contests, width]: to the answer in `role`, by up to `count` features an answer of the SAE `seed`."""
        return self._between(self._directions(layer, seed, count), role)

    def _find_directions(self, layer: int, seed: int, count: int) -> list[dict[str, np.ndarray]]:
        activations, decoder = self._arena.survey.seeds[seed][layer].features, self._decoder(layer, seed)
        chosen = (features.answer_features(shares, activations, count) for _, shares in self._folds)
        return [features.directions(each, decoder) for each in chosen]

    def mean_states(self, layer: int) -> np.ndarray:
        """[contests, width]: to the loser, by the states themselves."""
        states = self._arena.survey.layers[layer].states()
        return self._between([features.mean_states(shares, states) for _, shares in self._folds], "loser")

    def _between(self, by_fold: list[dict[str, np.ndarray]], role: str) -> np.ndarray:
        contests = self._arena.contests
        found = np.zeros((len(contests), self._width))
        for (places, _), vectors in zip(self._folds, by_fold, strict=True):
            found[places] = features.axes(vectors, contests["winner"][places], contests[role][places], self._width)
        return found


class OwnAxes:
    """From the features that are active on the prompt itself, each by its push as `explain` estimates it."""

    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._sae = lru_cache(1)(lambda layer, seed: arena.setup.sae(layer, seed))
        self._gradients = cache(self._take_gradients)

    def __call__(self, layer: int, seed: int, count: int, role: str) -> np.ndarray:
        """[contests, width]: to the answer in `role`, by up to `count` features a side of the SAE `seed`."""
        sae, place = self._sae(layer, seed), self._arena.setup.layers.index(layer)
        states, gradients = self._gradients(role)[:, place].swapaxes(0, 1)
        pushes = sae.encode(states) * (gradients @ sae.decoder.T)
        ranks = pushes.argsort(axis=1, kind="stable").argsort(axis=1)
        pushes[(ranks >= count) & (ranks < sae.n_features - count)] = 0
        return pushes @ unit(sae.decoder)

    def _take_gradients(self, role: str) -> np.ndarray:
        setup, forks = self._arena.setup, [each.fork(role) for each in self._arena.spelled]
        jobs = (partial(_at_forks, forks=shard, layers=setup.layers) for shard in in_shards(forks, _GRADIENTS_A_SHARD))
        with progress.bar("Reading own contests", len(forks)) as advance:
            return np.array(list(chain(*setup.workers.map(jobs, advance))))


Axes = RecurringAxes | OwnAxes


def _at_forks(model: Model, forks: Sequence[Fork], layers: list[int], advance: progress.Advance) -> list[np.ndarray]:
    """For each, [layers, 2, width]: the state where the answers part, and the gradient of the second's lead."""
    found = []
    for fork in forks:
        lead = model.attribute(fork.text, (fork.second, fork.first), layers)
        found.append(np.array([(lead.states[layer][-1], lead.gradients[layer][-1]) for layer in layers]))
        advance(1)
    return found
