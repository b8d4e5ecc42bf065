"""A paired difference over contests, with what each SAE seed and each group adds to it."""

import numpy as np
import pandas as pd

from rivalry.stats import pooling, shared_answers
from rivalry.stats.bootstrap import Estimate
from rivalry.stats.pooling import Pooled
from rivalry.study.named.contests import ROLES


def answers_of(contests: pd.DataFrame) -> np.ndarray:
    """[contests, roles]: what makes two contests depend on each other."""
    return contests[[role for role in ROLES if role in contests]].to_numpy()


def compare(first: np.ndarray, second: np.ndarray, contests: pd.DataFrame) -> Pooled:
    """How much more often `first` holds than `second`. Both are [SAE seeds, contests]."""
    answers = answers_of(contests)

    def estimate(kept: np.ndarray) -> Estimate:
        return shared_answers.difference(first[:, kept], second[:, kept], answers[kept])

    overall, by_group = estimate(np.ones(len(answers), bool)), pooling.by_group(contests["group"].to_numpy(), estimate)
    by_seed = (first.mean(axis=1) - second.mean(axis=1)).tolist()
    return Pooled(overall, by_seed, by_group, pooling.resting_group(overall, by_group))
