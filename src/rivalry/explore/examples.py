"""Where features fire in other texts. A study keeps only each prompt's last token, so some questions are read anew."""

from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix

import numpy as np
from scipy import sparse

from rivalry.answering.spelling import spelled
from rivalry.explore.meanings import activations_in
from rivalry.explore.subject import Subject
from rivalry.explore.suggestions import study_questions
from rivalry.questions.sources import load_questions

BATCH, BATCHES = 20, 15
"""The page asks for a batch at a time, so that a slider never waits long for the model."""
_SHOWN = 5
_BEFORE, _AFTER = 14, 3


@dataclass(frozen=True)
class Example:
    """The tokens around a feature's peak in one text."""

    tokens: list[str]
    activations: list[float]


class Examples:
    """In a study's questions, or else in the built-in facts."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._read: list[tuple[list[str], dict[int, sparse.csc_array]]] = []

    @cached_property
    def prompts(self) -> list[list[int]]:
        subject, model, most = self._subject, self._subject.model, BATCH * BATCHES
        if subject.study:
            asked = study_questions(subject.study, model.prompt)[:most]  # their order is random
        else:
            facts = load_questions("facts").questions
            asked = [fact.fields for fact in facts[:: len(facts) // most][:most]]
        return model.encode(map(model.render, asked), add_bos=any(sae.needs_bos for sae in subject.saes.values()))

    def strongest(self, layer: int, feature: int, count: int) -> list[Example]:
        """Among the first `count` prompts."""
        self._read_up_to(count)
        columns = [found[layer][:, [feature]].toarray()[:, 0] for _, found in self._read[:count]]
        examples = []
        for row in np.argsort([-column.max() for column in columns], kind="stable")[:_SHOWN]:
            if columns[row][peak := int(columns[row].argmax())] > 0:
                around = slice(max(peak - _BEFORE, 0), peak + _AFTER + 1)
                examples.append(Example(self._read[row][0][around], columns[row][around].tolist()))
        return examples

    def _read_up_to(self, count: int) -> None:
        if not (unread := self.prompts[len(self._read) : count]):
            return
        saes = self._subject.saes
        # The template's opening is the same in all, and would fill every list of a feature that fires in it.
        start = min(max(len(commonprefix(self.prompts)), 1), min(map(len, self.prompts)) - 1)
        for reading in self._subject.model.read(unread, list(saes), positions=slice(start, None), log_probs=False):
            found = {layer: sparse.csc_array(activations_in(sae, reading.states[layer])) for layer, sae in saes.items()}
            self._read.append((spelled(self._subject.model, reading.token_ids)[start:], found))
