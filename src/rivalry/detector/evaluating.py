"""Measuring a detector on a labelled file that it was not fitted on."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from rivalry import progress
from rivalry.detector.budget import clears
from rivalry.detector.detector import Detector
from rivalry.detector.judgement import Judgement
from rivalry.detector.measuring import decisions
from rivalry.detector.scoring import BATCHES, detector_workers, judge_rows
from rivalry.errors import RivalryError
from rivalry.questions.grading import Grader, grade
from rivalry.questions.keys import normalise
from rivalry.questions.logs import Log, Logged
from rivalry.questions.prompts import Prompt
from rivalry.questions.sources import load_questions
from rivalry.questions.table import Question
from rivalry.results.detector_card import LENGTH, OWN_CONFIDENCE
from rivalry.results.evaluation import AtThreshold, Evaluation, Figures
from rivalry.settings.detector import ScoreOptions
from rivalry.stats import bootstrap
from rivalry.stats.groups import codes
from rivalry.stats.ranking import auroc, calibration_error
from rivalry.stats.spans import f1, span_overlap
from rivalry.stats.streams import random_stream
from rivalry.workers.local import in_shards

_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_MOST_GROUPS = 30
_OVERLAP = ["in_both", "flagged", "marked"]


def evaluate_file(detector: Detector, source: Any, options: ScoreOptions, grader: Grader | None = None) -> Evaluation:
    """`source` is a labelled log, or for a short-answer detector also questions with gold answers."""
    columns = options.columns(given=options.given_column)
    is_reader = detector.card.kind == "reading"
    if log := Log(source, columns) if is_reader else Log.if_it_is_one(source, columns):
        name, table = log.name, _of_log(detector, log, options)
    else:
        others = [*Prompt(detector.card.prompt).other_columns, *filter(None, [columns.given])]
        questions = load_questions(source, options.columns(others, columns.given))
        name, table = questions.name, _of_questions(detector, questions.questions, options, grader or grade)
    if table["p_correct"].isna().all():
        raise RivalryError(f"No response of {name} could be judged. {table['reason'].iloc[0]}")
    return _evaluation(detector, name, table)


def _of_log(detector: Detector, log: Log, options: ScoreOptions) -> pd.DataFrame:
    rows = [row for row in log.rows(labelled=True) if row.good is not None and not row.is_synthetic]
    if len({row.good for row in rows}) < 2:
        raise RivalryError(f"{log.name} has {len(rows):,} labelled responses, and it takes both good and bad ones.")
    progress.note(log.describe(labelled=True))
    judged = _in_batches(detector, rows, options)
    table = _table(judged).assign(correct=[row.good for row in rows], group=[row.group for row in rows])
    table["subject"] = [normalise(each.question) or str(row.messages) for each, row in zip(judged, rows, strict=True)]
    if any(row.marks for row in rows):  # a bad response whose spans are unknown counts for nothing
        flagged = [
            [(s.start, s.end) for s in j.spans if r.marks is not None] for j, r in zip(judged, rows, strict=True)
        ]
        table[_OVERLAP] = span_overlap(flagged, [row.marks or () for row in rows])
    return table


def _of_questions(
    detector: Detector, questions: Sequence[Question], options: ScoreOptions, grader: Grader
) -> pd.DataFrame:
    questions = [question for question in questions if question.answers or grader is not grade]
    if not questions:
        raise RivalryError("The file has no gold answers and no labelled responses, so nothing says what is right.")
    judged = _in_batches(detector, questions, options)
    table = _table(judged).assign(
        correct=[grader(q.text, each.answer, q.answers) for q, each in zip(questions, judged, strict=True)],
        group=[question.group for question in questions],
        subject=[normalise(question.subject) or question.key for question in questions],
    )
    if table["correct"].isna().all():
        raise RivalryError(f"None of the {len(table):,} answers could be graded.")
    return table[table["correct"].notna()]


def _in_batches(detector: Detector, rows: Sequence[Logged | Question], options: ScoreOptions) -> list[Judgement]:
    with detector_workers(detector, options) as workers, progress.bar("Judging", len(rows)) as advance:
        batches = in_shards(rows, BATCHES[detector.card.kind])
        jobs = (partial(judge_rows, rows=batch, given=options.given_column) for batch in batches)
        return list(chain.from_iterable(workers.map(jobs, advance)))


def _table(judged: list[Judgement]) -> pd.DataFrame:
    table = pd.DataFrame(map(vars, judged)).astype({"p_correct": float, "answer_probability": float})
    # A reason of its own, such as an unfamiliar question, keeps a response from passing at any threshold.
    promised = [-1 if each.p_correct is None or Detector.never_passes(each) else each.p_correct for each in judged]
    return table.assign(promised=promised, length=-table["answer"].str.len())


def _evaluation(detector: Detector, name: str, table: pd.DataFrame) -> Evaluation:
    table = table.assign(correct=table["correct"].astype(bool), subject=codes(table["subject"], len(table)))
    threshold, judged = detector.card.budget.threshold, table[table["p_correct"].notna()]
    scores, good = judged["p_correct"].to_numpy(), judged["correct"].to_numpy()
    column = "answer_probability" if judged["answer_probability"].notna().all() else "length"
    largest = table["group"].value_counts().index[:_MOST_GROUPS] if table["group"].nunique() > 1 else []
    return Evaluation(
        **dict(_figures(table, threshold)),
        detector=detector.id,
        file=name,
        auroc_within_groups=float(auroc(scores, good, codes(judged["group"], len(judged)))),
        baseline=OWN_CONFIDENCE.get(column, LENGTH),
        baseline_auroc=float(auroc(judged[column].to_numpy(), good)),
        thresholds=[_at(table, each) for each in _THRESHOLDS],
        groups={group: _figures(table[table["group"] == group], threshold) for group in sorted(largest)},
    )


def _figures(table: pd.DataFrame, threshold: float | None) -> Figures:
    judged = table[table["p_correct"].notna()]
    scores, good, doubted = (judged[name].to_numpy() for name in ("p_correct", "correct", "abstain"))
    statistics: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "auroc": lambda weights: auroc(scores, good, weights=weights),
        "calibration_error": lambda weights: calibration_error(scores, good, weights),
        "f1": lambda weights: f1(weights @ np.column_stack([doubted & ~good, doubted, ~good])),
        "span_f1": lambda weights: f1(weights @ judged[_OVERLAP].to_numpy()),
    }
    found: dict[str, Any] = {}
    for name, statistic in statistics.items():
        found[name] = found[f"{name}_interval"] = None
        is_known = {"f1": not good.all(), "span_f1": "marked" in judged and judged["marked"].any()}.get(name, True)
        if len(judged) and is_known:
            draws = bootstrap.over_clusters(statistic, judged["subject"].to_numpy(), random_stream(0, "evaluation"))
            estimate = bootstrap.estimate(statistic(np.ones((1, len(judged))))[0], draws)
            found[name], found[f"{name}_interval"] = estimate["effect"], (estimate["low"], estimate["high"])
    counts = {"responses": len(table), "unjudged": len(table) - len(judged), "share_good": table["correct"].mean()}
    return Figures(**counts, **found, decisions=_at(table, threshold))


def _at(table: pd.DataFrame, threshold: float | None) -> AtThreshold:
    passed = clears(table["promised"].to_numpy(), threshold)
    return AtThreshold(
        threshold=threshold, **decisions(passed, table["correct"].to_numpy(), table["subject"].to_numpy())
    )
