"""Tokens as text: what a continuation says, and when it has said enough."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from rivalry.engine.decoding import Walker

WORD_TOKENS = 5


@dataclass(frozen=True)
class Answer:
    continuation: str
    """All that was generated."""
    text: str
    """The answer alone: the first line that isn't empty."""
    confidence: float
    """The first token's probability."""
    probability: float
    """The probability of all the answer's tokens together."""
    first_token_probability: float
    """The paper's softmax confidence, which may be that of a space."""


class Reader:
    def __init__(self, tokenizer: Any, max_tokens: int) -> None:
        self._tokenizer = tokenizer
        self.max_tokens = max_tokens
        self.decode = lru_cache(maxsize=100_000)(self._decode)

    def _decode(self, tokens: tuple[int, ...]) -> str:
        return self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def first_word(self, walker: Walker) -> str:
        words = self.decode(walker.tokens[:WORD_TOKENS]).split()
        return words[0].lower() if words else ""

    def line(self, tokens: tuple[int, ...]) -> str:
        return self.decode(tokens).lstrip().partition("\n")[0].rstrip()

    def answer_length(self, walker: Walker) -> int:
        tokens, text = walker.tokens, self.line(walker.tokens)
        return next(count for count in range(1, len(tokens) + 1) if self.line(tokens[:count]) == text)

    def answer(self, walker: Walker) -> Answer:
        chances = walker.probabilities[: self.answer_length(walker)]
        return Answer(self.decode(walker.tokens), self.line(walker.tokens), chances[0], math.prod(chances), chances[0])

    def compared_text(self, walker: Walker) -> str:
        """The form in which the paper compares steered and unsteered text."""
        return self.decode(walker.tokens).strip().lower()

    def at_limit(self, walker: Walker) -> bool:
        return len(walker.tokens) >= self.max_tokens

    def word_ended(self, walker: Walker) -> bool:
        return len(walker.tokens) >= WORD_TOKENS or any(map(str.isspace, self.decode(walker.tokens).lstrip()))

    def line_ended(self, walker: Walker) -> bool:
        return self.at_limit(walker) or "\n" in self.decode(walker.tokens).lstrip()

    def word_and_line_ended(self, walker: Walker) -> bool:
        return self.word_ended(walker) and self.line_ended(walker)

    def flip_decided(self, walker: Walker) -> bool:
        """Other tokens may still spell the baseline's text, so stop only once the texts themselves conflict."""
        if self.at_limit(walker):
            return True
        if walker.baseline is None or walker.tokens == walker.baseline.tokens:
            return False
        # A replacement mark at the end may be half of a character.
        own, base = (self.compared_text(w).rstrip("\ufffd").rstrip().casefold() for w in (walker, walker.baseline))
        return not (own.startswith(base) or base.startswith(own))
