"""The command that opens the live page."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from rivalry.cli.common import FLAT, given
from rivalry.errors import RivalryError
from rivalry.settings.explore import ExploreOptions


def explore(run: Path | None = None, /, *, options: Annotated[ExploreOptions | None, FLAT] = None) -> None:
    """Serve a page on which to watch two answers compete, and to steer between them.

    Args:
        run: A run folder, which brings its model, SAEs, prompt and questions.
    """
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise RivalryError('The live page needs the serve extra. In the checkout, run: pip install ".[serve]"')
    settings = ExploreOptions.checked({"api_key": os.environ.get("RIVALRY_API_KEY") or None} | given(options))
    from rivalry.explore.app import serve

    serve(run, settings)
