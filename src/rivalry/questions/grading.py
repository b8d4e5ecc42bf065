"""Whether an answer is right: on whole words, and by the paper's substring rule."""

import unicodedata
from collections.abc import Callable, Sequence

import regex

Grader = Callable[[str, str, Sequence[str]], bool | None]
"""Takes the question, the model's answer and the gold answers. None means that it can't be graded."""

# A number keeps its sign and decimals, C++ is not C, and scripts without spaces go by character.
_WORD = regex.compile(
    r"(?:(?<!\w)-)?\d+(?:\.\d+)*\w*|[\p{Han}\p{Hiragana}\p{Katakana}]|[^\W\p{Han}\p{Hiragana}\p{Katakana}]+[+#]*",
    regex.V1,
)
_NOISE = regex.compile(r"[\u0300-\u036f]|(?<=\d),(?=\d{3}\b)|(?<=\b\p{L})\.(?=\p{L}\b)")  # accents; 1,000; U.S.
_ARTICLES = {"a", "an", "the"}
_SHORT_ALIAS = 2


def normalise(text: str) -> str:
    """The words of a text, without case, accents, punctuation or articles."""
    words = _WORD.findall(_NOISE.sub("", unicodedata.normalize("NFKD", text.casefold())))
    return " ".join([word for word in words if word not in _ARTICLES] or words) or text.strip()


def grade(question: str, answer: str, gold: Sequence[str]) -> bool | None:
    """True where the answer holds a gold answer as whole words.

    An alias of one or two letters, or one that the question itself holds, turns up by accident.
    It counts only as the entire answer.
    """
    if not gold:
        return None
    said, asked = f" {normalise(answer)} ", f" {normalise(question)} "
    for alias in filter(None, map(normalise, gold)):
        accidental = (len(alias) <= _SHORT_ALIAS and alias.isalpha()) or f" {alias} " in asked
        if (said == f" {alias} ") if accidental else (f" {alias} " in said):
            return True
    return False


def grader_name(grader: Grader | None) -> str | None:
    return getattr(grader, "__qualname__", type(grader).__qualname__) if grader else None


def grade_by_substring(continuation: str, gold: Sequence[str]) -> bool | None:
    """The paper's rule: a gold answer anywhere in the generated text."""
    return any(answer.lower() in continuation.lower() for answer in gold) if gold else None
