"""One thread owns the model. Requests that arrive while it works go through it together next."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Work = Callable[[list[Any]], list[Any]]
"""Gives a result for each item."""

_GATHERING_SECONDS = 0.005


class QueueFull(Exception):
    """Too many items are waiting."""


@dataclass(frozen=True)
class _Job:
    work: Work
    items: list[Any]
    done: asyncio.Future


class Batcher:
    """A queue of work for the model."""

    def __init__(self, max_waiting: int) -> None:
        self._max_waiting = max_waiting
        self._jobs: list[_Job] = []
        self._worker: asyncio.Task | None = None

    @property
    def waiting(self) -> int:
        """The items that have not started."""
        return sum(len(job.items) for job in self._jobs)

    async def submit(self, work: Work, items: list[Any]) -> list[Any]:
        """Items that wait for the same `work` share one call of it."""
        if self.waiting + len(items) > self._max_waiting:
            raise QueueFull
        job = _Job(work, items, asyncio.get_running_loop().create_future())
        self._jobs.append(job)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._drain())
        return await asyncio.shield(job.done)

    async def _drain(self) -> None:
        while self._jobs:
            await asyncio.sleep(_GATHERING_SECONDS)  # clients that were just answered are about to ask again
            work = self._jobs[0].work
            batch = [job for job in self._jobs if job.work == work]
            self._jobs = [job for job in self._jobs if job.work != work]
            try:
                results = iter(await asyncio.to_thread(work, [item for job in batch for item in job.items]))
                for job in batch:
                    job.done.set_result([next(results) for _ in job.items])
            except Exception as error:  # each waiting request must hear of it, and the next batch must still run
                for job in batch:
                    job.done.set_exception(error)
