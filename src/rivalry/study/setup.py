"""All that a study is made from. Making one checks the input, and does no long work."""

import shutil
from functools import cache, cached_property
from pathlib import Path
from typing import cast

import numpy as np
from pydantic import JsonValue

from rivalry import progress
from rivalry.answering.model import Model
from rivalry.inputs.inputs import Inputs, library_versions
from rivalry.inputs.objects import NO_OBJECTS, Objects
from rivalry.inputs.sae_corpus import Training, reserve
from rivalry.questions.grading import Grader, grade, grader_name, misgrading_note
from rivalry.questions.table import Question
from rivalry.results.summary import Description, Manifest, StoredSettings
from rivalry.sae.sae import Sae
from rivalry.sae.sources import SaeSource
from rivalry.settings.study import Settings
from rivalry.stats.streams import random_stream
from rivalry.store.files import FORMAT, atomically
from rivalry.study.conditions import check_contrast, group_codes
from rivalry.study.contrast import Contrast
from rivalry.workers.local import Workers

_TRIED_FIRST = 100
_SAE_SEEDS = 3


class Setup:
    """The settings, the questions in the order in which they are asked, the model and the SAEs."""

    def __init__(self, settings: Settings, objects: Objects = NO_OBJECTS, grader: Grader | None = None) -> None:
        self.settings = settings
        self.contrast = Contrast(settings.contrast) if settings.contrast else None
        self.inputs = Inputs(
            settings,
            objects,
            [*(settings.rivals or ()), *([self.contrast.column] if self.contrast else [])],
            top_k=settings.top_k,
            answer_tokens=settings.answer_tokens,
        )
        self.checkpoint, self.question_set = self.inputs.checkpoint, self.inputs.question_set
        if self.contrast:
            self.contrast.settle(self.question_set.questions)
        self.grader_name = grader_name(grader)
        self._grade = cache(grader or grade)

        self._saes_are_objects = objects.sae is not None
        self._kept_saes: list[Path] = []
        self.training: Training | None = None
        if settings.sae is None:
            corpus = reserve(self.question_set.questions, settings.corpus_size)
            self.training = Training(settings, self.inputs, corpus, _SAE_SEEDS)
            self.layers, corpus_keys = self.training.layers, {question.key for question in corpus.questions}
        else:
            self.layers, corpus_keys = list(self.saes.ids), self.saes.trained_on
        self.questions = self.inputs.unseen_questions(corpus_keys, settings.seed)

    @cached_property
    def sae_seeds(self) -> list[SaeSource]:
        """Each seed's SAEs: three sets that are trained on first use, or else the one that was given."""
        if self.training:
            folders = self._kept_saes or self.training.cache_folders
            self.training.complete(folders)
            return [SaeSource(folder, self.checkpoint, self.training.layers) for folder in folders]
        return [self.inputs.given_saes(self.settings)]

    @property
    def saes(self) -> SaeSource:
        """The first seed's, which serve wherever features are listed by number."""
        return self.sae_seeds[0]

    @cached_property
    def workers(self) -> Workers:
        """They hold the model, which loads on first use."""
        return self.inputs.workers(add_bos=False if self.training else self.saes.check(self.settings.gate))

    def prepare(self) -> None:
        """Load the model, try its first answers, and find or train the SAEs, so that faults show before long work."""
        if self.contrast:
            self._check_contrast(self.contrast)
        if tried := [question for question in self.questions[: self.settings.limit][:_TRIED_FIRST] if question.answers]:
            answers = [answer.text for answer in self.workers.call(Model.answer, [each.fields for each in tried])]
            texts, golds = [each.text for each in tried], [each.answers for each in tried]
            if note := misgrading_note(texts, answers, golds, list(map(self.grade, tried, answers))):
                progress.note(note)
        _ = self.workers, self.saes

    def _check_contrast(self, contrast: Contrast) -> None:
        settings, sides = self.settings, np.array([contrast.side(question) for question in self.questions])
        until_full = max(np.searchsorted((sides == side).cumsum(), settings.condition_size) + 1 for side in (0, 1))
        questions = self.questions[: settings.limit or max(settings.pool, int(until_full))]
        lengths = np.array(list(map(len, self.workers.call(Model.tokenize, [each.fields for each in questions]))))
        groups = group_codes([each.group for each in questions], bool(self.question_set.roles["group"]))
        check_contrast(contrast, sides[: len(questions)], groups, lengths, settings.balance)

    def keep_saes(self, folder: Path) -> None:
        """Copy to `folder` the SAEs that have no lasting place: those given as objects, and those in the cache."""
        if self._saes_are_objects and not folder.exists():
            with atomically(folder) as draft:
                for layer in self.layers:
                    self.saes.load(layer).save(draft)
        if self.training:
            cached = self.training.cache_folders
            kept = [folder, *(folder.with_name(f"{folder.name}-{seed}") for seed in range(1, len(cached)))]
            missing = [seed for seed, place in enumerate(kept) if not place.exists()]
            if missing:
                self.training.complete([cached[seed] if seed in missing else place for seed, place in enumerate(kept)])
            for seed in missing:
                with atomically(kept[seed]) as draft:
                    for name in (f"layer_{layer}" for layer in self.layers):  # with manifests, which name the corpus
                        shutil.copytree(cached[seed] / name, draft / name)
            self._kept_saes = kept
            vars(self).pop("sae_seeds", None)

    def sae(self, layer: int, seed: int = 0) -> Sae:
        """The SAE that gave `survey.seeds[seed][layer]`, loaded anew: together they may not fit in memory."""
        return self.sae_seeds[seed].load(layer, self.settings.gate)

    def grade(self, question: Question, answer: str) -> bool | None:
        """By the user's grader, or else by ours."""
        verdict = self._grade(question.text, answer, question.answers)
        return None if verdict is None else bool(verdict)

    def random(self, *purpose: object) -> np.random.Generator:
        """A stream that depends on the seed and the `purpose` alone."""
        return random_stream(self.settings.seed, *purpose)

    @cached_property
    def identity(self) -> dict[str, JsonValue]:
        """All that decides the results."""
        identity = self.inputs.identity(None if self.training else self.saes, self.grader_name)
        return identity | {"layers": [*self.layers]}

    def description(self, measured: int, fingerprints: dict[str, str]) -> Description:
        """What the summary says of the setup."""
        settings = {name: value for name, value in self.identity.items() if name not in ("model", "questions", "sae")}
        checkpoint, available = self.checkpoint, len(self.question_set.questions)
        return {
            "model": {
                "name": checkpoint.label,
                "revision": checkpoint.revision,
                "depth": checkpoint.depth,
                "dtype": checkpoint.dtype,
            },
            "sae": {
                "name": "trained here" if self.training else self.saes.name,
                "trained_here": bool(self.training),
                "seeds": len(self.sae_seeds),
                "fingerprints": fingerprints,
            },
            "questions": {
                "name": self.question_set.name,
                "available": available,
                "merged": self.question_set.merged,
                "reserved": available - len(self.questions),
                "measured": measured,
            },
            "settings": cast(StoredSettings, settings),
        }

    @property
    def manifest(self) -> Manifest:
        """What a new run folder records."""
        source = None if self._saes_are_objects else self.settings.sae
        if source and (path := Path(source).expanduser()).exists():
            source = str(path.absolute())
        return {
            "format": FORMAT,
            "identity": self.identity,
            "settings": self.settings.model_dump(mode="json", exclude={"ray"}),
            "sae_source": source,
            "model_revision": self.checkpoint.revision,
            "device": self.checkpoint.device,
            "versions": library_versions(),
        }
