"""Where model work runs. A job is a function of the model, so it is the same code here and on a cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from rivalry.engine.checkpoint import Checkpoint
from rivalry.progress import Advance, silent

type Job[T] = Callable[..., T]
"""Called as job(model, advance=...). On a cluster it is pickled, so it should hold only the data that it needs."""
Build = Callable[[Checkpoint], Any]
"""Makes what jobs work on: a model, or a detector."""


class Workers:
    """This process alone. It loads the model for the first job."""

    def __init__(self, checkpoint: Checkpoint, build: Build) -> None:
        self._checkpoint, self._build = checkpoint, build

    @cached_property
    def _model(self) -> Any:
        return self._build(self._checkpoint)

    def map[T](self, jobs: Iterable[Job[T]], advance: Advance = silent) -> Iterator[T]:
        """Each job's result, in order."""
        return (job(self._model, advance=advance) for job in jobs)

    def call[T](self, function: Callable[..., T], *arguments: Any) -> T:
        (result,) = self.map([lambda model, advance: function(model, *arguments)])
        return result

    def close(self) -> None:
        vars(self).pop("_model", None)


def in_shards[T](items: Sequence[T], size: int) -> list[Sequence[T]]:
    """Their size never follows from the workers, since in bfloat16 a batch's makeup can move a result."""
    return [items[start : start + size] for start in range(0, len(items), size)]
