"""Stable fingerprints, and the random streams that are derived from them."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

_PIECES = 256
_PIECE_BYTES = 16_384


def digest(*parts: object) -> str:
    """The same 16 hex digits for the same JSON values, in any process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def random_stream(seed: int, *purpose: object) -> np.random.Generator:
    """A generator of its own for each purpose, so that no result depends on what ran before it."""
    return np.random.default_rng(int(digest(int(seed), *purpose), 16))


def digest_files(paths: Iterable[Path], whole: bool = False) -> str:
    """Fingerprint files by content. Weights are too large to read `whole`, so evenly spaced pieces serve."""
    content = hashlib.sha256()
    for path in sorted(paths):
        size = path.stat().st_size
        content.update(f"{path.name}:{size}".encode())
        with path.open("rb") as file:
            for offset in range(0, size, max(0 if whole else size // _PIECES, _PIECE_BYTES)):
                file.seek(offset)
                content.update(file.read(_PIECE_BYTES))
    return content.hexdigest()[:16]
