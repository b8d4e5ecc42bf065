"""Short answers with vectors added to one block's output. Steered and unsteered ones share their passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from rivalry.answering.model import FROM_THE_LAST_TOKEN, Model, run
from rivalry.answering.texts import Answer
from rivalry.engine.interventions import Add
from rivalry.engine.records import Generation, Request
from rivalry.progress import Advance, silent
from rivalry.questions.prompts import Questions


@dataclass(frozen=True)
class Steered:
    baseline: Answer
    answers: list[Answer]
    """One for each vector."""
    divergences: list[float]
    """KL(unsteered || steered) of the first token, in nats."""


def steer(
    model: Model,
    questions: Questions,
    layer: int,
    vectors: Sequence[np.ndarray],
    every_token: bool = True,
    advance: Advance = silent,
) -> list[Steered]:
    """Each question's answer under each of its own `vectors`. Progress counts answers, the unsteered ones too.

    With `every_token` off, only the last prompt token is steered.
    """
    positions, requests = FROM_THE_LAST_TOKEN if every_token else [-1], []
    for prompt, added in zip(model.tokenize(questions), vectors, strict=True):
        requests += [Request(prompt), *(Request(prompt, [Add(layer, vector, positions)]) for vector in added)]
    rules, divergences = model.rules, _Divergences()
    stream = model.stream(requests, rules.max_tokens, stop=rules.line_ended, watch=divergences.watch)
    written = iter(stream.generations)
    groups = divergences.groups = [list(islice(written, 1 + len(added))) for added in vectors]
    run(stream, 1, advance)
    return [
        Steered(rules.answer(baseline), list(map(rules.answer, steered)), [divergences.found[each] for each in steered])
        for baseline, *steered in groups
    ]


class _Divergences:
    """The first token's KL divergence from the baseline, taken while its logits pass by."""

    def __init__(self) -> None:
        self.groups: list[list[Generation]] = []
        self.found: dict[Generation, float] = {}
        self._references: dict[Generation, Tensor] = {}

    @cached_property
    def _group_of(self) -> dict[Generation, Sequence[Generation]]:
        return {each: group for group in self.groups for each in group}

    def watch(self, generations: list[Generation], logits: Tensor) -> None:
        new = {row: each for row, each in enumerate(generations) if each not in self.found}
        if not new:
            return
        log_probs = logits[list(new)].log_softmax(-1)
        baselines = [self._group_of[each][0] for each in new.values()]
        # A baseline passes by before its steered variants, and is kept until the last of them has.
        self._references |= {
            each: row.clone()
            for each, base, row in zip(new.values(), baselines, log_probs, strict=True)
            if each is base
        }
        reference = torch.stack([self._references[each] for each in baselines])
        divergences = (reference.exp() * (reference - log_probs)).nansum(-1).clamp(min=0)
        self.found.update(zip(new.values(), divergences.tolist(), strict=True))
        for baseline in set(baselines):
            if all(each in self.found for each in self._group_of[baseline]):
                del self._references[baseline]
