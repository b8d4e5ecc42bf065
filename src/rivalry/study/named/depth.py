"""At what depth a contest is settled: the layer from which its winner stays ahead, by the logit lens."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from rivalry import progress
from rivalry.answering.contest import Fork
from rivalry.answering.lens import logits_by_layer
from rivalry.answering.model import Model
from rivalry.results.named import Depth
from rivalry.stats.shared_answers import share
from rivalry.store.stages import Stage
from rivalry.study.named.effects import answers_of
from rivalry.study.named.pushes import Arena
from rivalry.workers.local import in_shards

_SHARD = 20


def settling(arena: Arena) -> Stage[Depth]:
    """At every block of the model, and not only those with an SAE."""
    forks = [each.fork() for each in arena.spelled]
    with progress.bar("Following leads", len(forks)) as advance:
        jobs = (partial(_leads, forks=shard) for shard in in_shards(forks, _SHARD))
        leads = np.concatenate(list(arena.setup.workers.map(jobs, advance)))
    settled = np.logical_and.accumulate(leads[:, ::-1] > 0, axis=1)[:, ::-1]
    answers = answers_of(arena.contests)
    table = pd.DataFrame([{"layer": layer, **share(hits[None], answers)} for layer, hits in enumerate(settled.T)])

    def first_with(least: float) -> int | None:
        return next(iter(table["layer"][table["effect"] >= least].tolist()), None)

    values = Depth(contests=len(forks), half_by=first_with(0.5), settled_by=first_with(0.75))
    return Stage(values, {"named_depth": table})


def _leads(model: Model, forks: Sequence[Fork], advance: progress.Advance) -> np.ndarray:
    """[forks, layers]: the winner's lead at the token where the two answers part."""
    leads = [logits_by_layer(model, fork.text, [fork.first[0], fork.second[0]]) @ [1, -1] for fork in forks]
    advance(len(forks))
    return np.array(leads)
