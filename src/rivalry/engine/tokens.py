"""Texts and conversations as tokens, and back. Everything that the model reads passes these checks."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from jinja2 import TemplateError

from rivalry.engine.records import Conversation, Text
from rivalry.errors import RivalryError, first_line

STAND_IN = "\u2603"
"""For a text whose place in a template is to be found."""
_MOST_CHARACTERS_A_TOKEN = 100
_LONGEST_CACHED = 32
_CONTEXT_TOKENS = 8


class Encoded(NamedTuple):
    text: str | None
    """None where token ids were given."""
    token_ids: tuple[int, ...]
    offsets: np.ndarray | None = None


class Tokens:
    def __init__(self, tokenizer: Any, model_name: str, vocabulary: int) -> None:
        self._tokenizer, self._model_name, self._vocabulary = tokenizer, model_name, vocabulary
        self._decode_short = lru_cache(maxsize=100_000)(self._decode)  # samples repeat each other
        self.sample = tuple(tokenizer("The river runs past the old town to the sea")["input_ids"])
        if len(self.sample) < 5:
            raise RivalryError(f"{model_name} has no working tokenizer: save one beside the weights.")
        self._closes_texts = self.sample[-1] == tokenizer.eos_token_id

    def encode(self, texts: Sequence[Text], most: float, to_continue: bool) -> list[Encoded]:
        """Each of 1 to `most` tokens. A text `to_continue` is left open, and one to be read gets its offsets."""
        distinct = {id(text): text for text in texts}  # a sweep gives one text many times
        keys = {at: self._hashable(text, to_continue) for at, text in distinct.items()}
        found = {key: Encoded(None, key[0]) for key in keys.values() if isinstance(key[0], tuple)}
        for special in (True, False):
            strings = list(
                dict.fromkeys(text for text, adds in keys.values() if isinstance(text, str) and adds == special)
            )
            encoded = self._encode_strings(strings, special, most, to_continue) if strings else []
            found |= {(text, special): each for text, each in zip(strings, encoded, strict=True)}
        for each in found.values():
            self._check(each, most)
        return [found[keys[id(text)]] for text in texts]

    def continuation(self, prompt: Sequence[int], text: str | Sequence[int]) -> tuple[int, ...]:
        """The tokens that spell `text` after `prompt`. Some tokenizers would give a text on its own a leading space."""
        if isinstance(text, tuple) and not text:
            return ()
        if isinstance(text, str):
            ending = self.decode(prompt[-_CONTEXT_TOKENS:])
            before, both, alone = self._ids([ending, ending + text, text], add_special_tokens=False)["input_ids"]
            text = both[len(before) :] if both[: len(before)] == before else alone
        token_ids = _as_ids(text)
        if token_ids:
            self._check(Encoded(None, token_ids), math.inf)
        return token_ids

    def decode(self, token_ids: Sequence[int], special: bool = False) -> str:
        return (self._decode_short if len(token_ids) <= _LONGEST_CACHED else self._decode)(tuple(token_ids), special)

    def end_of_turn(self) -> list[int]:
        """The special token with which the chat template closes the model's turn, if there is one."""
        turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": STAND_IN}]
        try:
            closing = render(self._tokenizer, turns).partition(STAND_IN)[2].strip()
        except RivalryError:
            return []
        special = {token for token, added in self._tokenizer.added_tokens_decoder.items() if added.special}
        return [token for token in self._ids(closing, add_special_tokens=False)["input_ids"][:1] if token in special]

    def _decode(self, token_ids: tuple[int, ...], special: bool) -> str:
        return self._tokenizer.decode(token_ids, skip_special_tokens=not special, clean_up_tokenization_spaces=False)

    def _ids(self, texts: str | list[str], **options: Any) -> Any:
        try:
            return self._tokenizer(texts, verbose=False, return_attention_mask=False, **options)
        except (TypeError, UnicodeError) as error:
            raise RivalryError(f"A text is not valid Unicode: {first_line(error)}") from error

    def _hashable(self, text: Text, to_continue: bool) -> tuple[Any, bool]:
        """A string or token ids, and whether the tokenizer should add its special tokens."""
        if isinstance(text, str):
            return text, True
        if isinstance(text, Sequence) and text and isinstance(text[0], Mapping):
            conversation: Any = text
            # A template writes its own BOS token, which the tokenizer would add again.
            return render(self._tokenizer, conversation, to_continue), not self._tokenizer.chat_template
        return _as_ids(text), False

    def _encode_strings(self, texts: list[str], special: bool, most: float, to_continue: bool) -> list[Encoded]:
        for text in texts:
            if len(text) > most * _MOST_CHARACTERS_A_TOKEN:  # tokenising it would take long
                raise RivalryError(f"{_quoted(text)} has {len(text)} characters. {self._takes(most)}")
        found = self._ids(texts, add_special_tokens=special, return_offsets_mapping=not to_continue)
        # A tokenizer saved for fine-tuning may close each text, and nothing would follow that.
        end = -1 if to_continue and special and self._closes_texts else None
        offsets = found.get("offset_mapping")
        return [
            Encoded(text, tuple(ids[:end]), np.array(offsets[row]) if offsets else None)
            for row, (text, ids) in enumerate(zip(texts, found["input_ids"], strict=True))
        ]

    def _check(self, encoded: Encoded, most: float) -> None:
        text, token_ids, _ = encoded
        if not 0 < len(token_ids) <= most:
            raise RivalryError(f"{_quoted(text)} has {len(token_ids)} tokens. {self._takes(most)}")
        for token in (min(token_ids), max(token_ids)):
            if not 0 <= token < self._vocabulary:
                named = token if text is None else self.decode([token], special=True)
                raise RivalryError(f"{_quoted(text)} has the token {named!r}, which the model lacks.")

    def _takes(self, most: float) -> str:
        return f"{self._model_name} takes {'1 or more' if math.isinf(most) else f'1 to {most}'} tokens here."


def render(tokenizer: Any, conversation: Conversation, to_continue: bool = False, **options: Any) -> str:
    """A conversation as text, with thinking off. The model's turn is opened, unless that is the last one."""
    if not all(isinstance(turn, Mapping) and "role" in turn for turn in conversation):
        raise RivalryError('Each turn of a conversation must be a dictionary with a "role" and its "content".')
    has_replied = conversation[-1]["role"] == "assistant"
    if not tokenizer.chat_template:
        text = "\n".join(f"{turn['role']}: {turn.get('content') or ''}" for turn in conversation)
        return text if has_replied else f"{text}\nassistant:"
    try:
        return tokenizer.apply_chat_template(
            list(conversation),
            add_generation_prompt=not has_replied,
            continue_final_message=has_replied and to_continue,
            enable_thinking=False,
            tokenize=False,
            **options,
        )
    except (TemplateError, TypeError, ValueError) as error:
        raise RivalryError(f"The model's chat template refuses this conversation: {first_line(error)}") from error


def _as_ids(text: Any) -> tuple[int, ...]:
    listed = text.tolist() if hasattr(text, "tolist") else text
    if isinstance(listed, list | tuple | range) and all(issubclass(k, int | np.integer) for k in {*map(type, listed)}):
        return tuple(map(int, listed))
    raise RivalryError(f"A text is a string, a list of turns or a list of token ids, not {text!r:.60}.")


def _quoted(text: str | None) -> str:
    """Its end, since prompts open alike."""
    return "A list of token ids" if text is None else f"The text {'that ends ' * (len(text) > 80)}{text[-80:]!r}"
