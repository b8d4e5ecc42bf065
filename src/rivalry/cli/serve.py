"""The command that serves a detector."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from rivalry.cli.common import FLAT, given, load_detector
from rivalry.errors import RivalryError
from rivalry.settings.server import ServerOptions


def serve(detector: Path, /, *, options: Annotated[ServerOptions | None, FLAT] = None) -> None:
    """Serve a detector over HTTP, with a scoring route and OpenAI's chat route.

    Args:
        detector: A folder made by `rivalry fit`.
    """
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise RivalryError('The server needs the serve extra. In the checkout, run: pip install ".[serve]"')
    settings = ServerOptions.checked({"api_key": os.environ.get("RIVALRY_API_KEY") or None} | given(options))
    loaded = load_detector(detector, settings)
    from rivalry.server.app import serve

    serve(loaded, settings)
