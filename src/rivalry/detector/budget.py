"""The error budget: a threshold above which few enough answers are wrong, by a fixed-sequence test.

1. The fitting part, scored as if unseen, gives the thresholds to try, and the one to start from: the likeliest to pass.
2. On the budget part, test that threshold and then each lower one, at the full confidence, until one fails.
   A wrong promise needs the first threshold that is over budget to pass, so the many tests need no correction.
3. Every question counts, as it will in use. Those of one subject go wrong together, so they count for less than
   independent ones. Both parts say how much less: the budget part alone may have missed the few large subjects.
"""

from dataclasses import dataclass

import numpy as np

from rivalry.stats.shares import design_effect, p_value_below

_SHARES_ANSWERED = np.concatenate([np.geomspace(0.01, 0.25, 48, endpoint=False), np.linspace(0.25, 1, 76)])


@dataclass(frozen=True)
class Scored:
    """Graded answers with their scores. `subjects` are codes from 0, which mean the same in every part."""

    scores: np.ndarray
    right: np.ndarray
    subjects: np.ndarray


class BudgetTest:
    """Thresholds from strict to lenient, each with its error and the independent questions that this rests on."""

    def __init__(self, fitting: Scored, budget: Scored) -> None:
        self._thresholds = np.unique(np.quantile(fitting.scores, 1 - _SHARES_ANSWERED))[::-1]
        scores = np.concatenate([fitting.scores, budget.scores])
        wrong = ~np.concatenate([fitting.right, budget.right])
        subjects = np.concatenate([fitting.subjects, budget.subjects])
        effects = [design_effect(wrong[scores >= at], subjects[scores >= at]) for at in self._thresholds]
        errors, counts = self._errors(fitting)
        self._expected = errors, counts / effects * len(budget.scores) / len(fitting.scores)
        errors, counts = self._errors(budget)
        self._observed = errors, counts / effects

    def threshold(self, max_error: float, confidence: float) -> float | None:
        """The lowest threshold at which, with this confidence, at most `max_error` of the answers given are wrong."""
        start = np.argmin(p_value_below(max_error, *self._expected))
        passes = p_value_below(max_error, *self._observed)[start:] <= 1 - confidence
        passed = self._thresholds[start:][np.logical_and.accumulate(passes)]
        return float(passed[-1]) if len(passed) else None

    def lowest_budget(self, above: float, confidence: float) -> float | None:
        """The next whole percentage that can be promised. Each budget has its own start, so a lower one may pass by luck."""
        budgets = (percent / 100 for percent in range(1, 100) if percent / 100 > above)
        return next((budget for budget in budgets if self.threshold(budget, confidence) is not None), None)

    def _errors(self, part: Scored) -> tuple[np.ndarray, np.ndarray]:
        given = part.scores >= self._thresholds[:, None]
        counts = given.sum(axis=1)
        return (given & ~part.right).sum(axis=1) / np.maximum(counts, 1), counts


def clears(scores: np.ndarray, threshold: float | None) -> np.ndarray:
    """Which answers are given. With no threshold, none is."""
    return scores >= (np.inf if threshold is None else threshold)
