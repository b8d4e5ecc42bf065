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
# Real firing rates fall off like a power law. Equal ones are the worst case: no tile can be passed over.
for name, odds in {"power-law": 1 / np.arange(10, FEATURES + 10), "equal": np.ones(FEATURES)}.items():
    places = np.repeat(np.arange(PROMPTS), ACTIVE), random.choice(FEATURES, PROMPTS * ACTIVE, p=odds / odds.sum())
    activations = sparse.csr_array((random.exponential(size=PROMPTS * ACTIVE), places), (PROMPTS, FEATURES))
    start = time.perf_counter()
    rivalry.rival_pairs(activations, groups, count=1000)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts kilobytes
    print(f"{name} firing rates: {time.perf_counter() - start:.1f} s, peak memory {peak:.2f} GB")
