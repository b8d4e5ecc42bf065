"""Traced answers as arrays, and the cache that spares a second fit the model's work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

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
    """Six layers, spread over a model's depth."""
    return sorted({max(round(share * depth) - 1, 0) for share in _DEPTHS})


@dataclass(frozen=True)
class Evidence:
    """Answers and their states. Every choice of rows shares one copy of the states, which may take gigabytes."""

    table: pd.DataFrame
    """A row for each answer: its text, and its steps' probabilities. Its index is the answer's row in the arrays."""
    all_directions: np.ndarray
    """[all answers, places, layers, width], at a root mean square of 1, which half precision holds for any model."""
    all_sizes: np.ndarray
    """[all answers, places, layers]: the root mean square that was taken out."""

    def __len__(self) -> int:
        return len(self.table)

    @property
    def sites(self) -> list[tuple[int, ...]]:
        """Each place in the text with each layer, both by their index."""
        return list(np.ndindex(self.all_directions.shape[1:3]))

    def rows(self, chosen: np.ndarray | slice) -> "Evidence":
        """Some of the answers."""
        return Evidence(self.table.iloc[chosen], self.all_directions, self.all_sizes)

    def plus(self, other: "Evidence") -> "Evidence":
        """These answers, and then others that were gathered into the same arrays."""
        return Evidence(pd.concat([self.table, other.table]), self.all_directions, self.all_sizes) if other else self

    def directions(self, place: int, layer_place: int) -> np.ndarray:
        """[answers, width] at one site, without their sizes."""
        return self.all_directions[self.table.index, place, layer_place]

    def states(self, place: str, layer_place: int) -> np.ndarray:
        """[answers, width] at one site."""
        site = PLACES.index(place), layer_place
        return self.directions(*site) * self.all_sizes[self.table.index, *site][:, None]


def from_traces(traces: Sequence[Trace]) -> Evidence:
    """Traces as a table and arrays."""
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
            "first_probabilities": each.top_probabilities[0],
        }
        for each in traces
    ]
    return Evidence(pd.DataFrame(rows), (states / sizes[..., None]).astype(np.float16), sizes)


class Gatherer:
    """Traces greedy answers, in any number of calls, into one pair of arrays.

    `source` names the model and prompt for the cache. `capacity` is the most answers that it will be asked for.
    """

    def __init__(self, get_workers: Callable[[], Workers], layers: list[int], source: str, capacity: int) -> None:
        self._get_workers, self._layers, self._capacity = get_workers, layers, capacity
        self._stages = Stages(cache_root() / "traces" / digest(FORMAT, source, layers))
        self._arrays: dict[str, np.ndarray] = {}
        self._filled = 0

    def gather(
        self, fields: Sequence[dict[str, str]], title: str, on_answers: Callable[[list[str]], None] | None = None
    ) -> Evidence:
        """`on_answers` gets the answers of each shard, in order, as soon as they are known."""
        stages, shards = self._stages, [(digest(shard), shard) for shard in in_shards(fields, _SHARD)]
        tables: list[pd.DataFrame] = []
        with stages.locked(wait=True):  # another fit may be using the same cache
            missing = {name: shard for name, shard in shards if not stages.holds(name)}
            jobs = [partial(_trace_shard, shard=shard, layers=self._layers) for shard in missing.values()]
            workers = self._get_workers() if jobs else None
            with progress.bar(title, sum(map(len, missing.values()))) as advance:
                traced = workers.map(jobs, advance) if workers else iter(())
                for name, _ in shards:
                    if missing.pop(name, None):
                        stages.write([name], islice(traced, 1))
                    tables.append(self._keep(stages.read(name)))
                    if on_answers:
                        on_answers(tables[-1]["answer"].tolist())
        table = pd.concat(tables) if tables else pd.DataFrame({"answer": []}, index=np.arange(0))
        return Evidence(table, self._arrays["directions"], self._arrays["sizes"])

    def _keep(self, part: Stage) -> pd.DataFrame:
        """Its table, indexed by the rows that its states now have."""
        table = part.tables["answers"]
        rows = np.arange(len(table)) + self._filled
        for key, array in part.arrays.items():
            if key not in self._arrays:
                self._arrays[key] = np.empty((self._capacity, *array.shape[1:]), array.dtype)
            self._arrays[key][rows] = array
        self._filled += len(table)
        return table.set_index(rows)


def _trace_shard(model: Model, shard: Sequence[dict[str, str]], layers: list[int], advance: progress.Advance) -> Stage:
    found = from_traces(trace(model, shard, layers, advance=advance))
    return Stage(tables={"answers": found.table}, arrays={"directions": found.all_directions, "sizes": found.all_sizes})
