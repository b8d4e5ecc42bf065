"""Interventions as the tree sees them. An edit is the number of all that is done at one token, in order."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from rivalry.engine.interventions import Add, Clamp, Features, Intervention
from rivalry.engine.transfers import send

UNEDITED = 0
NO_LAYER = -1

Turn = tuple[int, Features | None]
"""A place in the order of a token's interventions, and the SAE if they are clamps."""


class Edits:
    """The edits that can be made of some interventions. Tokens with the same ones get the same number."""

    def __init__(self, interventions: Sequence[Intervention]) -> None:
        self.layers = sorted({each.layer for each in interventions})
        self.top_layers = [NO_LAYER]
        """For each edit, the highest layer that it touches."""
        self._interventions: list[tuple[Intervention, ...]] = [()]
        self._numbers = {self._interventions[UNEDITED]: UNEDITED}
        adds = dict.fromkeys(each for each in interventions if isinstance(each, Add))
        self._vector_rows = {add: row for row, add in enumerate(adds)}
        self._vectors_by_device: dict[torch.device, Tensor] = {}
        self._turns: dict[tuple[int, int], list[tuple[Turn, Intervention]]] = {}

    def number(self, interventions: tuple[Intervention, ...]) -> int:
        if (edit := self._numbers.get(interventions)) is None:
            edit = self._numbers[interventions] = len(self._interventions)
            self._interventions.append(interventions)
            self.top_layers.append(max(each.layer for each in interventions))
        return edit

    def below(self, edit: int, layer: int) -> int:
        """The edit without what it does at `layer` and above."""
        return self.number(tuple([each for each in self._interventions[edit] if each.layer < layer]))

    def apply(self, layer: int, edits: np.ndarray, states: Tensor) -> Tensor:
        """A block's output [rows, width], with each row's edit made.

        A row's interventions take turns in their order, and all rows take a turn together. Clamps of one SAE
        that follow each other share a turn, so that none of them sees another's effect.
        """
        turns: dict[Turn, list] = defaultdict(list)
        for row, edit in enumerate(edits.tolist()):
            if (edit, layer) not in self._turns:
                self._turns[edit, layer] = _in_turns(each for each in self._interventions[edit] if each.layer == layer)
            for turn, each in self._turns[edit, layer]:
                turns[turn].append((row, each))
        for (_, sae), entries in sorted(turns.items(), key=lambda turn: turn[0][0]):
            states = self._add(states, entries) if sae is None else _clamp(states, sae, entries)
        return states

    @cached_property
    def _vectors(self) -> Tensor:
        return torch.stack([add.vector for add in self._vector_rows])

    def _add(self, states: Tensor, entries: list[tuple[int, Add]]) -> Tensor:
        if states.device not in self._vectors_by_device:
            self._vectors_by_device[states.device] = send(self._vectors, states.device).to(states.dtype)
        listed = [row for row, _ in entries], [self._vector_rows[add] for _, add in entries]
        rows, vectors = send(np.array(listed), states.device)
        return states.index_add(0, rows, self._vectors_by_device[states.device][vectors])


def _in_turns(interventions: Iterable[Intervention]) -> list[tuple[Turn, Intervention]]:
    groups = groupby(interventions, lambda each: getattr(each, "sae", None))
    return [((place, sae), each) for place, (sae, group) in enumerate(groups) for each in group]


def _clamp(states: Tensor, sae: Features, entries: list[tuple[int, Clamp]]) -> Tensor:
    last_values = {(row, clamp.feature): clamp.value for row, clamp in entries}
    rows, features = torch.tensor(list(last_values)).T
    values = torch.tensor(list(last_values.values()), dtype=torch.float32)
    distinct, places = rows.unique(return_inverse=True)
    edited = send(distinct, states.device)
    return states.index_copy(0, edited, sae.clamp(states[edited].float(), places, features, values).to(states.dtype))
