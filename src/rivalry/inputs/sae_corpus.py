"""What SAEs are trained on, and the folder and cache that they are kept in."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

from rivalry import progress
from rivalry.answering import capture
from rivalry.errors import RivalryError
from rivalry.inputs.inputs import Inputs
from rivalry.questions.prompts import Prompt
from rivalry.questions.sources import load_questions
from rivalry.questions.table import Question
from rivalry.sae.trained import MANIFEST, is_damaged, write_trained
from rivalry.sae.training import train_topk, training_seed
from rivalry.settings.model import TrainingOptions
from rivalry.store.digests import digest
from rivalry.store.files import atomically, cache_root, check_writable, read_manifest
from rivalry.workers.local import Job, in_shards

RESERVED_SHARE = 0.25
_DEFAULT_LAYERS = 6
_SHARD = 750
_VERSION = 3
"""Raise it when training changes, so that the cache's SAEs are not reused."""


@dataclass(frozen=True)
class Corpus:
    """Questions, to which the model adds its answers, or a text."""

    questions: list[Question] = field(default_factory=list)
    text: str = ""


def reserve(questions: Sequence[Question], size: int) -> Corpus:
    """A share of the questions, topped up from `facts`. It ignores the seed, so all seeds measure the same questions."""
    keys = sorted({question.key for question in questions})
    reserved = set(keys[: min(size, int(RESERVED_SHARE * len(keys)))])
    own = [question for question in questions if question.key in reserved]
    taken = set(keys)
    spare = [fact for fact in load_questions("facts").questions if fact.key not in taken] if len(own) < size else []
    top_up = sorted(spare, key=lambda fact: fact.key)[: size - len(own)]
    return Corpus(sorted(own + top_up, key=lambda question: (question.key, question.text)))


class Training:
    """One recipe: a model, a corpus and an SAE shape. Each seed's folder has a subfolder for each layer."""

    def __init__(self, options: TrainingOptions, inputs: Inputs, corpus: Corpus, seeds: int = 1) -> None:
        checkpoint = inputs.checkpoint
        self._options, self._inputs, self._checkpoint, self._corpus = options, inputs, checkpoint, corpus
        self.layers = sorted(set(options.layers or spread_layers(checkpoint.depth)))
        for layer in self.layers:
            checkpoint.check_layer(layer)
        blank = dict.fromkeys(Prompt(inputs.prompt).columns, "")  # top-up questions lack the user's columns
        self._fields = [blank | question.fields for question in corpus.questions]
        recipe = {
            "revision": checkpoint.revision,
            "dtype": checkpoint.dtype,
            "corpus": digest(corpus.text, options.corpus_size) if corpus.text else digest(inputs.prompt, self._fields),
            "width": options.sae_width,
            "k": options.sae_k,
            "steps": options.sae_steps,
        }
        self._seeds = [training_seed(options.seed, number) for number in range(seeds)]
        self._recipes = [recipe | ({"seed": seed} if seed else {}) for seed in self._seeds]
        name = Path(checkpoint.name).name
        self.cache_folders = [cache_root() / "saes" / f"{name}-{digest(_VERSION, each)}" for each in self._recipes]

    def complete(self, folders: Sequence[Path]) -> None:
        """Train the layers that each seed's folder lacks. The model reads the corpus once for them all."""
        missing = [(number, layer) for number, folder in enumerate(folders) for layer in self._lacking(folder, number)]
        if not missing:
            return
        layers = sorted({layer for _, layer in missing})
        states, is_prompt_end = self._capture(layers)
        options, checkpoint = self._options, self._checkpoint
        keys = sorted({question.key for question in self._corpus.questions})
        with progress.bar("Training SAEs", len(missing) * options.sae_steps) as advance:
            for number, layer in missing:
                sae = train_topk(
                    states[:, layers.index(layer)],
                    is_prompt_end,
                    options.sae_width,
                    options.sae_k,
                    options.sae_steps,
                    checkpoint.device,
                    advance,
                    self._seeds[number],
                )
                sae.cfg.metadata.model_name = checkpoint.label
                sae.cfg.metadata.hook_name = f"blocks.{layer}.hook_resid_post"
                sae.cfg.metadata.prepend_bos = False
                if not (place := folders[number] / f"layer_{layer}").exists():  # another study may have got there first
                    with atomically(place) as draft:
                        write_trained(draft, sae, self._recipes[number], keys)

    def _lacking(self, folder: Path, number: int) -> list[int]:
        if folder != self.cache_folders[number]:  # that one's name says whose it is
            _check_owner(folder, self._recipes[number])
        for stored in (folder / f"layer_{layer}" for layer in self.layers):
            if stored.exists() and is_damaged(stored):
                progress.note(f"The SAE {stored} is damaged, and will be trained again.")
                shutil.rmtree(stored)
        if missing := [layer for layer in self.layers if not (folder / f"layer_{layer}").exists()]:
            check_writable(folder)
        return missing

    def _capture(self, layers: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        workers, text = self._inputs.workers(), self._corpus.text
        read: Job = capture.text_states if text else capture.answer_states
        texts: list = workers.call(capture.split_text, text)[: self._options.corpus_size] if text else self._fields
        with progress.bar("Reading the SAE corpus", len(texts)) as advance:
            jobs = (partial(read, texts=shard, layers=layers) for shard in in_shards(texts, _SHARD))
            states, is_prompt_end = zip(*workers.map(jobs, advance), strict=True)
        return torch.cat(states), torch.cat(is_prompt_end)


def _check_owner(folder: Path, recipe: Mapping[str, object]) -> None:
    for entry in folder.glob("[!.]*"):
        if not (entry / MANIFEST).is_file():
            raise RivalryError(f"{folder} holds other files, such as {entry.name}. Choose another --out.")
        stored = read_manifest(entry / MANIFEST, recipe=dict)["recipe"]
        if differing := [name for name in {**recipe, "seed": 0} if stored.get(name) != recipe.get(name)]:
            raise RivalryError(f"{folder} holds SAEs of another {' and '.join(differing)}. Choose another --out.")


def spread_layers(depth: int) -> list[int]:
    """The middle block of each sixth of the model."""
    return sorted({int((part + 0.5) * depth / _DEFAULT_LAYERS) for part in range(_DEFAULT_LAYERS)})
