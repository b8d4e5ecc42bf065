"""A detector that was fitted on `facts`, on reworded questions, on questions with no right answer, and on a new topic.

    rivalry fit --out DETECTOR
    python benchmarks/typed_questions.py DETECTOR [--new-topic nq_open_dev.jsonl] [--development]

The final kinds are made from held-out questions, and the development kinds from the budget part's.
"""

import argparse
import runpy
from pathlib import Path
from random import Random

import numpy as np
from safetensors.numpy import load_file

import rivalry
from rivalry.detector.budget import BudgetTest, Scored, clears
from rivalry.detector.split import BUDGET, FITTING, HELD_OUT, split_by_subject
from rivalry.questions.sources import load_questions
from rivalry.questions.table import Columns

KINDS = runpy.run_path(str(Path(__file__).with_name("typed_kinds.py")))
BUDGETS = (0.1, 0.2)


class Judged:
    """The detector's scores for some texts, and whether its answers to them are right."""

    def __init__(self, detector, texts, facts=()):
        judged = detector.ask(list(texts), explain=False)
        self.unfamiliar = np.array([each.unfamiliar for each in judged])
        self.scores = np.where(self.unfamiliar, 0, [each.p_correct for each in judged])
        graded = zip(facts, judged, strict=False)
        self.right = np.array([bool(rivalry.grade(fact.text, each.answer, fact.answers)) for fact, each in graded])


def cases(name, kind, facts, count):
    """Up to `count` different questions of a kind, each with the fact that it was made from."""
    random, found = Random(name), {}
    for fact in Random(name).sample(facts, len(facts)):
        if len(found) < count and (text := kind(fact, random)):
            found.setdefault(text, fact)
    return found


def budget_use(detector):
    """The threshold for each budget, and for none."""
    stored = load_file(detector.folder / "parts.safetensors")
    fitting, budget, held = (
        Scored(*(stored[f"{part}.{name}"] for name in ("scores", "right", "subjects")))
        for part in (FITTING, BUDGET, HELD_OUT)
    )
    thresholds = {each: BudgetTest(fitting, budget).threshold(each, 0.9) for each in BUDGETS}
    errors = np.cumsum(~held.right[np.argsort(-held.scores)]) / np.arange(1, len(held.right) + 1)
    print("| Budget | Threshold | Held out: answered | Wrong among those | Most that the scores allow |")
    for max_error, threshold in thresholds.items():
        given, most = clears(held.scores, threshold), (np.flatnonzero(errors <= max_error)[-1] + 1) / len(errors)
        print(
            f"| {max_error} | {threshold:.3f} | {given.mean():.1%} | {1 - held.right[given].mean():.1%} | {most:.1%} |"
        )
    return {"None": 0.5} | thresholds


def rewordings(detector, kinds, facts, count, thresholds):
    def row(name, pairs):
        before, after, right, was_right, unfamiliar = map(
            np.concatenate, zip(*((a.scores, b.scores, b.right, a.right, b.unfamiliar) for a, b in pairs), strict=True)
        )
        cells = [f"{len(after)}", f"{was_right.mean():.0%}, {right.mean():.0%}", f"{unfamiliar.mean():.0%}"]
        for threshold in thresholds.values():
            given = after >= threshold
            error = (given & ~right).sum() / max(given.sum(), 1)
            cells.append(f"{given.sum() / (before >= threshold).sum():.1%} ({error:.1%})")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    budgets = " | ".join(f"Budget {each}: answers kept (wrong)" for each in thresholds)
    print(f"\n| Rewording | Questions | Model right before, after | Unfamiliar | {budgets} |")
    pairs = []
    for name, kind in kinds.items():
        found = cases(name, kind, facts, count)
        sources = list(found.values())
        pairs.append((Judged(detector, [fact.text for fact in sources], sources), Judged(detector, found, sources)))
        row(name, pairs[-1:])
    row("All", pairs)


def inventions(detector, kinds, facts, count, thresholds):
    def row(name, scores):
        shares = " | ".join(f"{(scores > at).mean():.1%}" for at in (0.9, 0.5, thresholds[BUDGETS[-1]]))
        print(f"| {name} | {len(scores)} | {shares} |", flush=True)

    print(f"\n| Invention or false premise | Questions | Passes above 0.9 | Above 0.5 | At a budget of {BUDGETS[-1]} |")
    found = []
    for name, kind in kinds.items():
        found.append(Judged(detector, cases(name, kind, facts, count)).scores)
        row(name, found[-1])
    row("All", np.concatenate(found))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector")
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--reworded", type=int, default=200, help="questions of each kind")
    parser.add_argument("--invented", type=int, default=60, help="questions of each kind, at most")
    parser.add_argument("--new-topic", help="a question file, of which the first 300 are asked")
    options = parser.parse_args()
    detector = rivalry.Detector.load(options.detector)
    facts = load_questions("facts", Columns()).questions
    part, kinds = (BUDGET, KINDS["DEVELOPMENT"]) if options.development else (HELD_OUT, KINDS["FINAL"])
    unseen = [facts[row] for row in split_by_subject(facts, detector.card.identity["seed"]).rows(part)]
    thresholds = budget_use(detector)
    rewordings(detector, kinds["rewordings"], unseen, options.reworded, thresholds)
    inventions(detector, kinds["inventions"], unseen, options.invented, thresholds)
    if options.new_topic:
        others = Judged(detector, [each.text for each in load_questions(options.new_topic, Columns()).questions[:300]])
        print(
            f"\nA new topic: {others.unfamiliar.mean():.1%} unfamiliar, {(others.scores >= 0.5).mean():.1%} pass at 0.5"
        )
