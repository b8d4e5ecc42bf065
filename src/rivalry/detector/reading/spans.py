"""From a probability for each token to spans of the caller's response."""

import numpy as np
import regex

from rivalry.detector.judgement import Span
from rivalry.detector.reading.prose import Field, as_prose

_JOINED_GAP = 3
_WORD = regex.compile(r"\d+(?:[.,]\d+)+|(?:(?![\p{Han}\p{Hiragana}\p{Katakana}])\w)+|\X", regex.V1)


def spans_of(response: str, origins: np.ndarray, p_wrong: np.ndarray, threshold: float) -> list[Span]:
    """Runs of tokens at or above `threshold`, widened to whole words. None crosses a line or a JSON field."""
    by_character = np.zeros(len(response))
    for (start, end), probability in zip(origins, p_wrong, strict=True):
        by_character[start:end] = np.maximum(by_character[start:end], probability)
    lines = (Field(line.start(), line.end(), "") for line in regex.finditer(r"[^\r\n]+", response))
    spans = []
    for field in as_prose(response).fields or lines:
        runs: list[list[int]] = []
        for word in _WORD.finditer(response, field.start, field.end):
            if word[0].strip() and by_character[word.start() : word.end()].max() >= threshold:
                if runs and word.start() - runs[-1][1] <= _JOINED_GAP:
                    runs[-1][1] = word.end()
                else:
                    runs.append([*word.span()])
        spans += [
            Span(start, end, float(by_character[start:end].max()), response[start:end], field.pointer or None)
            for start, end in runs
            if any(map(str.isalnum, response[start:end]))
        ]
    return spans
