"""Where a first word and a short answer begin and end, in what a model wrote."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rivalry.engine.records import Generation

WORD_TOKENS = 5
_WORD_END = re.compile(r"\S\s")
_THOUGHT = r"<think(?:ing)?>|\[THINK\]|<\|?(?:begin_of_thought|START_THINKING|channel)\|?>(?:analysis|thought)?"
OPENS_A_THOUGHT, ENDS_IN_A_THOUGHT = re.compile(rf"\s*(?:{_THOUGHT})"), re.compile(rf"(?:{_THOUGHT})\s*\Z")
CLOSES_A_THOUGHT = re.compile(
    r"</think(?:ing)?>|\[/THINK\]|<\|(?:end_of_thought|END_THINKING)\|>|<channel\|>|final<\|message\|>"
)


@dataclass(frozen=True)
class Answer:
    """A model's short answer to a question."""

    continuation: str
    """All that was generated."""
    text: str
    """The answer alone: the first line. It is empty if the model broke the line at once, or began to think."""
    confidence: float
    """The probability of the answer's first token, together with any bare space or sign before it."""
    probability: float
    """The probability of all the answer's tokens together."""
    first_token_probability: float
    """The paper's softmax confidence, which may be that of a space."""


@dataclass(frozen=True)
class AnswerRules:
    decode: Callable[..., str]
    max_tokens: int

    def first_word(self, generation: Generation) -> str:
        """As the paper takes it, from any line."""
        words = self.decode(generation.token_ids[:WORD_TOKENS]).split()
        return words[0].lower() if words else ""

    def line(self, token_ids: Sequence[int]) -> str:
        return "" if self.thinks(token_ids) else self.decode(token_ids).partition("\n")[0].strip()

    def thinks(self, token_ids: Sequence[int]) -> bool:
        return bool(OPENS_A_THOUGHT.match(self.decode(token_ids, special=True)))

    def length(self, token_ids: Sequence[int]) -> int:
        """How many tokens spell the answer."""
        text = self.line(token_ids)
        return next(count for count in range(1, len(token_ids) + 1) if self.line(token_ids[:count]) == text)

    def opening_length(self, token_ids: Sequence[int]) -> int:
        """How many tokens it takes for the answer's first letter or digit to show. A "$" or "*" says little."""
        shown = (self.line(token_ids[:count]) for count in range(1, len(token_ids) + 1))
        return next((count for count, text in enumerate(shown, 1) if any(map(str.isalnum, text))), len(token_ids))

    def answer(self, generation: Generation) -> Answer:
        token_ids, length = generation.token_ids, self.length(generation.token_ids)
        confidence, whole, first = (
            math.exp(sum(generation.log_probs[:count]))
            for count in (min(self.opening_length(token_ids), length), length, 1)
        )
        return Answer(generation.text, self.line(token_ids), confidence, whole, first)

    def word_ended(self, generation: Generation) -> bool:
        return len(generation.token_ids) >= WORD_TOKENS or bool(_WORD_END.search(generation.text))

    def line_ended(self, generation: Generation) -> bool:
        return len(generation.token_ids) >= self.max_tokens or "\n" in generation.text

    def word_and_line_ended(self, generation: Generation) -> bool:
        return self.word_ended(generation) and self.line_ended(generation)


class Format1Rules(AnswerRules):
    """What detectors of format 1 were calibrated on: the first line that isn't empty, and the very first token."""

    def line(self, token_ids: Sequence[int]) -> str:
        return self.decode(token_ids).lstrip().partition("\n")[0].rstrip()

    def opening_length(self, token_ids: Sequence[int]) -> int:
        return 1

    def line_ended(self, generation: Generation) -> bool:
        return len(generation.token_ids) >= self.max_tokens or "\n" in generation.text.lstrip()
