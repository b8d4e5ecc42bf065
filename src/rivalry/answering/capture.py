"""Activations at every token, for training SAEs. Position 0 is left out: it has many times the usual norm."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from rivalry.answering.model import Model
from rivalry.answering.texts import Reader
from rivalry.engine.decoding import Walker
from rivalry.engine.runners import Runner
from rivalry.engine.scheduling import Plan, Prompts
from rivalry.errors import RivalryError
from rivalry.progress import Advance, silent
from rivalry.questions.prompts import Questions

_PASSAGE_TOKENS = 128
_ANSWER_TOKENS = 10


def answer_states(
    model: Model, texts: Questions, layers: Sequence[int], advance: Advance = silent
) -> tuple[Tensor, Tensor]:
    """[tokens, layers, width] over the prompts and their greedy answers, and which tokens end a prompt."""
    reader = Reader(model.tokenizer, _ANSWER_TOKENS)  # fixed, so that no other setting changes a cached SAE
    return _all_states(model, model.tokenize(texts), layers, reader.line_ended, advance)


def text_states(
    model: Model, texts: Sequence[list[int]], layers: Sequence[int], advance: Advance = silent
) -> tuple[Tensor, Tensor]:
    """The same over passages, in which no token ends a prompt."""
    states, is_end = _all_states(model, texts, layers, lambda walker: True, advance)
    return states, torch.zeros_like(is_end)


def split_text(model: Model, text: str) -> list[list[int]]:
    """A text as passages of tokens, each opening as the tokenizer opens any text."""
    tokenizer = model.tokenizer
    tokens = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
    opening = [token for token in tokenizer("")["input_ids"] if token == tokenizer.bos_token_id][:1]
    stride = int(min(_PASSAGE_TOKENS, model.network.context_length)) - len(opening)
    if len(tokens) < stride:
        raise RivalryError(f"The corpus has only {len(tokens)} tokens, which is less than one passage.")
    return [opening + tokens[start : start + stride] for start in range(0, len(tokens), stride)]


def _all_states(
    model: Model,
    texts: Sequence[list[int]],
    layers: Sequence[int],
    finished: Callable[[Walker], bool],
    advance: Advance,
) -> tuple[Tensor, Tensor]:
    def read(runner: Runner, prompts: Prompts) -> tuple[Tensor, Tensor]:
        ends = [runner.tree.insert(tokens) for tokens in prompts.values()]
        model.walk(runner, [Walker(end, finished) for end in ends], tokens_only=True)
        nodes = np.flatnonzero(runner.tree.depths)
        states = runner.states(nodes).cpu()
        advance(len(prompts))
        return states, torch.from_numpy(np.isin(nodes, ends))

    trees = model.scheduler.trees(texts, Plan(1, _ANSWER_TOKENS, layers), read)
    states, is_end = zip(*(found for _, found in trees), strict=True)
    return torch.cat(states), torch.cat(is_end)
