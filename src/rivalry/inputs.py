"""What every command starts from: the questions and the model. Quick checks come first, and weights last."""

from collections.abc import Collection, Sequence
from typing import Any

from rivalry import progress
from rivalry.digests import digest
from rivalry.engine.checkpoint import find_checkpoint
from rivalry.engine.model import Model
from rivalry.errors import RivalryError
from rivalry.questions.prompts import Prompt
from rivalry.questions.sources import load_questions
from rivalry.questions.table import Columns, Question
from rivalry.settings import ModelOptions


class Inputs:
    def __init__(
        self, options: ModelOptions, questions: Any = None, other_columns: Sequence[str] = (), **decoding: Any
    ) -> None:
        self._prompt, self._decoding = options.prompt, decoding
        others = [name for name in Prompt(options.prompt).columns if name != "question"] + list(other_columns)
        columns = Columns(options.question_column, options.answer_column, options.group_column, others)
        self.checkpoint = find_checkpoint(options.model, options.revision, options.device, options.dtype)
        self.question_set = load_questions(options.questions if questions is None else questions, columns)
        self._model: Model | None = None

    def model(self, add_bos: bool = False) -> Model:
        """The model, loaded on first use. Then every prompt is checked, so that none fails hours later."""
        if self._model is None:
            checkpoint = self.checkpoint
            progress.note(f"Loading {checkpoint.name} on {checkpoint.device}, in {checkpoint.dtype}.")
            self._model = Model(checkpoint, self._prompt, add_bos=add_bos, **self._decoding)
            self._model.tokenize([question.fields for question in self.question_set.questions])
            if not self._model.uses_tree:
                progress.note(
                    "A token tree would not be exact for this model, so it runs in plain batches, more slowly."
                )
        return self._model

    def unseen_questions(self, corpus_keys: Collection[str], seed: int) -> list[Question]:
        """The questions outside an SAE's corpus, shuffled in a way that ignores the file's order."""
        unseen = [question for question in self.question_set.questions if question.key not in corpus_keys]
        if not unseen:
            raise RivalryError(f"The SAEs were trained on every question of {self.question_set.name}.")
        return sorted(unseen, key=lambda question: digest(seed, question.fields))
