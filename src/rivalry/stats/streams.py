"""Random streams that are the same in any process."""

import hashlib
import json

import numpy as np


def random_stream(seed: int, *purpose: object) -> np.random.Generator:
    """A separate generator for each purpose, so that no result depends on what ran before it."""
    name = json.dumps([int(seed), *purpose], sort_keys=True)
    return np.random.default_rng(int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]))
