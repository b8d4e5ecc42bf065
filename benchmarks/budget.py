"""How often the error budget is broken, and how much is answered, on simulated subjects of many shapes.

    python benchmarks/budget.py [--fits 1000]

Each answer's true chance of being right is known, so a threshold's true error is too. The peer is MAPIE's Learn Then
Test on one question for each subject, which needs `pip install mapie` and is left out unless --peer asks for it.
"""

import argparse
import warnings

import numpy as np
from scipy.special import expit

from rivalry.detector.budget import BudgetTest, Scored, clears

CONFIDENCE = 0.9


def some_large(share, size):
    return lambda random, count: np.where(random.random(count) < share, size, 1)


# Each is (questions for each subject, log odds that a large subject loses unseen by the score, spread between subjects).
SHAPES = {
    "Independent questions": (some_large(0, 1), 0, 0),
    "5% of subjects have 20 harder questions": (some_large(0.05, 20), 1.5, 0),
    "5% have 20, far harder": (some_large(0.05, 20), 5, 0),
    "5% have 20 easier ones": (some_large(0.05, 20), -1.5, 0),
    "0.5% have 100 harder ones": (some_large(0.005, 100), 2.5, 0),
    "Zipf sizes up to 200, the larger harder": (lambda random, count: random.zipf(2.2, count).clip(max=200), 1.5, 1),
    "All have 10, which go wrong together": (some_large(1, 10), 0, 3),
    "All have 10, unrelated": (some_large(1, 10), 0, 0),
}


def draw(shape, subjects, random):
    """Each question's score, its true chance of a right answer, and its subject."""
    sizes, harder, spread = SHAPES[shape]
    sizes = sizes(random, subjects)
    subject = np.repeat(np.arange(subjects), sizes)
    odds = random.normal(0.5, 2.5, len(subject))
    hidden = spread * random.normal(size=subjects) - harder * (sizes >= 10)
    return expit(odds), expit(odds + hidden[subject]), subject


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
    counts = []
    for _ in range(fits):
        drawn, chance, subject = draw(shape, subjects, random)
        right, fifth = random.random(len(drawn)) < chance, random.integers(5, size=subjects)[subject]
        fitting, budget = (Scored(drawn[part], right[part], subject[part]) for part in (fifth > 1, fifth == 1))
        counts.append(clears(scores, method(fitting, budget, max_error)).sum())
    broken = [count > 0 and errors[count - 1] > max_error for count in counts]
    return np.mean(broken), np.mean(counts) / len(scores), np.mean(errors <= max_error)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=1000)
    parser.add_argument("--subjects", type=int, nargs="+", default=[300, 3000])
    parser.add_argument("--budgets", type=float, nargs="+", default=[0.1, 0.2, 0.3])
    parser.add_argument("--peer", action="store_true")
    options = parser.parse_args()
    print("| Shape | Subjects | Budget | Broken | Answered | Most possible |")
    for shape in SHAPES:
        for subjects in options.subjects:
            for max_error in options.budgets:
                figures = simulate(shape, subjects, max_error, options.fits, peer if options.peer else ours)
                print(
                    f"| {shape} | {subjects:,} | {max_error} | {' | '.join(f'{x:.1%}' for x in figures)} |", flush=True
                )
