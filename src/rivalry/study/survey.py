"""The answers, and the activations as the SAEs read them. Every experiment starts here."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from rivalry import progress
from rivalry.errors import RivalryError
from rivalry.questions.table import Question
from rivalry.results.run import from_arrays, to_arrays
from rivalry.stats.groups import codes, pool_rare
from rivalry.stats.measures import ACTIVE_ABOVE, prompt_rivalry
from rivalry.store.stages import Stage
from rivalry.study.asking import ask_questions
from rivalry.study.folder import RunFolder
from rivalry.study.setup import Setup

_FEWEST_WITH_AN_OPENING = 5


@dataclass(frozen=True)
class Layer:
    states: Callable[[], np.ndarray]
    """Reads them from the run folder. All layers' together would fill the memory of a large study."""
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
    device: str
    """Where the statistics run."""

    @property
    def choosing(self) -> np.ndarray:
        """The rows that choose layers, pairs and strengths. Results are reported on the others."""
        return (self.table["part"] == "choosing").to_numpy()

    def fields(self, rows: np.ndarray) -> list[dict[str, str]]:
        return [self.questions[row].fields for row in rows]


def take_survey(setup: Setup, folder: RunFolder) -> Survey:
    table, shards = ask_questions(setup, folder)
    questions = setup.questions[: len(table)]
    if setup.grader_name:
        _check_grades(setup, questions, table, folder)
    layers = {}
    with progress.bar("Encoding features", len(setup.layers)) as advance:
        for place, layer in enumerate(setup.layers):
            states = partial(_read_states, folder, shards, place)
            stage = folder.stage(f"features-{layer}", partial(_encode, setup, layer, states))
            features = from_arrays(stage.arrays, stage.values["width"])
            layers[layer] = Layer(states, features, stage.arrays["rivalry"], stage.values)
            advance(1)
    groups = codes(table["group"], len(table))
    # Groups that the file names are never pooled: that would let their templates back into the tests.
    named = setup.question_set.roles["group"]
    groups = groups if named else pool_rare(groups, _FEWEST_WITH_AN_OPENING)
    return Survey(questions, table, layers, groups, setup.checkpoint.device)


def _check_grades(setup: Setup, questions: list[Question], table: pd.DataFrame, folder: RunFolder) -> None:
    """A function's name does not pin what it does, so stored grades are held against it."""
    for question, answer, stored in zip(questions, table["answer"], table["correct"], strict=True):
        if setup.grade(question, answer) != (None if pd.isna(stored) else stored):
            raise RivalryError(f"{folder.path} holds another study: its grader judged {question.text!r} otherwise.")


def _read_states(folder: RunFolder, shards: list[str], place: int) -> np.ndarray:
    return np.concatenate([folder.read_column(shard, "states", place) for shard in shards])


def _encode(setup: Setup, layer: int, states: Callable[[], np.ndarray]) -> Stage:
    dictionary = setup.dictionary(layer)
    features, health = dictionary.measure(states())
    rivalry = prompt_rivalry(features, dictionary.decoder, setup.checkpoint.device)
    arrays = to_arrays(features) | {"rivalry": rivalry}
    return Stage({"layer": layer, "sae": dictionary.name} | asdict(health), arrays=arrays)


def active_counts(features: sparse.csr_array) -> np.ndarray:
    return (features > ACTIVE_ABOVE).sum(axis=1)
