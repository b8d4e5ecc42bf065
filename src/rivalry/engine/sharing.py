"""Lets a thread do other work on a model while a long text goes through it.

Between two passes the model is as it was loaded, so the engine can be called again there.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

_pause: ContextVar[Callable[[], None] | None] = ContextVar("pause", default=None)


@contextmanager
def between_passes(pause: Callable[[], None]) -> Iterator[None]:
    """In this thread, make passes short, and call `pause` between those of one call. It may raise to end the call."""
    previous = _pause.set(pause)
    try:
        yield
    finally:
        _pause.reset(previous)


def pass_size(most: int, depth: int) -> int:
    """The tokens in a pass, where a device takes `most`. Deep in a text, attention doubles each one's cost."""
    return most if _pause.get() is None else most // (8 if depth < 2 * most else 16)


def with_pauses(batches: list[np.ndarray]) -> Iterator[np.ndarray]:
    for place, batch in enumerate(batches):
        if place and (pause := _pause.get()):
            pause()
        yield batch
