"""The command that serves a detector."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from rivalry.cli.common import FLAT, given, load_detector
from rivalry.errors import RivalryError
from rivalry.settings.server import ServerOptions


def serve(detector: Path, /, *, options: Annotated[ServerOptions | None, FLAT] = None) -> None:
    """Serve OpenAI's chat route with each reply judged, in front of your own server or alone.

    Args:
        detector: A folder made by `rivalry fit`, or grounding.
    """
    if not all(map(find_spec, ("fastapi", "httpx", "prometheus_client", "uvicorn"))):
        raise RivalryError('The server needs the serve extra. In the checkout, run: pip install ".[serve]"')
    keys = {name: os.environ.get(f"RIVALRY_{name.upper()}") or None for name in ("api_key", "upstream_key")}
    settings = ServerOptions.checked(keys | given(options))
    loaded = load_detector(detector, settings)
    from rivalry.server.app import serve

    serve(loaded, settings)
