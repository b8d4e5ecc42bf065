"""At what depth a contest is settled: the layer from which its winner stays ahead, by the logit lens."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from rivalry import progress
from rivalry.answering.contest import Fork
from rivalry.answering.lens import leads_by_layer
from rivalry.answering.model import Model
from rivalry.results.named import Depth
from rivalry.stats.shared_answers import share
from rivalry.store.stages import Stage
from rivalry.study.named.effects import answers_of
from rivalry.study.named.pushes import Arena
from rivalry.workers.local import in_shards

_SHARD = 100


def settling(arena: Arena) -> Stage[Depth]:
    """At every block of the model, and not only those with an SAE."""
    forks = [each.fork() for each in arena.spelled]
    with progress.bar("Following leads", len(forks)) as advance:
        jobs = (partial(_leads, forks=shard) for shard in in_shards(forks, _SHARD))
        leads = np.concatenate(list(arena.setup.workers.map(jobs, advance)))
    settled = np.logical_and.accumulate(leads[:, ::-1] > 0, axis=1)[:, ::-1]
    answers = answers_of(arena.contests)
    table = pd.DataFrame([{"layer": layer, **share(hits[None], answers)} for layer, hits in enumerate(settled.T)])
    turned = settled[:, -1] & ~settled[:, 0]
    layers = np.quantile(settled[turned].argmax(axis=1), [0.25, 0.5, 0.75], method="lower") if turned.any() else ()
    values = Depth(
        contests=len(forks),
        ahead_throughout=int(settled[:, 0].sum()),
        turned=int(turned.sum()),
        quartiles=list(map(int, layers)),
    )
    return Stage(values, {"named_depth": table})


def _leads(model: Model, forks: Sequence[Fork], advance: progress.Advance) -> np.ndarray:
    """[forks, layers]: the winner's lead at the token where the two answers part."""
    leads = leads_by_layer(model, [fork.text for fork in forks], [(fork.first[0], fork.second[0]) for fork in forks])
    advance(len(forks))
    return leads
