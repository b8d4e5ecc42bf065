"""What every command starts from: the questions and the model. Quick checks come first, and weights last."""

from collections.abc import Collection, Sequence
from functools import partial
from importlib.metadata import version
from typing import Any

from rivalry import progress
from rivalry.answering.chat import chat_prompt
from rivalry.answering.model import Model
from rivalry.engine.checkpoint import Checkpoint, find_checkpoint
from rivalry.errors import RivalryError
from rivalry.inputs.objects import NO_OBJECTS, Objects
from rivalry.questions.prompts import CHAT_PROMPT, DEFAULT_PROMPT, Prompt, Questions
from rivalry.questions.sources import load_questions
from rivalry.questions.table import Question
from rivalry.sae.sources import SaeSource
from rivalry.settings.fit import READING_ONLY
from rivalry.settings.model import ClusterOptions, ModelOptions, SourceOptions
from rivalry.store.digests import digest
from rivalry.workers.choice import make_workers
from rivalry.workers.local import Workers, in_shards

# These say where things are, or stand for other settings. What they lead to is compared instead.
_NOT_COMPARED = {"out", "config", "preset", "quick", "chat", "revision", "sae_ids", *ClusterOptions.model_fields}
_NOT_COMPARED |= {"kind", *READING_ONLY}
_CHECKED_AT_ONCE = 5000
_TRIED = 8
_LIBRARIES = ("feature-rivalry", "torch", "transformers", "sae-lens", "numpy", "scipy", "scikit-learn")


def library_versions() -> dict[str, str]:
    return {library: version(library) for library in _LIBRARIES}


class Inputs:
    """A command's questions, checkpoint and prompt, and the workers that hold its model."""

    def __init__(
        self, options: ModelOptions, objects: Objects = NO_OBJECTS, other_columns: Sequence[str] = (), **decoding: Any
    ) -> None:
        self._options, self._objects, self._decoding = options, objects, decoding
        others = [*Prompt(options.prompt).other_columns, *other_columns]
        columns = options.columns(others)
        model = options.model if objects.model is None else objects.model
        self.checkpoint = find_checkpoint(
            model, options.revision, options.device, options.dtype, options.trust_remote_code, objects.tokenizer
        )
        self.prompt = options.prompt
        if options.chat:
            self.prompt = chat_prompt(self.checkpoint, CHAT_PROMPT if self.prompt == DEFAULT_PROMPT else self.prompt)
        self.question_set = load_questions(
            options.questions if objects.questions is None else objects.questions, columns
        )
        self._workers: Workers | None = None

    def given_saes(self, options: SourceOptions) -> SaeSource:
        """Those that the options name, or the objects that were given in their place."""
        source = options.sae if self._objects.sae is None else self._objects.sae
        return SaeSource(source, self.checkpoint, options.layers, options.sae_ids)

    def workers(self, add_bos: bool = False) -> Workers:
        """They load the model on first use. Then every prompt is checked, so that none fails hours later."""
        if self._workers is None:
            build = partial(_load, prompt=self.prompt, add_bos=add_bos, **self._decoding)
            self._workers = make_workers(self.checkpoint, build, self._options)
            shards = in_shards([question.fields for question in self.question_set.questions], _CHECKED_AT_ONCE)
            list(self._workers.map(partial(_check_prompts, questions=shard) for shard in shards))
            self._workers.call(_try_out, shards[0][:_TRIED])
        return self._workers

    def close(self) -> None:
        if self._workers:
            self._workers.close()

    def identity(self, saes: SaeSource | None, grader: str | None) -> dict[str, Any]:
        """What decides the results, in a form that ignores where files lie and the order of their rows."""
        questions = self.question_set.questions
        content = sorted(digest(q.fields, sorted(q.answers), sorted(q.canonical), q.group) for q in questions)
        return self._options.model_dump(mode="json", exclude=_NOT_COMPARED) | {
            "model": f"{self.checkpoint.revision} ({self.checkpoint.label})",
            "dtype": self.checkpoint.dtype,
            "prompt": self.prompt,
            "questions": f"{len(content)} questions, {digest(content)}",
            "sae": saes and digest(saes.fingerprint, list(saes.ids.values())),
            "grader": grader,
        }

    def unseen_questions(self, corpus_keys: Collection[str], seed: int) -> list[Question]:
        """The questions outside an SAE's corpus, shuffled in a way that ignores the file's order."""
        unseen = [question for question in self.question_set.questions if question.key not in corpus_keys]
        if not unseen:
            raise RivalryError(f"The SAEs were trained on every question of {self.question_set.name}.")
        return sorted(unseen, key=lambda question: digest(seed, question.fields))


def _load(checkpoint: Checkpoint, **options: Any) -> Model:
    progress.note(
        f"{'Using' if checkpoint.loaded else 'Loading'} {checkpoint.name} on {checkpoint.device}, in {checkpoint.dtype}."
    )
    return Model(checkpoint, **options)


def _check_prompts(model: Model, questions: Questions, advance: progress.Advance) -> None:
    model.tokenize(questions)


def _try_out(model: Model, questions: Questions) -> None:
    model.answer(questions)  # it refuses a model that thinks first
    if not model.scheduler.uses_tree:
        progress.note("A token tree would not be exact for this model, so it runs in plain batches.")
