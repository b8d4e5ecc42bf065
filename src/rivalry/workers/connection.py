"""Starting or joining a cluster, and sharing out its machines."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from rivalry.errors import RivalryError, first_line
from rivalry.settings.model import ClusterOptions

_TOKEN = secrets.token_hex(32)  # Ray reads it once in a process


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """The ray module, connected. A connection that the caller's program has made is used, and left open."""
    with ExitStack() as undo:
        if address == "local":
            # By default Ray listens on every interface with no password, and anyone who connects may run code.
            private = {
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
                "RAY_AUTH_MODE": "token",
                "RAY_USAGE_STATS_ENABLED": "0",
            }
            undo.enter_context(patch.dict(os.environ, {"RAY_AUTH_TOKEN": _TOKEN} | private))
        import ray

        if not ray.is_initialized():
            undo.callback(ray.shutdown)
            try:
                _start_local(ray) if address == "local" else ray.init(address, logging_level=logging.ERROR)
            except (OSError, ValueError, RuntimeError, ImportError, ray.exceptions.RayError) as error:
                raise RivalryError(f"Can't reach the Ray cluster {address}: {first_line(error)}") from error
        yield ray


def _start_local(ray: Any) -> None:
    # The API server would ask cloud providers' metadata addresses where it runs, even with usage statistics off.
    with (
        patch("ray._private.node.Node.start_api_server"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR)


def share_out(machines: list[dict[str, float]], options: ClusterOptions) -> tuple[int, dict[str, float]]:
    """How many workers to start on machines with these resources, and what each one takes."""
    gpus = [int(machine.get("GPU", 0)) for machine in machines]
    if any(gpus) and options.device not in ("cpu", "mps"):
        most = sum(count // options.gpus_per_worker for count in gpus)
        if not 0 < (options.workers or most) <= most:
            raise RivalryError(
                f"The cluster has room for {most} workers of {options.gpus_per_worker} GPUs: "
                f"its machines have {', '.join(map(str, gpus))}."
            )
        return options.workers or most, {"num_gpus": options.gpus_per_worker, "num_cpus": 0}
    cores = [machine["CPU"] for machine in machines if machine.get("CPU")]
    if not cores:
        raise RivalryError("The Ray cluster has no machine that takes work.")
    count = options.workers or max(len(cores), 2)
    share = min(cores) / -(-count // len(cores))
    return count, {"num_cpus": int(share) or int(share * 100) / 100}
