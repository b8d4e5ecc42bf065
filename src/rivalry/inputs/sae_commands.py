"""Training and checking SAEs outside a study."""

from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rivalry import progress
from rivalry.answering.model import Model
from rivalry.errors import RivalryError
from rivalry.inputs.inputs import Inputs
from rivalry.inputs.sae_corpus import Corpus, Training, reserve
from rivalry.questions.rows import read_text
from rivalry.sae.sources import SaeSource
from rivalry.settings.model import SaeOptions, TrainingOptions

_CHECKED_QUESTIONS = 300


def train_saes(options: TrainingOptions, corpus: Path | None, out: Path | None) -> tuple[Path, pd.DataFrame]:
    """The folder of the SAEs, and their health on questions that they were not trained on."""
    inputs = Inputs(options)
    if corpus is None:
        material = reserve(inputs.question_set.questions, options.corpus_size)
    elif text := read_text(corpus).strip():
        material = Corpus(text=text)
    else:
        raise RivalryError(f"The corpus {corpus} is empty.")
    training = Training(options, inputs, material)
    folder = out.expanduser() if out else training.cache_folders[0]
    with closing(inputs):
        training.complete([folder])
        return folder, _health(inputs, SaeSource(folder, inputs.checkpoint, training.layers), SaeOptions())


def default_saes(options: dict[str, Any]) -> Path:
    """The folder of the first seed's SAEs in the model's default study. They are trained on first use."""
    checked = TrainingOptions.checked(options)
    with closing(Inputs(checked)) as inputs:
        training = Training(checked, inputs, reserve(inputs.question_set.questions, checked.corpus_size))
        training.complete(training.cache_folders)
        return training.cache_folders[0]


def check_saes(options: SaeOptions) -> pd.DataFrame:
    if options.sae is None:
        raise RivalryError("Name the SAEs to check with --sae.")
    with closing(Inputs(options)) as inputs:
        return _health(inputs, inputs.given_saes(options), options)


def _health(inputs: Inputs, source: SaeSource, options: SaeOptions) -> pd.DataFrame:
    layers = list(source.ids)
    questions = inputs.unseen_questions(source.trained_on, options.seed)[: options.limit or _CHECKED_QUESTIONS]
    workers = inputs.workers(add_bos=source.check(options.gate))
    with progress.bar("Reading questions", len(questions)) as advance:
        job = partial(Model.respond, questions=[question.fields for question in questions], layers=layers)
        (responses,) = workers.map([job], advance)
    states = np.stack([response.states for response in responses])
    healths = [source.load(layer, options.gate).measure(states[:, place])[1] for place, layer in enumerate(layers)]
    return pd.DataFrame({"layer": layer} | asdict(health) for layer, health in zip(layers, healths, strict=True))
