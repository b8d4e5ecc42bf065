"""One pass of the observer over a conversation and a response, and what it shows of each token of the response."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rivalry.answering.model import Model
from rivalry.detector.reading.overlap import word_signals
from rivalry.detector.reading.prose import ADDED, Prose, as_prose
from rivalry.detector.reading.sources import Sources, most_relevant, sources_of
from rivalry.detector.reading.words import sentences_of
from rivalry.engine.records import Request
from rivalry.engine.tokens import STAND_IN
from rivalry.errors import RivalryError
from rivalry.questions.cells import HALF_CHARACTER
from rivalry.questions.conversations import Turn

MOST_CHARACTERS = 1_000_000
_READ_WHOLE = 1024
_CHOSEN = 640
_SOURCE_FOR_EACH_TOKEN = 3
_LEAST_ROOM = 32
_NEAREST = 5


@dataclass(frozen=True)
class Exchange:
    """A conversation and a response, ready to be read."""

    sources: Sources
    """As far as the observer reads them."""
    prose: Prose
    prompt_ids: list[int]
    response_ids: list[int]
    offsets: np.ndarray
    """[response tokens, 2]: where each lies in `prose.text`."""
    tokens_passed_over: int

    @cached_property
    def origins(self) -> np.ndarray:
        """[response tokens, 2]: where each lies in the caller's response. Empty for one that is not judged."""
        judged = self.prose.origins[:, 0] != ADDED
        before = np.concatenate([[0], np.cumsum(judged)])[self.offsets]
        bounds = np.vstack([self.prose.origins[judged], [0, 0]])
        found = np.column_stack([bounds[before[:, 0], 0], bounds[before[:, 1] - 1, 1]])
        return found * (before[:, 1:] > before[:, :1])


class Observed(NamedTuple):
    """A row for each token of a response."""

    states: np.ndarray
    """[tokens, layers x width], at a root mean square of 1 in each layer."""
    signals: np.ndarray
    """How well the sources match it: in words, and in each layer's states."""
    sentences: np.ndarray
    """The number of its sentence."""
    judged: np.ndarray
    """False for the names in a JSON response."""


class Observer:
    """`model`'s prompt frames the conversation."""

    def __init__(self, model: Model, layers: Sequence[int]) -> None:
        self.model, self._layers = model, list(layers)
        opening, closing = model.prompt.render(STAND_IN).split(STAND_IN)
        (self._opening,) = model.encode([opening])
        self._closing = model.tokenizer(closing, add_special_tokens=False)["input_ids"]

    def prepare(self, turns: Sequence[Turn], response: str) -> Exchange:
        """Raises `RivalryError` for what can't be read."""
        sources, prose = sources_of(turns), as_prose(response)
        response_ids, offsets = self._tokens(prose.text)
        source_ids, _ = self._tokens(sources.whole)
        whole = len(source_ids)
        room = self.model.context_length - len(self._opening) - len(self._closing) - len(response_ids)
        if len(self._tokens(sources.question)[0]) > min(_CHOSEN, room) // 2:  # it must be searched like the rest
            sources = Sources(sources.whole, "")
        room_for_passages = room - len(self._tokens(f"\n\n{sources.question}")[0])
        if whole > room and room_for_passages < _LEAST_ROOM:
            raise RivalryError(
                f"The response has {len(response_ids):,} tokens, which leaves no room for its conversation in the "
                f"{self.model.context_length:,} that {self.model.checkpoint.label} can read."
            )
        wanted = _SOURCE_FOR_EACH_TOKEN * len(response_ids)
        most, passages = min(max(_READ_WHOLE, wanted), room), min(max(_CHOSEN, wanted), room_for_passages)
        while len(source_ids) > most:
            sources = most_relevant(sources, prose.text, len(sources.text) * passages // len(source_ids))
            source_ids, _ = self._tokens(sources.whole)
        prompt_ids = [*self._opening, *source_ids, *self._closing]
        return Exchange(sources, prose, prompt_ids, response_ids, offsets, whole - len(source_ids))

    def observe(self, exchanges: Sequence[Exchange]) -> list[Observed]:
        """Responses to one conversation share its reading. The pass stops at the last of the layers."""
        after_opening = slice(len(self._opening), None)
        requests = [Request(each.prompt_ids + each.response_ids, positions=after_opening) for each in exchanges]
        readings = self.model.read(requests, self._layers, log_probs=False)
        return [self._observed(each, reading.states) for each, reading in zip(exchanges, readings, strict=True)]

    def _observed(self, exchange: Exchange, by_layer: dict[int, np.ndarray]) -> Observed:
        count = len(exchange.response_ids)
        directions = [_unit_rms(by_layer[layer]) for layer in self._layers]
        likeness = [_likeness(each[: -count - len(self._closing)], each[-count:]) for each in directions]
        text, last_characters = exchange.prose.text, np.maximum(exchange.offsets[:, 1] - 1, 0)
        words, of_words = word_signals(*exchange.sources, text)
        word_at = np.full(len(text), len(words))  # past the last word stands a row of zeros
        for place, word in enumerate(words):
            word_at[word.start : word.end] = place
        return Observed(
            states=np.hstack([each[-count:] for each in directions]).astype(np.float16),
            signals=np.hstack([np.pad(of_words, ((0, 1), (0, 0)))[word_at[last_characters]], *likeness]),
            sentences=np.searchsorted([end for _, end in sentences_of(text)], last_characters, side="right"),
            judged=exchange.origins[:, 1] > 0,
        )

    def _tokens(self, text: str) -> tuple[list[int], np.ndarray]:
        """A special token's spelling in a user's text stays text."""
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        found = self.model.tokenizer(text, return_offsets_mapping=True, **options)
        return found["input_ids"], np.array(found["offset_mapping"], dtype=int).reshape(-1, 2)


def why_unreadable(turns: Sequence[Turn], response: str) -> str | None:
    """What is plain before any model is loaded."""
    texts = [response, *(turn.text for turn in turns)]
    if sum(map(len, texts)) > MOST_CHARACTERS:
        return f"The conversation and the response have over {MOST_CHARACTERS:,} characters."
    if HALF_CHARACTER.search("".join(texts)):
        return "The text is not valid Unicode."
    if not sources_of(turns).whole:
        return "The conversation is empty."
    prose = as_prose(response)
    if not any(map(str.strip, np.compress(prose.origins[:, 0] != ADDED, list(prose.text)))):
        return "The response is empty."
    return None


def _unit_rms(states: np.ndarray) -> np.ndarray:
    return states / np.sqrt(np.square(states).mean(axis=1, keepdims=True) + 1e-12)


def _likeness(source: np.ndarray, response: np.ndarray) -> np.ndarray:
    """[response tokens, 2]: the cosine with the nearest token of the source, and the mean with the nearest few."""
    both = np.vstack([source, response])
    both = _unit_rms((both - both.mean(axis=0)) / (both.std(axis=0) + 1e-3))  # else a few large components decide
    nearest = np.sort(both[len(source) :] @ both[: len(source)].T / both.shape[1], axis=1)[:, -_NEAREST:]
    return np.column_stack([nearest[:, -1], nearest.mean(axis=1)])
