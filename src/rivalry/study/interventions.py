"""Steering many questions, in shards that the workers share."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from rivalry import progress
from rivalry.study.setup import Setup

T = TypeVar("T")
_ANSWERS_A_SHARD = 3000


def steer_in_shards(
    setup: Setup, title: str, work: Callable[..., T], questions: list, layer: int, vectors: np.ndarray, **options: Any
) -> list[T]:
    """Each shard's result. `vectors` is [v, width], or [v, questions, width] where each question has its own."""
    size, workers = max(1, _ANSWERS_A_SHARD // len(vectors)), setup.workers
    shards = (slice(start, start + size) for start in range(0, len(questions), size))
    jobs = (
        partial(
            work,
            questions=questions[shard],
            layer=layer,
            vectors=vectors[:, shard] if vectors.ndim == 3 else vectors,
            **options,
        )
        for shard in shards
    )
    with progress.bar(title, len(questions)) as advance:
        return list(workers.map(jobs, advance))
