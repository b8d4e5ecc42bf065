"""This process, or Ray if the options ask for it."""

from importlib.util import find_spec

from rivalry.engine.checkpoint import Checkpoint
from rivalry.errors import RivalryError
from rivalry.settings.model import ClusterOptions
from rivalry.workers.local import Build, Workers


def make_workers(checkpoint: Checkpoint, build: Build, options: ClusterOptions) -> Workers:
    if options.ray is None:
        return Workers(checkpoint, build)
    if checkpoint.loaded:
        raise RivalryError("Ray workers load the model for themselves, so give its name or folder, not a loaded one.")
    if not find_spec("ray"):
        raise RivalryError('--ray needs the ray extra. In the checkout, run: pip install ".[ray]"')
    from rivalry.workers.pool import RayWorkers

    return RayWorkers(checkpoint, build, options)
