"""Traced answers as arrays, and the cache that spares a second fit the model's work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rivalry import progress
from rivalry.answering.model import Model
from rivalry.answering.tracing import PLACES, Trace, trace
from rivalry.store.digests import digest
from rivalry.store.files import FORMAT, cache_root
from rivalry.store.stages import Stage, Stages
from rivalry.workers.local import Workers, in_shards

_DEPTHS = (0.25, 0.4, 0.55, 0.67, 0.8, 0.92)
_SHARD = 1000


def probed_layers(depth: int) -> list[int]:
    return sorted({max(round(share * depth) - 1, 0) for share in _DEPTHS})


@dataclass(frozen=True)
class Evidence:
    table: pd.DataFrame
    """A row for each answer: its text, and its steps' probabilities."""
    directions: np.ndarray
    """[answers, places, layers, width], at a root mean square of 1, which half precision holds for any model."""
    sizes: np.ndarray
    """[answers, places, layers]: the root mean square that was taken out."""

    def __len__(self) -> int:
        return len(self.table)

    def rows(self, chosen: np.ndarray) -> "Evidence":
        return Evidence(self.table.iloc[chosen].reset_index(drop=True), self.directions[chosen], self.sizes[chosen])

    def states(self, place: str, layer_place: int) -> np.ndarray:
        at = (slice(None), PLACES.index(place), layer_place)
        return self.directions[at] * self.sizes[at][:, None]


def from_traces(traces: Sequence[Trace]) -> Evidence:
    states = np.stack([each.states for each in traces])
    sizes = np.sqrt(np.square(states).mean(axis=-1)) + 1e-12
    rows = [
        {
            "answer": each.answer.text,
            "softmax_confidence": each.answer.confidence,
            "answer_probability": each.answer.probability,
            "prompt_tokens": each.prompt_tokens,
            "length": each.length,
            "tokens": each.tokens,
            "probabilities": each.probabilities,
            "entropies": each.entropies,
            "runners_up": each.top_probabilities[:, 1],
            "first_tokens": each.top_tokens[0],
            "first_probabilities": each.top_probabilities[0],
        }
        for each in traces
    ]
    return Evidence(pd.DataFrame(rows), (states / sizes[..., None]).astype(np.float16), sizes)


def gather(
    get_workers: Callable[[], Workers], fields: Sequence[dict[str, str]], layers: list[int], source: dict[str, Any]
) -> Evidence:
    """Trace each question's greedy answer. `source` names the model and prompt for the cache."""
    stages = Stages(cache_root() / "traces" / digest(FORMAT, source, layers))
    shards = {digest(shard): shard for shard in in_shards(fields, _SHARD)}
    with stages.locked(wait=True):  # another fit may be using the same cache
        if missing := {name: shard for name, shard in shards.items() if not stages.holds(name)}:
            workers, jobs = get_workers(), (partial(_trace_shard, shard=own, layers=layers) for own in missing.values())
            with progress.bar("Answering questions", sum(map(len, missing.values()))) as advance:
                stages.write(missing, workers.map(jobs, advance))
        parts = list(map(stages.read, shards))
    table = pd.concat([part.tables["answers"] for part in parts], ignore_index=True)
    return Evidence(table, *(np.concatenate([part.arrays[name] for part in parts]) for name in ("directions", "sizes")))


def _trace_shard(model: Model, shard: Sequence[dict[str, str]], layers: list[int], advance: progress.Advance) -> Stage:
    found = from_traces(trace(model, shard, layers, advance=advance))
    return Stage(tables={"answers": found.table}, arrays={"directions": found.directions, "sizes": found.sizes})
