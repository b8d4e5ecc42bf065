"""Asking the model each question, and reading its activations through the SAEs. Every experiment starts here."""

from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from rivalry import progress
from rivalry.digests import digest
from rivalry.errors import RivalryError
from rivalry.measures import ACTIVE_ABOVE, prompt_rivalry, response_entropy
from rivalry.questions.grading import grade_by_substring, normalise
from rivalry.questions.table import Question
from rivalry.results import from_arrays, to_arrays
from rivalry.stages import Stage
from rivalry.stats.groups import codes, pool_rare
from rivalry.study.folder import RunFolder
from rivalry.study.setup import Setup

AMBIGUOUS, UNAMBIGUOUS = "ambiguous", "unambiguous"
_SHARD = 500
_FEWEST_WITH_AN_OPENING = 5
_DENSE_ROWS = 256


@dataclass(frozen=True)
class Layer:
    states: np.ndarray
    features: sparse.csr_array
    rivalry: np.ndarray
    health: dict[str, float]


@dataclass(frozen=True)
class Survey:
    """Row n of the table and of each layer is question n. Their order is random."""

    questions: list[Question]
    table: pd.DataFrame
    layers: dict[int, Layer]
    groups: np.ndarray

    @property
    def choosing(self) -> np.ndarray:
        """The rows that choose layers, pairs and strengths. Results are reported on the others."""
        return (self.table["part"] == "choosing").to_numpy()

    def fields(self, rows: np.ndarray) -> list[dict[str, str]]:
        return [self.questions[row].fields for row in rows]


def take_survey(setup: Setup, folder: RunFolder) -> Survey:
    table, states = _draw_questions(setup, folder)
    questions = setup.questions[: len(table)]
    if setup.grader_name:
        _check_grades(setup, questions, table, folder)
    layers = {}
    with progress.bar("Encoding features", len(setup.layers)) as advance:
        for place, layer in enumerate(setup.layers):
            stage = folder.stage(f"features-{layer}", partial(_encode, setup, layer, states[:, place]))
            features = from_arrays(stage.arrays, stage.values["width"])
            layers[layer] = Layer(states[:, place], features, stage.arrays["rivalry"], stage.values)
            advance(1)
    groups = codes(table["group"], len(table))
    # Groups that the file names are never pooled: that would let their templates back into the tests.
    named = setup.question_set.roles["group"]
    return Survey(questions, table, layers, groups if named else pool_rare(groups, _FEWEST_WITH_AN_OPENING))


def _draw_questions(setup: Setup, folder: RunFolder) -> tuple[pd.DataFrame, np.ndarray]:
    settings = setup.settings
    most = min(settings.limit or len(setup.questions), len(setup.questions))
    goal = min(settings.limit or settings.pool, most)
    shards: list[Stage] = []
    start = 0
    while True:
        with progress.bar("Asking questions", goal - start) as advance:
            while start < goal:
                # Shards are fixed by the settings, since packing moves bfloat16 results.
                compared = start < settings.whole_answer_sample
                end = min(goal, start + _SHARD, settings.whole_answer_sample if compared else goal)
                whole = compared or settings.entropy == "answer"
                ask = partial(_ask, setup, setup.questions[start:end], whole, advance)
                shards.append(folder.stage(f"answers-{start:07d}", ask))
                start = end
        table = pd.concat([shard.tables["answers"] for shard in shards], ignore_index=True)
        table["published_condition"] = _published_conditions(setup, table)
        scarcest = min((table["published_condition"] == name).sum() for name in (AMBIGUOUS, UNAMBIGUOUS))
        if scarcest == settings.condition_size or goal == most:
            return table, np.concatenate([shard.arrays["states"] for shard in shards])
        progress.note(f"One condition has {scarcest} of {settings.condition_size} questions, so more are drawn.")
        goal = min(most, goal + _SHARD)


def _ask(setup: Setup, questions: list[Question], whole_answers: bool, advance: progress.Advance) -> Stage:
    settings = setup.settings
    fields = [question.fields for question in questions]
    responses = setup.model.respond(fields, setup.layers, settings.samples, settings.seed, whole_answers, advance)
    rows = []
    for question, response in zip(questions, responses, strict=True):
        greedy, sampled = response.greedy, response.sampled_answers
        by_word = response_entropy(response.first_words)
        by_answer = response_entropy([normalise(answer) for answer in sampled]) if sampled else np.nan
        rows.append(
            {
                "question": question.text,
                "group": question.group,
                "gold": list(question.answers),
                "answer": greedy.text,
                "correct": setup.grade(question, greedy.text),
                "entropy": by_answer if settings.entropy == "answer" else by_word,
                "softmax_confidence": greedy.confidence,
                "answer_probability": greedy.probability,
                "first_word_entropy": by_word,
                "answer_entropy": by_answer,
                "first_words": response.first_words,
                "sampled_answers": sampled or [],
                "continuation": greedy.continuation,
                "published_correct": grade_by_substring(greedy.continuation, question.canonical or question.answers),
                "prompt_tokens": response.prompt_tokens,
                "part": "choosing" if int(digest(settings.seed, "part", question.key), 16) % 2 else "reporting",
            }
            | ({"contrast": setup.contrast.side(question)} if setup.contrast else {})
        )
    table = pd.DataFrame(rows).astype({"correct": "boolean", "published_correct": "boolean"})
    return Stage(tables={"answers": table}, arrays={"states": np.stack([response.states for response in responses])})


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


def _check_grades(setup: Setup, questions: list[Question], table: pd.DataFrame, folder: RunFolder) -> None:
    """A function's name does not pin what it does, so stored grades are held against it."""
    for question, answer, stored in zip(questions, table["answer"], table["correct"], strict=True):
        if setup.grade(question, answer) != (None if pd.isna(stored) else stored):
            raise RivalryError(f"{folder.path} holds another study: its grader judged {question.text!r} otherwise.")


def _encode(setup: Setup, layer: int, states: np.ndarray) -> Stage:
    dictionary = setup.dictionary(layer)
    features, health = dictionary.encode(states)
    decoder = dictionary.decoder
    batches = (features[start : start + _DENSE_ROWS].toarray() for start in range(0, len(states), _DENSE_ROWS))
    rivalry = np.concatenate([prompt_rivalry(batch, decoder) for batch in batches])
    arrays = to_arrays(features) | {"rivalry": rivalry}
    return Stage({"layer": layer, "sae": dictionary.name} | asdict(health), arrays=arrays)


def active_counts(features: sparse.csr_array) -> np.ndarray:
    return (features > ACTIVE_ABOVE).sum(axis=1)
