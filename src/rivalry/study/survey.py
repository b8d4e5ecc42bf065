"""The answers, and the activations as the SAEs read them. Every experiment starts here."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import TypedDict, cast

import numpy as np
import pandas as pd
from scipy import sparse

from rivalry import progress
from rivalry.errors import RivalryError
from rivalry.questions.table import Question
from rivalry.results.run import from_arrays, to_arrays
from rivalry.results.summary import LayerHealth, Skipped
from rivalry.stats.measures import ACTIVE_ABOVE, prompt_rivalry
from rivalry.store.digests import digest
from rivalry.store.stages import Stage
from rivalry.study.asking import ask_questions
from rivalry.study.conditions import Conditions, balance, group_codes
from rivalry.study.folder import RunFolder
from rivalry.study.setup import Setup

_FEATURES_VERSION = 1


@dataclass(frozen=True)
class Layer:
    """One block's output at each question's last prompt token."""

    states: Callable[[], np.ndarray]
    """Reads them from the run folder. All layers' together would fill the memory of a large study."""
    activations: sparse.csr_array
    """[questions, features], as the SAE gives them."""
    features: sparse.csr_array
    """The same, as if each decoder row had unit length. Experiments use these, so none depends on a row's scale."""
    scales: np.ndarray
    """[questions]: a feature adds its value times this to the state, along its direction. Most SAEs have 1."""
    rivalry: np.ndarray
    health: LayerHealth
    sae_fingerprint: str


class _Encoded(TypedDict):
    health: LayerHealth
    fingerprint: str


@dataclass(frozen=True)
class Survey:
    """Row n of the table and of each layer is question n. Their order is random."""

    questions: list[Question]
    table: pd.DataFrame
    samples: list[list[str]]
    """Each question's whole sampled answers. Those with a rare first word may be left out."""
    seeds: list[dict[int, Layer]]
    """Each SAE seed's layers. SAEs that the user gave count as one seed."""
    groups: np.ndarray
    conditions: Conditions
    device: str
    """Where the statistics run."""
    digest: str
    """Of the stored answers and features, and the settings that they came from."""

    @property
    def layers(self) -> dict[int, Layer]:
        """The first seed's, which serve wherever features are listed by number."""
        return self.seeds[0]

    @property
    def group_names(self) -> np.ndarray:
        """Each question's group, as the report names it."""
        return self.table["group"].to_numpy(dtype=object)

    @property
    def health(self) -> list[LayerHealth]:
        """Of each layer's first SAE."""
        return [layer.health for layer in self.layers.values()]

    @property
    def choosing(self) -> np.ndarray:
        """The rows that choose layers, pairs and strengths. Results are reported on the others."""
        return (self.table["part"] == "choosing").to_numpy()

    def residual_norm(self, layer: int) -> float:
        """The median on the choosing half. Steering strengths are shares of it."""
        return float(np.median(np.linalg.norm(self.layers[layer].states()[self.choosing], axis=1)))

    def fields(self, rows: np.ndarray) -> list[dict[str, str]]:
        """What the prompt is filled with, for each of these questions."""
        return [self.questions[row].fields for row in rows]


def take_survey(setup: Setup, folder: RunFolder) -> Survey:
    """Ask the questions and encode their states, or read back what `folder` holds."""
    table, shards = ask_questions(setup, folder)
    questions, samples = setup.questions[: len(table)], list(map(list, table.pop("samples")))
    if setup.grader_name:
        _check_grades(setup, questions, table, folder)
    seeds: list[dict[int, Layer]] = [{} for _ in setup.sae_seeds]
    answers, encoded = list(map(folder.digest, shards)), []
    with progress.bar("Encoding features", len(seeds) * len(setup.layers)) as advance:
        for seed, source in enumerate(setup.sae_seeds):
            key = digest(_FEATURES_VERSION, source.fingerprint, setup.settings.gate, answers)
            for place, layer in enumerate(setup.layers):
                name = f"features-{layer}-seed-{seed}" if seed else f"features-{layer}"
                states = partial(_read_states, folder, shards, place)
                stage = folder.stage(name, key, partial(_encode, setup, layer, seed, states))
                seeds[seed][layer] = _as_layer(stage, states)
                encoded.append(folder.digest(name))
                advance(1)
    groups = group_codes(table["group"].tolist(), bool(setup.question_set.roles["group"]))
    scores, lengths = table["contrast" if setup.contrast else "controlled_entropy"], table["prompt_tokens"]
    conditions = balance(scores.to_numpy(), groups, lengths.to_numpy(), setup.settings.balance, bool(setup.contrast))
    content = digest(setup.identity, answers, encoded)
    return Survey(questions, table, samples, seeds, groups, conditions, setup.checkpoint.device, content)


def _check_grades(setup: Setup, questions: list[Question], table: pd.DataFrame, folder: RunFolder) -> None:
    """A function's name does not pin what it does, so stored grades are held against it."""
    for question, answer, stored in zip(questions, table["answer"], table["correct"], strict=True):
        if setup.grade(question, answer) != (None if pd.isna(stored) else stored):
            raise RivalryError(f"{folder.path} holds another study: its grader judged {question.text!r} otherwise.")


def _read_states(folder: RunFolder, shards: list[str], place: int) -> np.ndarray:
    return np.concatenate([folder.read_column(shard, "states", place) for shard in shards])


def _encode(setup: Setup, layer: int, seed: int, states: Callable[[], np.ndarray]) -> Stage[_Encoded]:
    sae, rows = setup.sae(layer, seed), states()
    activations, health = sae.measure(rows)
    arrays = to_arrays(activations) | {
        "rivalry": prompt_rivalry(activations, sae.decoder, setup.checkpoint.device),
        "decoder_norms": np.linalg.norm(sae.decoder, axis=1),
        "scales": sae.scales(rows),
    }
    record = cast(LayerHealth, {"layer": layer, "sae": sae.name} | asdict(health))
    return Stage(_Encoded(health=record, fingerprint=sae.fingerprint), arrays=arrays)


def _as_layer(stage: Stage[_Encoded], states: Callable[[], np.ndarray]) -> Layer:
    arrays, health = stage.arrays, stage.values["health"]
    rescaled = arrays["data"] * arrays["decoder_norms"][arrays["indices"]]
    return Layer(
        states=states,
        activations=from_arrays(arrays, health["width"]),
        features=from_arrays(arrays | {"data": rescaled}, health["width"]),
        scales=arrays["scales"],
        rivalry=arrays["rivalry"],
        health=health,
        sae_fingerprint=stage.values["fingerprint"],
    )


def active_counts(features: sparse.csr_array) -> np.ndarray:
    """How many features are active on each question."""
    return (features > ACTIVE_ABOVE).sum(axis=1)


def skipped(reason: str, too_small: bool = True) -> Stage[Skipped]:
    """The result of an experiment that can't run."""
    return Stage(Skipped(skipped=reason, too_small=too_small))
