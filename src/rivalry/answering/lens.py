"""The logit lens: what a state would say, and how a direction moves the logits, if no later block responded."""

import re
from collections.abc import Iterable, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from rivalry.answering.model import Model

_DIRECTIONS_AT_ONCE = 32  # for the whole vocabulary
_ORDINARY_TEXT = (
    "It rained for most of the week, so the work on the roof had to wait. When the weather cleared, two of us went up "
    "with a ladder and a list of what was broken. Why had nobody looked before? The report says that costs rose by 12 "
    "percent last year, although fewer people came. She read it twice, made some tea, and wrote a short reply. Plants "
    "need light, water and time; an engine needs fuel. Here is how the method works: first measure, then compare."
)
_MEAN_STATES: WeakKeyDictionary[Model, np.ndarray] = WeakKeyDictionary()
_WORD = re.compile(r" \w{2,}|\d+|[^\x00-\u024f\W]+")  # with its space, or in a script that may have none


def leads_by_layer(model: Model, texts: Sequence[Sequence[int]], tokens: Sequence[tuple[int, int]]) -> np.ndarray:
    """[texts, layers]: `leads_of_states` at each text's last token."""
    readings = model.read(texts, range(model.depth), positions=[-1], log_probs=False)
    return leads_of_states(model, [each.states for each in readings], tokens)


def leads_of_states(
    model: Model, states: Sequence[dict[int, np.ndarray]], tokens: Sequence[tuple[int, int]]
) -> np.ndarray:
    """[texts, layers]: the lead of one next token over another, if later blocks added only what they add on average.
    Each text gives one token's state at every layer.

    The plain lens adds nothing, and then early layers favour common tokens by many logits, whatever the text.
    """
    if model not in _MEAN_STATES:
        (ordinary,) = model.encode([_ORDINARY_TEXT[: model.context_length]])
        (reading,) = model.read([ordinary], range(model.depth), positions=slice(1, None), log_probs=False)
        _MEAN_STATES[model] = np.stack([states.mean(axis=0) for states in reading.states.values()])
    later = _MEAN_STATES[model][-1] - _MEAN_STATES[model]
    last = (np.concatenate(list(each.values())) + later for each in states)
    return np.array([model.logit_lens(each, list(pair)) @ [1, -1] for each, pair in zip(last, tokens, strict=True)])


def direct_effect(model: Model, directions: np.ndarray, token_ids: Sequence[int] | None = None) -> np.ndarray:
    """[directions, vocabulary or `token_ids`]"""
    forward, backward = np.split(model.logit_lens(np.concatenate([directions, -directions]), token_ids), 2)
    return (forward - backward) / 2  # the difference cancels any bias in the norm or the head


def direct_effect_sizes(model: Model, directions: np.ndarray) -> np.ndarray:
    parts = np.split(directions, range(_DIRECTIONS_AT_ONCE, len(directions), _DIRECTIONS_AT_ONCE))
    return np.concatenate([direct_effect(model, part).std(axis=1, ddof=1) for part in parts])


def promoted_tokens(model: Model, directions: np.ndarray, among: Sequence[int], count: int = 6) -> list[list[str]]:
    """Those of the tokens `among` whose logits each direction raises most."""
    tops = np.argsort(-direct_effect(model, directions, among), axis=1, kind="stable")[:, :count]
    return [[model.decode([among[place]], special=True) for place in row] for row in tops]


def promoted_words(model: Model, directions: np.ndarray, count: int = 6) -> list[list[str]]:
    """The words that each direction raises by more than a random one would raise any token. Many have none."""
    found = []
    for effect in direct_effect(model, directions):
        by_chance = effect.mean() + effect.std() * np.sqrt(2 * np.log(len(effect)))  # the largest of as many normals
        outliers = sorted(np.flatnonzero(effect > by_chance).tolist(), key=lambda token: -effect[token])
        found.append([text for token in outliers if _WORD.fullmatch(text := model.decode([token]))][:count])
    return found


def opening_tokens(model: Model, answers: Iterable[str]) -> list[int]:
    spelled = model.tokenizer([f" {text[:40]}" for text in answers], add_special_tokens=False)["input_ids"]
    return sorted({tokens[0] for tokens in spelled if tokens})
