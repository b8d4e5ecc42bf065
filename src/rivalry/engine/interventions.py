"""What can be done to a block's output, and at which tokens."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, SupportsIndex

import numpy as np
import torch
from torch import Tensor

from rivalry.errors import RivalryError, first_line

Positions = int | Sequence[int] | np.ndarray | slice | None
"""Places in a text's tokens. Negative ones count from the end of the text that was given. None is every token,
and like a slice with no end it goes on through the generated ones."""


class Features(Protocol):
    """What the engine needs of an SAE."""

    layer: int
    n_features: int
    width: int

    def clamp(self, states: Tensor, rows: Tensor, features: Tensor, values: Tensor) -> Tensor:
        """All but `states` are on the host."""


@dataclass(frozen=True, eq=False)
class Add:
    """Add `vector` [width] to the output of block `layer`, at `positions`, or by default at every token."""

    layer: int
    vector: Any
    positions: Positions = None

    def __post_init__(self) -> None:
        try:
            given = self.vector if isinstance(self.vector, Tensor) else torch.from_numpy(np.array(self.vector, ndmin=1))
        except (TypeError, ValueError) as error:
            raise RivalryError(f"A steering vector must be an array of numbers: {first_line(error)}") from error
        vector = given.detach().to("cpu", torch.float32, copy=True)
        if vector.dim() != 1:
            raise RivalryError(f"A steering vector must have the shape [width], not {list(vector.shape)}.")
        if not np.isfinite(vector.numpy()).all():
            raise RivalryError("A steering vector must be finite, but it has NaN or infinite values.")
        vars(self).update(vector=vector, layer=whole_number(self.layer, "A layer"))

    @property
    def width(self) -> int:
        """That of the states that it can be added to."""
        return len(self.vector)


@dataclass(frozen=True, eq=False)
class Clamp:
    """Set one feature of `sae` to `value`, at `positions`, or by default at every token.

    The state changes by what the SAE's decoded state changes, so the SAE's error is kept. 0 removes the feature.
    """

    sae: Features
    feature: int
    value: float
    positions: Positions = None

    def __post_init__(self) -> None:
        if not hasattr(self.sae, "clamp"):
            raise RivalryError(f"Clamp takes an SAE from rivalry.load_sae(...), not a {type(self.sae).__name__}.")
        feature, count = whole_number(self.feature, "A feature"), self.sae.n_features
        if not 0 <= feature < count:
            raise RivalryError(f"The SAE has no feature {feature}: its features are 0 to {count - 1}.")
        if math.prod(np.shape(self.value)) != 1 or isinstance(self.value, str | list | tuple | None):
            raise RivalryError("A clamp's value is one number. For a value at each token, give a Clamp for each.")
        if not math.isfinite(self.value):
            raise RivalryError(f"A feature can't be clamped to {self.value}.")
        vars(self).update(feature=feature, value=float(self.value))

    @property
    def layer(self) -> int:
        """The block whose output is edited."""
        return self.sae.layer

    @property
    def width(self) -> int:
        """That of the states that the SAE reads."""
        return self.sae.width


Intervention = Add | Clamp


def whole_number(value: SupportsIndex, name: str) -> int:
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise RivalryError(f"{name} must be a whole number, not {value!r:.60}.")


def resolve(positions: Positions, given: int, longest: int) -> Sequence[int]:
    """Positions from 0, for a text of `given` tokens that may grow to `longest`."""
    if positions is None:
        return range(longest)
    if isinstance(positions, slice):
        if positions.step is not None and positions.step < 1:
            raise RivalryError("A slice of positions must run forwards.")
        start, stop = [max(given + end, 0) if end and end < 0 else end for end in (positions.start, positions.stop)]
        return range(longest)[start : stop : positions.step]
    listed: Any = np.atleast_1d(positions.cpu() if isinstance(positions, Tensor) else positions).tolist()
    places = [whole_number(place, "A position") for place in listed]
    if outside := [place for place in places if not -given <= place < longest]:
        raise RivalryError(f"There is no position {outside[0]} in a text of {given} tokens.")
    return [place + given if place < 0 else place for place in places]
