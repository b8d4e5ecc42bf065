"""Steering many questions, in shards that the workers share."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np

from rivalry import progress
from rivalry.answering.model import Model
from rivalry.answering.steering import Steered, steer
from rivalry.study.setup import Setup
from rivalry.workers.local import in_shards

_ANSWERS_A_SHARD = 3000


def steer_in_shards(
    setup: Setup, title: str, questions: list, layer: int, vectors: Sequence[np.ndarray], every_token: bool = True
) -> list[Steered]:
    """Each question under its own `vectors`."""
    answers = len(questions) + sum(map(len, vectors))
    size = max(1, _ANSWERS_A_SHARD * len(questions) // answers)
    jobs = (
        partial(steer, questions=asked, layer=layer, vectors=added, every_token=every_token)
        for asked, added in zip(in_shards(questions, size), in_shards(vectors, size), strict=True)
    )
    with progress.bar(title, answers) as advance:
        return list(chain(*setup.workers.map(jobs, advance)))


def flips_in_shards(setup: Setup, title: str, questions: list, layer: int, vectors: np.ndarray) -> np.ndarray:
    """[vectors, questions], as `Model.flips` gives."""
    shards = in_shards(questions, max(1, _ANSWERS_A_SHARD // len(vectors)))
    jobs = (partial(Model.flips, questions=shard, layer=layer, vectors=vectors) for shard in shards)
    with progress.bar(title, len(questions)) as advance:
        return np.hstack(list(setup.workers.map(jobs, advance)))
