"""The grader against people's labels, beside exact match and the paper's substring rule.

python benchmarks/grading.py --evouna evouna_nq.jsonl --rated efficientqa_rated.jsonl --popqa popqa.jsonl
"""

import argparse
import hashlib
import random
import time

import numpy as np
import pandas as pd

from rivalry import grade
from rivalry.questions.grading import grade_by_substring
from rivalry.questions.keys import normalise
from rivalry.questions.sources import load_questions

RULES = {
    "rivalry.grade": grade,
    "exact match": lambda question, answer, gold: normalise(answer) in map(normalise, gold),
    "substring": lambda question, answer, gold: grade_by_substring(answer, gold),
}


def compare(title, cases):
    """Each case is a question, an answer, the gold answers and whether the answer is right."""
    table = pd.DataFrame(cases, columns=["question", "answer", "gold", "right"])
    print(f"{title}: {table.right.sum():,} right and {(~table.right).sum():,} wrong answers")
    for name, rule in RULES.items():
        start = time.process_time()
        accepted = pd.Series([bool(rule(*case[:3])) for case in cases])
        seconds = time.process_time() - start
        low, high = interval(accepted == table.right, table.question)
        print(
            f"  {name}: agrees on {(accepted == table.right).mean():.1%} ({low:.1%} to {high:.1%});",
            *([f"accepts {accepted[table.right].mean():.1%} of right;"] if table.right.any() else []),
            f"accepts {accepted[~table.right].mean():.2%} of wrong; {1000 * seconds / len(cases):.2f} ms an answer",
        )


def interval(agrees, questions):
    """A 95% bootstrap interval over questions, since the answers to one question go together."""
    counts = agrees.groupby(questions).agg(["sum", "size"]).to_numpy()
    draws = counts[np.random.default_rng(0).integers(len(counts), size=(1000, len(counts)))].sum(axis=1)
    return np.quantile(draws[:, 0] / draws[:, 1], [0.025, 0.975])


def on_evouna(path):
    """Look only at the design half's errors when changing the grader."""
    halves = {"EVOUNA, design half": [], "EVOUNA, held-out half": []}
    for row in pd.read_json(path, lines=True, dtype=False).itertuples():
        half = list(halves)[hashlib.sha256(row.question.encode()).digest()[0] % 2]
        halves[half].append((row.question, row.response, row.answers, row.label))
    for title, cases in halves.items():
        compare(title, cases)


def on_ratings(path):
    """People rated each system answer. Those rated only possibly correct are left out."""
    cases = [
        (row.question, answer, row.answer, rated)
        for row in pd.read_json(path, lines=True).itertuples()
        for rated, answers in ((True, row.def_correct_predictions), (False, row.def_incorrect_predictions))
        for answer in answers
    ]
    compare("EfficientQA", cases)


def on_short_aliases(path):
    """Wrong answers are those of other questions of the same relation, with no alias in common."""
    questions, pick = load_questions(path).questions, random.Random(0)
    short = [question for question in questions if min(map(len, question.answers)) <= 2]
    cases = []
    for question in short:
        aliases = set(map(normalise, question.answers))
        for other in pick.sample([other for other in questions if other.group == question.group], 20):
            if aliases.isdisjoint(map(normalise, other.answers)):
                cases.append((question.text, pick.choice(other.answers), question.answers, False))
    compare(f"PopQA's {len(short):,} questions with an alias of one or two characters", cases)


if __name__ == "__main__":
    benchmarks = {"evouna": on_evouna, "rated": on_ratings, "popqa": on_short_aliases}
    parser = argparse.ArgumentParser(description=__doc__)
    for name in benchmarks:
        parser.add_argument(f"--{name}", metavar="FILE")
    for name, path in vars(parser.parse_args()).items():
        if path:
            benchmarks[name](path)
