"""The logit lens on directions: how each moves the logits if no later block responds to it."""

from collections.abc import Iterable, Sequence

import numpy as np

from rivalry.answering.model import Model

_DIRECTIONS_AT_ONCE = 32  # for the whole vocabulary


def direct_effect(model: Model, directions: np.ndarray, token_ids: Sequence[int] | None = None) -> np.ndarray:
    """[directions, vocabulary or `token_ids`]"""
    forward, backward = np.split(model.logit_lens(np.concatenate([directions, -directions]), token_ids), 2)
    return (forward - backward) / 2  # the difference cancels any bias in the norm or the head


def direct_effect_sizes(model: Model, directions: np.ndarray) -> np.ndarray:
    parts = np.split(directions, range(_DIRECTIONS_AT_ONCE, len(directions), _DIRECTIONS_AT_ONCE))
    return np.concatenate([direct_effect(model, part).std(axis=1, ddof=1) for part in parts])


def promoted_tokens(model: Model, directions: np.ndarray, among: Sequence[int], count: int = 6) -> list[list[str]]:
    """Those of the tokens `among` whose logits each direction raises most.

    Over a whole vocabulary the winners are fragments that the model would never say, and tell a reader nothing.
    """
    tops = np.argsort(-direct_effect(model, directions, among), axis=1, kind="stable")[:, :count]
    return [[model.decode([among[place]], special=True) for place in row] for row in tops]


def opening_tokens(model: Model, answers: Iterable[str]) -> list[int]:
    spelled = model.tokenizer([f" {text[:40]}" for text in answers], add_special_tokens=False)["input_ids"]
    return sorted({tokens[0] for tokens in spelled if tokens})
