"""Time and peak memory of the pair search on 65,536 simulated features and 10,000 prompts.

python benchmarks/pair_search.py
"""

import resource
import time

import numpy as np
from scipy import sparse

import rivalry

PROMPTS, FEATURES, ACTIVE, GROUPS = 10_000, 65_536, 100, 16

random = np.random.default_rng(0)
groups = random.integers(GROUPS, size=PROMPTS)
odds = 1 / np.arange(10, FEATURES + 10)  # firing rates fall off like a power law
places = np.repeat(np.arange(PROMPTS), ACTIVE), random.choice(FEATURES, PROMPTS * ACTIVE, p=odds / odds.sum())
# Signed activations are the worst case: the bound that lets the search pass over tiles does not hold for them.
for name, draw in {"non-negative": random.exponential, "signed": random.normal}.items():
    activations = sparse.csr_array((draw(size=PROMPTS * ACTIVE), places), (PROMPTS, FEATURES))
    start = time.perf_counter()
    rivalry.rival_pairs(activations, groups, count=1000)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts kilobytes
    print(f"{name} activations: {time.perf_counter() - start:.1f} s, peak memory {peak:.2f} GB")
