"""Activations at every token, for training SAEs. Position 0 is left out: it has many times the usual norm."""

from collections.abc import Sequence
from dataclasses import replace
from os.path import commonprefix

import numpy as np
import torch
from torch import Tensor

from rivalry.answering.model import Model, in_groups, steps
from rivalry.engine.records import Generation, Reading, Request
from rivalry.errors import RivalryError
from rivalry.progress import Advance, silent
from rivalry.questions.prompts import Questions

_PASSAGE_TOKENS = 128
_PASSAGES_AT_ONCE = 64
_ANSWER_TOKENS = 10


def answer_states(
    model: Model, texts: Questions, layers: Sequence[int], advance: Advance = silent
) -> tuple[Tensor, Tensor]:
    """[tokens, layers, width] over the prompts and their greedy answers, and which tokens end a prompt."""
    rules = replace(model.rules, max_tokens=_ANSWER_TOKENS)  # fixed, so that no other setting changes a cached SAE
    requests = _without_repeats(model.tokenize(texts))
    stream = model.stream(requests, _ANSWER_TOKENS, stop=rules.line_ended, layers=layers, log_probs=False)
    states = {}
    for advanced in steps(stream, 1, advance):
        for generation in (each for each in advanced if each.finish_reason):
            states[generation] = _stacked(model, generation)
            generation.states = {}
    advance(len(texts) - len(requests))
    past_the_end = np.concatenate([np.subtract(g.positions, len(g.prompt_ids) - 1) for g in stream.generations])
    order = np.argsort(past_the_end.clip(min=0), kind="stable")  # the prompts, and then the answers step by step
    return torch.cat([states[each] for each in stream.generations])[order], torch.from_numpy(past_the_end[order] == 0)


def text_states(
    model: Model, texts: Sequence[list[int]], layers: Sequence[int], advance: Advance = silent
) -> tuple[Tensor, Tensor]:
    """The same over passages, in which no token ends a prompt."""
    requests, parts = _without_repeats(texts), []
    for some in in_groups(requests, _PASSAGES_AT_ONCE):
        parts += [_stacked(model, each) for each in model.read(some, layers, log_probs=False, advance=advance)]
    advance(len(texts) - len(requests))
    states = torch.cat(parts)
    return states, torch.zeros(len(states), dtype=torch.bool)


def split_text(model: Model, text: str) -> list[list[int]]:
    """A text as passages of tokens, each opening as the tokenizer opens any text."""
    tokenizer = model.tokenizer
    tokens = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
    opening = [token for token in tokenizer("")["input_ids"] if token == tokenizer.bos_token_id][:1]
    stride = min(_PASSAGE_TOKENS, model.context_length) - len(opening)
    if len(tokens) < stride:
        raise RivalryError(f"The corpus has only {len(tokens)} tokens, which is less than one passage.")
    return [opening + tokens[start : start + stride] for start in range(0, len(tokens), stride)]


def _without_repeats(texts: Sequence[list[int]]) -> list[Request]:
    """A shared opening counts once, or a prompt's examples would be most of the corpus."""
    ordered = sorted(set(map(tuple, texts)))
    shared = (len(commonprefix([before, text])) for before, text in zip([(), *ordered], ordered, strict=False))
    return [Request(text, positions=slice(max(count, 1), None)) for text, count in zip(ordered, shared, strict=True)]


def _stacked(model: Model, found: Generation | Reading) -> Tensor:
    """In the model's precision, which may take half the memory."""
    return torch.from_numpy(np.stack(list(found.states.values()), axis=1)).to(model.module.dtype)
