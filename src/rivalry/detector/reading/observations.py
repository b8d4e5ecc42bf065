"""The observer's work on a whole log. The cache keeps it, so a fit resumes, and its memory does not grow with the log."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rivalry import progress
from rivalry.detector.reading.observer import Observed, Observer
from rivalry.errors import RivalryError
from rivalry.questions.conversations import Turn
from rivalry.store.digests import digest
from rivalry.store.files import FORMAT, cache_root
from rivalry.store.stages import Stage, Stages
from rivalry.workers.local import Workers, in_shards

_SHARD = 32

Pair = tuple[list[Turn], str]
"""A conversation and its response."""


class Stored(NamedTuple):
    """A response that the observer has read."""

    observed: Callable[[], Observed]
    origins: np.ndarray
    """[tokens, 2]: where each lies in the response."""


def observe_log(workers: Workers, pairs: Sequence[Pair], source: str) -> list[Stored | str]:
    """For each pair, where its observation lies, or why it has none. `source` names the observer for the cache."""
    stages = Stages(cache_root() / "observations" / digest(FORMAT, source))
    shards = [(digest(shard), shard) for shard in in_shards(pairs, _SHARD)]
    with stages.locked(wait=True):  # another fit may be using the same cache
        missing = {name: shard for name, shard in shards if not stages.holds(name)}
        if missing:
            with progress.bar("Reading responses", sum(map(len, missing.values()))) as advance:
                stages.write(missing, workers.map([partial(_observe, shard=s) for s in missing.values()], advance))
    found: list[Stored | str] = []
    for name, _ in shards:
        start = 0
        for count in stages.read(name, arrays=False).values:
            if isinstance(count, str):
                found.append(count)
                continue
            rows, start = slice(start, start + count), start + count
            found.append(Stored(partial(_read, stages, name, rows), *stages.read_rows(name, ["origins"], rows)))
    return found


def _read(stages: Stages, name: str, rows: slice) -> Observed:
    return Observed(*stages.read_rows(name, Observed._fields, rows))


def _observe(observer: Observer, shard: Sequence[Pair], advance: progress.Advance) -> Stage[list[int | str]]:
    """Its values are each response's number of tokens, or why it could not be read."""
    exchanges, counts = [], list[int | str]()
    for turns, response in shard:
        try:
            exchanges.append(observer.prepare(turns, response))
            counts.append(len(exchanges[-1].response_ids))
        except RivalryError as error:
            counts.append(str(error))
    columns = (
        [*zip(*observer.observe(exchanges), strict=True), [each.origins for each in exchanges]] if exchanges else []
    )
    advance(len(shard))
    return Stage(counts, arrays=dict(zip([*Observed._fields, "origins"], map(np.concatenate, columns), strict=False)))
