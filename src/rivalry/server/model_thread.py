"""One thread owns the model, and shares its time so that a long text never holds up a short one.

1. A job's level follows from its size, in powers of four. Waiting jobs of one kind and level start as a batch.
2. A batch takes steps. The first reads its texts, and may take many passes. Each later one writes a token.
3. First steps and later steps have a lane for each level. A lane's clock runs while it has the model, twice as
   fast for each level, and the lane whose clock is furthest behind goes next.
4. Between the passes of a step, the thread takes the steps that are certain to be shorter: later steps, and first
   steps of a lower level. That is also where it drops a batch whose clients have all left.
"""

import asyncio
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from rivalry.engine.sharing import between_passes
from rivalry.server.refusals import Refusal

_GATHERING_SECONDS = 0.005  # clients that were just answered are about to ask again
_BATCH_TOKENS = 1024  # a batch's first job waits for its last
_KEPT_TOKENS = 2**15  # for each level, the keys and values that running replies may come to hold


def _level(tokens: int) -> int:
    return max(tokens, 32).bit_length() // 2


class Job[Item, Result]:
    """`size` is roughly the tokens to read, and `kept` the most that it holds between steps."""

    def __init__(self, item: Item, size: int, kept: int = 0) -> None:
        self.item, self.size, self.kept, self.level = item, size, kept, _level(size)
        self.is_wanted = True
        self._loop = asyncio.get_running_loop()
        self._results: asyncio.Queue[Result | Exception] = asyncio.Queue()

    def send(self, result: Result | Exception) -> None:
        """From the model's thread."""
        if self.is_wanted and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._results.put_nowait, result)

    async def receive(self) -> Result:
        result = await self._results.get()
        if isinstance(result, Exception):
            raise result
        return result


Work = Callable[[list[Job[Any, Any]]], Iterator[None]]
"""Sends the jobs their results, and yields after each step but the last. Only equal works share a batch."""


def in_one_step[Item, Result](call: Callable[[list[Item]], Sequence[Result]]) -> Work:
    """The work of a call that gives a result for each item. One item's fault spares the others."""

    def work(jobs: list[Job[Item, Result]]) -> Iterator[None]:
        try:
            for job, result in zip(jobs, call([job.item for job in jobs]), strict=True):
                job.send(result)
        except Exception as error:
            if len(jobs) == 1:
                return jobs[0].send(error)
            for job in jobs:
                yield from work([job])

    return work


class _Lane(NamedTuple):
    level: int
    has_begun: bool


@dataclass(eq=False)
class _Batch:
    jobs: list[Job[Any, Any]]
    steps: Iterator[None]
    lane: _Lane
    seconds: float = 0

    @property
    def is_wanted(self) -> bool:
        return any(job.is_wanted for job in self.jobs)


class _Abandoned(BaseException):
    """Leaves a step midway. No handler of errors on the way may catch it."""


class ModelThread:
    def __init__(self, max_waiting: int) -> None:
        self._max_waiting = max_waiting
        self._thread, self._lock, self._is_idle = ThreadPoolExecutor(1, "model"), threading.Lock(), True
        self._waiting: dict[Job[Any, Any], Work] = {}
        self._running: list[_Batch] = []
        self._stepping: list[_Batch] = []
        """The batch that has the model, after those that it interrupts."""
        self._clocks: dict[_Lane, float] = defaultdict(float)
        self._now, self._since = 0.0, 0.0
        self._seconds_a_token: dict[int, float] = {}

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def running(self) -> int:
        with self._lock:
            return sum(len(batch.jobs) for batch in self._running)

    def expected_seconds(self, job: Job[Any, Any]) -> float:
        """Until its first step would end, at the recent pace. With nothing ahead of it, 0: the pace may be stale."""
        with self._lock:
            reading = [each for batch in self._running if not batch.lane.has_begun for each in batch.jobs]
            ahead = [each for each in (*reading, *self._waiting) if each.level <= job.level and each.is_wanted]
        return sum(each.size * self._seconds_a_token.get(each.level, 0) for each in (*ahead, job)) if ahead else 0

    @contextmanager
    def doing(self, jobs: dict[Job[Any, Any], Work]) -> Iterator[None]:
        """Queue the jobs. When the block ends, for whatever cause, what is left of them is dropped."""
        with self._lock:
            if len(self._waiting) + len(jobs) > self._max_waiting:
                raise Refusal(503, "The queue is full. Try again shortly.")
            self._waiting |= jobs
            if self._is_idle:
                self._is_idle = False
                self._thread.submit(self._drain)
        try:
            yield
        finally:
            with self._lock:
                for job in jobs:
                    job.is_wanted = False
                    self._waiting.pop(job, None)

    def _drain(self) -> None:
        time.sleep(_GATHERING_SECONDS)
        with between_passes(self._pause):
            while batch := self._next():
                self._step(batch)

    def _pause(self) -> None:
        self._charge()
        while self._stepping[-1].is_wanted and (batch := self._next()):
            self._step(batch)
        if not self._stepping[-1].is_wanted:
            raise _Abandoned

    def _step(self, batch: _Batch) -> None:
        self._stepping.append(batch)
        self._since, goes_on = time.perf_counter(), False
        try:
            goes_on = batch.is_wanted and next(batch.steps, False) is None
        except _Abandoned:
            pass
        except BaseException as error:  # even after a tokenizer's panic, each request must hear, and the next must run
            for job in batch.jobs:
                job.send(error if isinstance(error, Exception) else RuntimeError(type(error).__name__))
        else:
            if not batch.lane.has_begun:
                pace = (batch.seconds + time.perf_counter() - self._since) / max(sum(j.size for j in batch.jobs), 1)
                self._seconds_a_token[batch.lane.level] = (self._seconds_a_token.get(batch.lane.level, pace) + pace) / 2
        self._charge()
        self._stepping.pop()
        with self._lock:
            self._running.remove(batch)
            batch.lane = batch.lane._replace(has_begun=True)
            self._running += [batch] * goes_on
        if not goes_on:
            time.sleep(_GATHERING_SECONDS)
        self._since = time.perf_counter()

    def _charge(self) -> None:
        batch, now = self._stepping[-1], time.perf_counter()
        self._now = max(self._now, self._clocks[batch.lane])
        self._clocks[batch.lane] = self._now + (now - self._since) * 2**batch.lane.level
        batch.seconds += now - self._since
        self._since = now

    def _next(self) -> _Batch | None:
        outer = self._stepping[-1].lane if self._stepping else None
        with self._lock:
            begun = {batch.lane: batch for batch in reversed(self._running) if batch not in self._stepping}
            startable = [job for job in self._with_room() if not outer or job.level < outer.level]
            lanes = {*begun, *(_Lane(job.level, False) for job in startable)} - {outer}
            lane = min(sorted(lanes), key=self._clocks.__getitem__, default=None)
            if lane is None or (outer and self._clocks[lane] > self._clocks[outer]):
                self._is_idle = outer is None
                return None
            return begun.get(lane) or self._start([job for job in startable if job.level == lane.level], lane)

    def _with_room(self) -> Iterator[Job[Any, Any]]:
        kept: Counter[int] = Counter()
        for job in (*(job for batch in self._running for job in batch.jobs), *self._waiting):
            before = kept[_level(job.kept)]
            kept[_level(job.kept)] += job.kept
            if job in self._waiting and (not before or before + job.kept <= _KEPT_TOKENS):
                yield job

    def _start(self, startable: list[Job[Any, Any]], lane: _Lane) -> _Batch:
        work, jobs, tokens = self._waiting[startable[0]], list[Job[Any, Any]](), 0
        for job in startable:
            if self._waiting[job] == work and (not jobs or tokens + job.size <= _BATCH_TOKENS):
                jobs.append(job)
                tokens += job.size
                del self._waiting[job]
        self._running.append(_Batch(jobs, work(jobs), lane))
        return self._running[-1]
