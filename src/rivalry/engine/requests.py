"""From a call's texts and settings to checked branches."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rivalry.engine.checkpoint import Checkpoint
from rivalry.engine.interventions import Add, Clamp, Intervention, resolve, whole_number
from rivalry.engine.records import Request, Stop, Text
from rivalry.errors import RivalryError
from rivalry.stats.streams import random_stream


def as_requests(texts: Iterable[Text | Request]) -> list[Request]:
    if isinstance(texts, str | Request | Mapping):
        raise RivalryError("Give a list of texts. For one text, that is [text].")
    requests = [text if isinstance(text, Request) else Request(text) for text in texts]
    if any(isinstance(request.text, Mapping | int) for request in requests):
        raise RivalryError("Give a list of texts. For one conversation or one list of token ids, that is [text].")
    return requests


def unforced(requests: list[Request]) -> list[Request]:
    if any(len(request.forced) for request in requests):
        raise RivalryError("Only a generation takes forced tokens. To read them, put them at the end of the text.")
    return requests


def setting[T](of_request: T | None, of_call: T) -> T:
    return of_call if of_request is None else of_request


def positive(value: Any, name: str) -> int:
    if (number := whole_number(value, name)) < 1:
        raise RivalryError(f"{name} must be 1 or more, not {number}.")
    return number


def checked_layers(checkpoint: Checkpoint, layers: int | Iterable[int]) -> list[int]:
    listed = [whole_number(layer, "A layer") for layer in (layers if isinstance(layers, Iterable) else [layers])]
    for layer in listed:
        checkpoint.check_layer(layer)
    return list(dict.fromkeys(listed))


def checked_stop(stop: Stop) -> Stop:
    strings = () if callable(stop) else (stop,) if isinstance(stop, str) else tuple(stop)
    if not all(isinstance(each, str) and each for each in strings):
        raise RivalryError(f"stop takes strings that aren't empty, or a function, not {stop!r:.60}.")
    return stop if callable(stop) else strings


class Placer:
    """Finds where interventions fall. A sweep names each one for many texts, and it is checked once."""

    def __init__(self, checkpoint: Checkpoint, of_call: Iterable[Intervention], last_block: int | None = None) -> None:
        self._checkpoint, self._of_call = checkpoint, _listed(of_call)
        self._last_block = math.inf if last_block is None else last_block
        self._has_effect: dict[Intervention, bool] = {}

    def place(self, request: Request, given: int, longest: int) -> list[tuple[Intervention, Any]]:
        """Those that can change a result, each with its positions."""
        placed = []
        for each in (*self._of_call, *_listed(request.interventions)):
            if each not in self._has_effect:
                self._has_effect[each] = self._check(each)
            positions = resolve(each.positions, given, longest)
            if positions and self._has_effect[each]:
                placed.append((each, positions if isinstance(positions, range) else frozenset(positions)))
        return placed

    def _check(self, intervention: Intervention) -> bool:
        checkpoint = self._checkpoint
        checkpoint.check_layer(intervention.layer)
        if intervention.width != checkpoint.width:
            what = "A steering vector" if isinstance(intervention, Add) else "The SAE"
            raise RivalryError(f"{what} has the width {intervention.width}, and the model's is {checkpoint.width}.")
        # A zero vector is left out, so that it shares the unsteered nodes and rounding can't part the two.
        return intervention.layer <= self._last_block and (
            isinstance(intervention, Clamp) or bool(intervention.vector.numpy().any())
        )


def _listed(interventions: Any) -> Sequence[Intervention]:
    listed = list(interventions) if hasattr(interventions, "__iter__") else [interventions]
    for each in listed:
        if not isinstance(each, Intervention):
            raise RivalryError(f"An intervention is an Add or a Clamp, not {each!r:.60}.")
    return listed


class Randomness:
    """Each text's random numbers. They ignore which other texts are asked, and a repeat gets new ones.

    A text gets the same numbers under each intervention, so a sweep's samples differ by the intervention alone.
    """

    def __init__(self, seed: int) -> None:
        self._seed = whole_number(seed, "seed")
        self._seen: Counter[tuple] = Counter()

    def uniforms(
        self, request: Request, tokens: tuple[int, ...], temperature: float, samples: int, steps: int
    ) -> Iterator[np.ndarray | None]:
        """For each sample, a number for each step, or None if it is greedy."""
        if not 0 <= temperature < math.inf:
            raise RivalryError(f"temperature must be 0 or more, not {temperature}.")
        if not temperature:
            if samples > 1:
                raise RivalryError("Several samples need a temperature above 0: greedy ones would all be the same.")
            return iter([None])
        key = (tokens, *_listed(request.interventions))
        repeat = [self._seen[key]] if self._seen[key] else []
        self._seen[key] += 1
        return iter(random_stream(self._seed, tokens, *repeat).random((steps, samples)).T)
