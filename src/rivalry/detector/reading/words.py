"""Words and sentences, in the form in which a response is compared with its sources."""

import unicodedata
from typing import NamedTuple

import regex
from icu4py.breakers import SentenceBreaker

_WORD = regex.compile(r"\d+(?:[.,]\d+)*|[\p{Han}\p{Hiragana}\p{Katakana}]|[\p{L}\p{M}--\p{Han}]+", regex.V1)
_NUMBER_NOISE = regex.compile(r",(?=\d{3})|\.0+$|^0+(?=\d)")
_ENDING = regex.compile(r"(?<=...)(?:ies|ied|ing|ed|es|e|s|y)$")
_STEM_LETTERS = 6
_SHORTEST_TELLING = 4


class Word(NamedTuple):
    start: int
    end: int
    form: str
    """Without case, and a number without separators."""
    stem: str
    """Roughly: enough that "returned" matches "returns"."""
    sentence: int


def sentences_of(text: str) -> list[tuple[int, int]]:
    """Where each starts and ends. Together they cover the text."""
    return list(SentenceBreaker(text, "en").segments())


def words_of(text: str) -> list[Word]:
    """Numbers count as words, and so does each character of a script without spaces."""
    words = []
    for sentence, (start, end) in enumerate(sentences_of(text)):
        for match in _WORD.finditer(text, start, end):
            form = unicodedata.normalize("NFKC", match[0]).casefold()
            if form[0].isdigit():
                form = stem = _NUMBER_NOISE.sub("", form)
            else:
                stem = _ENDING.sub("", form)[:_STEM_LETTERS]
            words.append(Word(match.start(), match.end(), form, stem, sentence))
    return words


def is_telling(word: Word) -> bool:
    """Most short English words say little."""
    return len(word.form) >= _SHORTEST_TELLING or not (word.form.isascii() and word.form.isalpha())
