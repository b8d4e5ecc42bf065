"""Jobs on Ray workers. Each idle worker takes the next job, and one that dies is replaced."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from importlib.metadata import version
from itertools import count, islice
from typing import Any

from rivalry import progress
from rivalry.engine.checkpoint import Checkpoint
from rivalry.errors import RivalryError
from rivalry.progress import Advance, silent
from rivalry.settings.model import ClusterOptions
from rivalry.workers.connection import connected, share_out
from rivalry.workers.local import Build, Job, Workers
from rivalry.workers.remote import Source, Worker

_TRIES = 3
_PATIENCE_SECONDS = 60
_JOBS_AHEAD = 2  # for each worker. Results wait in memory for those before them


class RayWorkers(Workers):
    def __init__(self, checkpoint: Checkpoint, build: Build, options: ClusterOptions) -> None:
        super().__init__(checkpoint, build)
        self._options = options
        self._source = Source(
            checkpoint.name, checkpoint.revision, options.device, checkpoint.dtype, checkpoint.remote_code
        )
        self._undo = ExitStack()
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, int | None]] = {}
        """By the result awaited: the worker, and its job's number, or None while it starts."""
        self._losses = 0

    @cached_property
    def _ray(self) -> Any:
        ray = self._undo.enter_context(connected(str(self._options.ray)))
        self._count, self._needs = share_out(
            [node["Resources"] for node in ray.nodes() if node["Alive"]], self._options
        )
        self._actor = ray.remote(**self._needs)(Worker)
        progress.note(f"Starting {self._count} Ray workers.")
        for _ in range(self._count):
            self._start_worker()
        return ray

    def map[T](self, jobs: Iterable[Job[T]], advance: Advance = silent) -> Iterator[T]:
        unread = enumerate(jobs)
        waiting: dict[int, Job[T]] = {}
        finished: dict[int, T] = {}
        for wanted in count():
            while wanted not in finished:
                waiting.update(islice(unread, 0 if waiting else 1))  # with no job, no cluster is started
                if not waiting:
                    return
                ray = self._ray
                waiting.update(islice(unread, max(_JOBS_AHEAD * self._count - len(waiting) - len(finished), 0)))
                running = {number for _, number in self._busy.values()}
                for number in sorted(waiting.keys() - running)[: len(self._idle)]:
                    worker = self._idle.pop()
                    self._busy[worker.run.remote(waiting[number])] = (worker, number)
                for number, (result, steps) in self._next_event(ray).items():
                    finished[number] = result
                    del waiting[number]
                    advance(steps)
            yield finished.pop(wanted)

    def close(self) -> None:
        if "_ray" in vars(self):
            for worker in [*self._idle, *(worker for worker, _ in self._busy.values())]:
                self._ray.kill(worker)
        self._undo.close()

    def _start_worker(self) -> None:
        worker = self._actor.remote(self._source, self._build)
        self._busy[worker.has_model.remote(version("feature-rivalry"))] = (worker, None)

    def _next_event(self, ray: Any) -> dict[int, Any]:
        """Wait until a worker has started, finished or died. Gives the result, if there is one."""
        while not (done := ray.wait(list(self._busy), timeout=_PATIENCE_SECONDS)[0]):
            if all(number is None for _, number in self._busy.values()):
                free = {name: ray.available_resources().get(name, 0) for name in ("CPU", "GPU")}
                progress.note(f"No Ray worker has started yet. Each needs {self._needs}, and {free} are free.")
        worker, number = self._busy.pop(ready := done[0])
        try:
            result = ray.get(ready)
            # Asked again, since another worker on its machine may have been sent the model meanwhile.
            if number is None and not ray.get(worker.has_model.remote(version("feature-rivalry"))):
                progress.note(f"Sending {self._checkpoint.label} to a worker.")
                for piece in self._source.pieces():
                    ray.get(worker.receive.remote(*piece))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except ray.exceptions.UnserializableException:  # the job's own error, and no loss
            raise
        except ray.exceptions.RayError as error:
            self._replace(ray, worker, error)
            return {}
        self._idle.append(worker)
        if number is None:
            return {}
        self._losses = 0
        return {number: result}

    def _replace(self, ray: Any, worker: Any, error: Exception) -> None:
        self._losses += 1
        if self._losses >= _TRIES * self._count:
            raise RivalryError(
                f"Ray workers keep dying. Each needs feature-rivalry installed, and memory for the model. "
                f"Ray says: {str(error)[-400:]}"
            ) from error
        progress.note("A Ray worker was lost. Another takes its place and its work.")
        ray.kill(worker)
        self._start_worker()
