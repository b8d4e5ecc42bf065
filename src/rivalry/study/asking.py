"""Asking the model the questions, a stored shard at a time, until the paper's two conditions are full."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from rivalry import progress
from rivalry.answering.model import Model, Response
from rivalry.questions.grading import answer_classes, grade_by_substring
from rivalry.questions.table import Question
from rivalry.stats.measures import response_entropy
from rivalry.store.digests import digest
from rivalry.store.stages import Stage
from rivalry.study.folder import RunFolder
from rivalry.study.setup import Setup

AMBIGUOUS, UNAMBIGUOUS = "ambiguous", "unambiguous"
_SHARD = 500
_VERSION = 2
"""Raise it when the rules for answers, grades or entropies change, so that no folder keeps the old ones."""


@dataclass(frozen=True)
class _Shard:
    name: str
    questions: list[Question]
    whole_answers: bool


def fewest_samples(samples: int) -> int:
    """An answer is in the running where it has a tenth of a question's samples, and two at least."""
    return max(2, math.ceil(samples / 10))


def ask_questions(setup: Setup, folder: RunFolder) -> tuple[pd.DataFrame, list[str]]:
    """A row for each question asked, with the column `samples` of `Survey`, and the stages that hold their states."""
    settings = setup.settings
    most = min(settings.limit or len(setup.questions), len(setup.questions))
    start, goal = 0, min(settings.limit or settings.pool, most)
    tables: dict[str, pd.DataFrame] = {}
    key = digest(_VERSION, setup.identity)
    while True:
        shards = _shards(setup, start, goal)
        _ask(setup, folder, [shard for shard in shards if not folder.holds(shard.name, key)], key)
        tables |= {shard.name: folder.read(shard.name, arrays=False).tables["answers"] for shard in shards}
        table = pd.concat(tables.values(), ignore_index=True)
        table["published_condition"] = _published_conditions(setup, table)
        scarcest = min((table["published_condition"] == name).sum() for name in (AMBIGUOUS, UNAMBIGUOUS))
        if scarcest == settings.condition_size or goal == most:
            return table, list(tables)
        progress.note(f"One condition has {scarcest} of {settings.condition_size} questions, so more are drawn.")
        start, goal = goal, min(most, goal + _SHARD)


def _shards(setup: Setup, start: int, goal: int) -> list[_Shard]:
    """They are fixed by the settings, since packing moves bfloat16 results."""
    settings, shards = setup.settings, []
    while start < goal:
        compared = start < settings.whole_answer_sample
        end = min(goal, start + _SHARD, settings.whole_answer_sample if compared else goal)
        whole_answers = compared or settings.entropy == "answer"
        shards.append(_Shard(f"answers-{start:07d}", setup.questions[start:end], whole_answers))
        start = end
    return shards


def _ask(setup: Setup, folder: RunFolder, shards: list[_Shard], key: str) -> None:
    if not shards:
        return
    workers, settings = setup.workers, setup.settings
    respond = partial(Model.respond, layers=setup.layers, n=settings.samples, seed=settings.seed, whole_answers=True)
    fewest = fewest_samples(settings.samples)
    jobs = (
        partial(
            respond, questions=[each.fields for each in shard.questions], fewest=0 if shard.whole_answers else fewest
        )
        for shard in shards
    )
    with progress.bar("Asking questions", sum(len(shard.questions) for shard in shards)) as advance:
        answered = zip(shards, workers.map(jobs, advance), strict=True)
        stages = (_tabulate(setup, shard, responses) for shard, responses in answered)
        folder.write([shard.name for shard in shards], stages, key)


def _tabulate(setup: Setup, shard: _Shard, responses: list[Response]) -> Stage:
    settings = setup.settings
    rows = []
    for question, response in zip(shard.questions, responses, strict=True):
        greedy, sampled = response.greedy, response.sampled_answers if shard.whole_answers else None
        by_word = response_entropy(response.first_words)
        by_answer = _meaning_entropy(question, sampled) if sampled else np.nan
        whole = settings.entropy == "answer"
        rows.append(
            {
                "question": question.text,
                "group": question.group,
                "gold": list(question.answers),
                "answer": greedy.text,
                "correct": setup.grade(question, greedy.text),
                "entropy": by_answer if whole else by_word,
                "controlled_entropy": by_answer if whole else _meaning_entropy(question, response.first_words),
                "softmax_confidence": greedy.confidence,
                "answer_probability": greedy.probability,
                "first_word_entropy": by_word,
                "answer_entropy": by_answer,
                "first_words": response.first_words,
                "sampled_answers": sampled or [],
                "samples": response.sampled_answers,
                "continuation": greedy.continuation,
                "first_token_probability": greedy.first_token_probability,
                "published_correct": grade_by_substring(greedy.continuation, question.canonical or question.answers),
                "prompt_tokens": response.prompt_tokens,
                "part": "choosing" if int(digest(settings.seed, "part", question.key), 16) % 2 else "reporting",
            }
            | ({"contrast": setup.contrast.side(question)} if setup.contrast else {})
        )
    table = pd.DataFrame(rows).astype({"correct": "boolean", "published_correct": "boolean"})
    return Stage(tables={"answers": table}, arrays={"states": np.stack([response.states for response in responses])})


def _meaning_entropy(question: Question, samples: list[str]) -> float:
    """Samples that say the same count as one. To the paper, "Paris" and "Paris." are two."""
    return response_entropy(answer_classes(samples, question.text))


def _published_conditions(setup: Setup, table: pd.DataFrame) -> np.ndarray:
    settings = setup.settings
    if setup.contrast:
        sides = (table["contrast"] == 1, table["contrast"] == 0)
    else:
        sides = (table["entropy"] > settings.ambiguous_above, table["entropy"] < settings.unambiguous_below)
    conditions = np.full(len(table), "", dtype=object)
    for name, side in zip((AMBIGUOUS, UNAMBIGUOUS), sides, strict=True):
        conditions[np.flatnonzero(side)[: settings.condition_size]] = name
    return conditions
