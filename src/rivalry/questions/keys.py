"""The words that identify a question. Stored SAEs and detectors rely on this form, so it never changes."""

import unicodedata

import regex

# A number keeps its sign and decimals, C++ is not C, and scripts without spaces go by character.
_WORD = regex.compile(
    r"(?:(?<!\w)-)?\d+(?:\.\d+)*\w*|[\p{Han}\p{Hiragana}\p{Katakana}]|[^\W\p{Han}\p{Hiragana}\p{Katakana}]+[+#]*",
    regex.V1,
)
_NOISE = regex.compile(r"[\u0300-\u036f]|(?<=\d),(?=\d{3}\b)|(?<=\b\p{L})\.(?=\p{L}\b)")  # accents; 1,000; U.S.
_ARTICLES = {"a", "an", "the"}


def normalise(text: str) -> str:
    """The words of a text, without case, accents, punctuation or articles."""
    words = _WORD.findall(_NOISE.sub("", unicodedata.normalize("NFKD", text.casefold())))
    return " ".join([word for word in words if word not in _ARTICLES] or words) or text.strip()
