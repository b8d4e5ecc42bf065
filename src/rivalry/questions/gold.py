"""The gold answers in a column's cells."""

import re
from collections import Counter
from collections.abc import Iterable
from html import unescape
from html.entities import html5
from typing import Any

from rivalry.questions.cells import Number, cell_text, label_text, structured
from rivalry.questions.chats import chat_part, is_chat
from rivalry.questions.header import NONE, Header
from rivalry.questions.names import REPLY, plain, words
from rivalry.questions.ratings import own_rating
from rivalry.questions.solutions import final_answer, without_latex

_FIELDS = ("text", "value", "aliases", "answer")  # SQuAD's, and TriviaQA's
_WITHHELD = "<unk>"  # TriviaQA's test answers
_PROSE_COLUMNS = {"assistant", "content", *(name for names in REPLY.values() for name in names)}
_INTERVAL = re.compile(r"\[[-\d.,\s]+\]")
_IN_BRACKETS = r"(?![^()]{0,80}\))"
_BAR = rf"\|{_IN_BRACKETS}"  # not that of P(A|B)
_SEMICOLON = rf";{_IN_BRACKETS}"
_ENTITY = re.compile(r"&(?:#\d{1,7};|#[xX][\da-fA-F]{1,6};|(\w{2,32};))")
_FORMULA = re.compile(
    r"\\[a-z]{2}|^-?\|.*\||\|[a-z]\| ?[-+=^<>]|[+=<>] ?\d*\|[a-z]\||\n\s*\|"
)  # LaTeX, |x| or a Markdown table


class GoldColumn:
    """A column of gold answers. What parts several in one cell is decided from all its cells."""

    def __init__(self, header: Header, name: str, separator: str | None = None) -> None:
        self.name = name
        last_word = "".join(words(name)[-1:])
        seen = _survey(cell for _, cell in header.cells(name))
        plural, prose = plain(name).endswith(("answers", "aliases")), last_word in _PROSE_COLUMNS
        self._lists = separator != NONE and not (last_word in _PROSE_COLUMNS and seen["lists"] < seen["filled"] / 2)
        self._intervals = not plural and seen["lists"] < seen["filled"] / 2
        self.note = ""
        self._separators = None
        if separator:
            self._separators = None if separator == NONE else re.compile(re.escape(separator.replace(r"\n", "\n")))
        elif plural or (not prose and _semicolons_part(seen)):
            self._separators = re.compile(f"{_BAR}|{_SEMICOLON}")
            if not plural:
                self.note = f"Semicolons part the answers in {seen['semicolons']:,} cells; --answer-separator none keeps them whole."
        elif not prose:
            self._separators = re.compile(_BAR)
            if seen["semicolons"] > seen["sentences"]:
                self.note = f"{seen['semicolons']:,} answers hold a semicolon; --answer-separator ';' parts them there."
        self._chosen = bool(separator)

    def answers(self, cell: Any) -> list[str]:
        """Every answer that the cell gives."""
        if not isinstance(cell, str) or isinstance(cell, Number):
            return _flatten(cell)
        text = cell.strip()
        if self._lists and text.startswith(("[", "{")) and not (self._intervals and _INTERVAL.fullmatch(text)):
            if not isinstance(value := structured(text), str):
                return _flatten(value)
            if re.match(r"""[\[{]\s*['"]""", text):
                raise ValueError(f"{text[:60]!r} starts like a list of answers, but is not a valid one")
        parts = _parts(self._separators, text) if self._separators else [text]
        if len(parts) > 1 and not self._chosen and (final_answer(text) or ("|" in text and _FORMULA.search(text))):
            parts = [text]
        return [answer for part in parts for answer in _spellings(part)]


def _is_entity(found: re.Match[str]) -> bool:
    """As `&apos;` is, and the end of `AT&T;` is not."""
    return not found[1] or found[1] in html5


def _parts(separator: str | re.Pattern[str], text: str) -> list[str]:
    """The semicolon of an HTML entity parts nothing."""
    masked = _ENTITY.sub(lambda found: "_" * len(found[0]) if _is_entity(found) else found[0], text)
    edges = [0, *(edge for found in re.finditer(separator, masked) for edge in found.span()), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def _survey(cells: Iterable[Any]) -> Counter[str]:
    seen: Counter[str] = Counter()
    for cell in cells:
        if isinstance(cell, list | dict):
            seen["filled"] += 1
            seen["lists"] += 1
        elif text := cell.strip() if isinstance(cell, str) else cell_text(cell):
            seen["filled"] += 1
            if text[0] in "[{" and text[-1] in "]}":
                seen["lists"] += 1
            elif "|" in text:
                seen["bars"] += 1
            elif ";" in text and len(parts := _parts(_SEMICOLON, text)) > 1:
                longest = max(len(part.split()) for part in parts)
                seen["semicolons"] += 1
                seen["spaced"] += "; " in text
                seen["sentences"] += longest > 8 or (longest > 2 and text[-1] in ".!?")
    return seen


def _semicolons_part(seen: Counter[str]) -> bool:
    """They do where they are common, mostly stand outside sentences, and no other way of listing is more common."""
    count = seen["semicolons"]
    if count <= seen["lists"] + seen["bars"] or seen["sentences"] >= count / 2:
        return False
    return count >= seen["filled"] / 20 if count > 1 else seen["spaced"] >= seen["filled"] / 4


def _flatten(value: Any) -> list[str]:
    if not isinstance(value, str):
        value = structured(value)
    if isinstance(value, dict):
        fields = [item for name, item in value.items() if str(name).lower() in _FIELDS]
        if not fields:
            raise ValueError(
                f"the answer has none of the fields {', '.join(_FIELDS)}. Name one in --answer-column, as answer.field"
            )
        if own_rating(value) is False:
            return []
        value = [item for item in fields if not (isinstance(item, str) and item == _WITHHELD)]
    if is_chat(value):
        value = chat_part(value, "assistant")
    if isinstance(value, list):
        return [answer for item in value for answer in _flatten(item)]
    return _spellings(value)


def _spellings(value: Any) -> list[str]:
    if type(value) is str and len(value) > 5:
        value = value.rpartition("</think>")[2].strip()
        value = final_answer(value) or value
    if not (text := label_text(value)):
        return []
    if "\\" in text or "{,}" in text:
        return [text, without_latex(text)]
    decoded = _ENTITY.sub(lambda found: unescape(found[0]) if _is_entity(found) else found[0], text)
    return [text] if decoded == text or not decoded.strip() else [text, label_text(decoded)]
