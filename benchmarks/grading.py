"""The whole-word grader beside the paper's substring rule.

python benchmarks/grading.py efficientqa_rated.jsonl popqa.jsonl
"""

import argparse
import random

import numpy as np
import pandas as pd

from rivalry.questions.grading import grade, grade_by_substring
from rivalry.questions.keys import normalise
from rivalry.questions.sources import load_questions

RULES = {
    "exact match": lambda question, answer, gold: normalise(answer) in map(normalise, gold),
    "whole words": grade,
    "substring": lambda question, answer, gold: grade_by_substring(answer, gold),
}


def against_ratings(path):
    """People rated each system answer. Those rated only possibly correct are left out."""
    cases = [
        (row.question, answer, row.answer, rated)
        for row in pd.read_json(path, lines=True).itertuples()
        for rated, answers in ((True, row.def_correct_predictions), (False, row.def_incorrect_predictions))
        for answer in answers
    ]
    rated = np.array([case[3] for case in cases])
    print(f"{rated.sum()} answers rated right, {(~rated).sum()} rated wrong")
    for name, rule in RULES.items():
        said = np.array([rule(*case[:3]) for case in cases])
        print(
            f"  {name}: agrees on {(said == rated).mean():.1%}; accepts {said[rated].mean():.1%} of right, {said[~rated].mean():.1%} of wrong"
        )


def on_short_aliases(path):
    """Wrong answers are those of other questions of the same relation, with no alias in common."""
    questions, pick = load_questions(path).questions, random.Random(0)
    short = [question for question in questions if min(map(len, question.answers)) <= 2]
    cases = []
    for question in short:
        own = set(map(normalise, question.answers))
        for other in pick.sample([other for other in questions if other.group == question.group], 20):
            if own.isdisjoint(map(normalise, other.answers)):
                cases.append((question.text, pick.choice(other.answers), question.answers))
    print(f"{len(short)} questions with an alias of one or two characters, {len(cases)} wrong answers")
    for name, rule in RULES.items():
        print(f"  {name}: accepts {np.mean([rule(*case) for case in cases]):.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rated")
    parser.add_argument("popqa")
    paths = parser.parse_args()
    against_ratings(paths.rated)
    on_short_aliases(paths.popqa)
