"""How often the error budget is broken, and how much is answered, on simulated subjects of many shapes.

    python benchmarks/budget.py [--fits 500] [--peer]

Each answer's true chance of being right is known, so a threshold's true error is too. The peer is MAPIE's Learn Then
Test on one question for each subject, which needs `pip install mapie` and is left out unless --peer asks for it.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from rivalry.detector.budget import BudgetTest, Scored

CONFIDENCE = 0.9


def some_large(share, size):
    return lambda random, count: np.where(random.random(count) < share, size, 1)


def zipf_sizes(random, count):
    return random.zipf(2.2, count).clip(max=200)


@dataclass(frozen=True)
class Shape:
    sizes: Callable
    """Draws the number of questions of each subject. One with 10 or more is large."""
    harder: float = 0
    """The log odds of a right answer that a large subject loses, unseen by the score."""
    surer: float = 0
    """The log odds that its scores gain, for no good reason."""
    spread: float = 0
    """The standard deviation of the log odds that a subject's questions share, unseen by the score."""


SHAPES = {
    "Independent questions": Shape(some_large(0, 1)),
    "5% of subjects have 20 harder questions": Shape(some_large(0.05, 20), harder=1.5),
    "5% have 20 far harder ones": Shape(some_large(0.05, 20), harder=5),
    "5% have 20 that score too high": Shape(some_large(0.05, 20), surer=2, spread=1),
    "5% have 20 easier ones": Shape(some_large(0.05, 20), harder=-1.5),
    "0.5% have 100 harder ones": Shape(some_large(0.005, 100), harder=2.5),
    "Zipf sizes up to 200, the large harder": Shape(zipf_sizes, harder=1.5, spread=1),
    "All have 10 that go wrong together": Shape(some_large(1, 10), spread=3),
    "All have 10 unrelated ones": Shape(some_large(1, 10)),
}


def draw(shape, subjects, random):
    """Each question's score, its true chance of a right answer, and its subject."""
    sizes = shape.sizes(random, subjects)
    subject, large = np.repeat(np.arange(subjects), sizes), sizes >= 10
    odds = random.normal(0.5, 2.5, len(subject))
    hidden = shape.spread * random.normal(size=subjects) - shape.harder * large
    return expit(odds + shape.surer * large[subject]), expit(odds + hidden[subject]), subject


def ours(fitting, budget, max_error):
    return BudgetTest(fitting, budget).threshold(max_error, CONFIDENCE)


def peer(fitting, budget, max_error):
    from mapie.risk_control import BinaryClassificationController

    first = np.unique(budget.subjects, return_index=True)[1]
    thresholds = np.unique(np.quantile(fitting.scores, 1 - np.geomspace(0.01, 1, 24)))
    controller = BinaryClassificationController(
        lambda scores: np.column_stack([1 - np.asarray(scores), scores]),
        "precision",
        1 - max_error,
        CONFIDENCE,
        list_predict_params=thresholds[thresholds <= budget.scores[first].max()],
    )
    with warnings.catch_warnings(action="ignore"):
        valid = controller.calibrate(budget.scores[first], budget.right[first].astype(int)).valid_predict_params
    return min(valid, default=None)


def simulate(shape, subjects, max_error, fits, method=ours):
    """The share of fits that break the budget, their mean share answered, and the most that the scores allow."""
    random = np.random.default_rng(0)
    scores, chances, _ = draw(shape, 300_000, random)
    order = np.argsort(-scores)
    errors = np.cumsum(1 - chances[order]) / np.arange(1, len(order) + 1)
    ascending, counts = np.sort(scores), []
    for _ in range(fits):
        drawn, chance, subject = draw(shape, subjects, random)
        right, fifth = random.random(len(drawn)) < chance, random.integers(5, size=subjects)[subject]
        fitting, budget = (Scored(drawn[part], right[part], subject[part]) for part in (fifth > 1, fifth == 1))
        threshold = method(fitting, budget, max_error)
        counts.append(0 if threshold is None else len(scores) - np.searchsorted(ascending, threshold))
    broken = [count > 0 and errors[count - 1] > max_error for count in counts]
    return np.mean(broken), np.mean(counts) / len(scores), np.mean(errors <= max_error)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=500)
    parser.add_argument("--subjects", type=int, nargs="+", default=[300, 3000])
    parser.add_argument("--budgets", type=float, nargs="+", default=[0.1, 0.2, 0.3])
    parser.add_argument("--peer", action="store_true")
    options = parser.parse_args()
    print("| Shape | Subjects | Budget | Broken | Answered | Most possible |")
    for name, shape in SHAPES.items():
        for subjects in options.subjects:
            for max_error in options.budgets:
                figures = simulate(shape, subjects, max_error, options.fits, peer if options.peer else ours)
                print(
                    f"| {name} | {subjects:,} | {max_error} | {' | '.join(f'{x:.1%}' for x in figures)} |", flush=True
                )
