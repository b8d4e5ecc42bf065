"""A text as the observer reads it, and the way back from there to the caller's characters.

JSON becomes lines of "name: value", since its brackets and escapes hide the words. Any other text only loses what
differs between systems: carriage returns, and accents that are stored apart from their letters.
"""

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import regex

_FENCED = re.compile(r"\s*(?:```(?:json)?\s*)?([\[{].*[\]}])\s*(?:```\s*)?", re.S)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[^\s"\[\]{}:,]+|\S')
_JSON_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.", re.S)
_BETWEEN_WORDS = re.compile(r"[_-]|(?<=[a-z])(?=[A-Z])")
_NAMES_SHOWN = 3
ADDED = -1


class Field(NamedTuple):
    """A value of a JSON text. A string's start and end lie inside its quotation marks."""

    start: int
    end: int
    pointer: str


@dataclass(frozen=True)
class Prose:
    text: str
    origins: np.ndarray
    """[characters, 2]: where each starts and ends in the caller's text. ADDED for one that is not judged."""
    fields: list[Field]


def as_prose(given: str) -> Prose:
    """What the observer reads of `given`."""
    values = list(_json_values(given))
    if not values and "\r" not in given and unicodedata.is_normalized("NFC", given):
        return Prose(given, np.arange(len(given))[:, None] + [0, 1], [])
    pieces = [] if values else [(_tidied(found[0]), found.span()) for found in regex.finditer(r"\X", given)]
    for field, name in values:
        pieces.append((f"{name}: " if name else "", (ADDED, ADDED)))
        characters = _JSON_CHARACTER.finditer(given, field.start, field.end)
        pieces += [(json.loads(f'"{c[0]}"') if c[0][0] == "\\" else c[0], c.span()) for c in characters]
        pieces.append(("\n", (ADDED, ADDED)))
    origins = np.repeat([origin for _, origin in pieces], [len(text) for text, _ in pieces], axis=0)
    text = "".join(text for text, _ in pieces).encode(errors="replace").decode()  # JSON can spell half of a character
    return Prose(text, origins, [field for field, _ in values])


def _tidied(grapheme: str) -> str:
    return "\n" if "\r" in grapheme else unicodedata.normalize("NFC", grapheme)


def _json_values(text: str) -> Iterator[tuple[Field, str]]:
    """Each value with its name in words, if the text is a JSON object or list. `json` itself gives no positions."""
    if not (body := _FENCED.fullmatch(text)):
        return
    try:
        json.loads(body[1], parse_int=str)
    except (ValueError, RecursionError):
        return
    path: list[int | str | None] = []  # None in an object whose next string is a name
    for token in _JSON_TOKEN.finditer(text, *body.span(1)):
        if token[0] in "[{":
            path.append(0 if token[0] == "[" else None)
        elif token[0] in "]}":
            path.pop()
        elif token[0] == ",":
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
        elif path[-1] is None:
            path[-1] = json.loads(token[0])
        elif token[0] != ":":
            pointer = "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)
            name = " ".join([step for step in path if isinstance(step, str)][-_NAMES_SHOWN:])
            quoted = token[0][0] == '"'
            yield Field(token.start() + quoted, token.end() - quoted, pointer), _BETWEEN_WORDS.sub(" ", name)
