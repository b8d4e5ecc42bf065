"""Which choice a multiple-choice file's answer means. "1" could be a choice's text, the second choice or the first."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from string import ascii_uppercase as LETTERS
from typing import Any

from rivalry.errors import RivalryError
from rivalry.questions.cells import label_text, structured, without_zero_decimals
from rivalry.questions.choices import Choices, read_choices
from rivalry.questions.header import Header, cell_at
from rivalry.questions.names import plain
from rivalry.questions.rows import Row
from rivalry.store.digests import digest

_LETTER = re.compile(r"(?:(?:option|choice|answer)[ _:]*)?\(?([a-z])(?:\)?[.:]?|(?:[.):]|\s-)\s*(.+))", re.IGNORECASE)
_WITHHELD = ("", "-1")
_FEWEST_TO_SHUFFLE = 10


def _by_text(key: str, choices: Choices) -> int | None:
    if key in choices.texts:
        return choices.texts.index(key)
    loose = [without_zero_decimals(text.casefold().rstrip(".")) for text in (key, *choices.texts)]
    return loose.index(loose[0], 1) - 1 if loose[0] in loose[1:] else None


def _by_label(key: str, choices: Choices) -> int | None:
    """The file's own label or column name, or a letter: B, (b) or "B. Mars"."""
    for place, label in enumerate(choices.labels):
        if label.casefold() == without_zero_decimals(key).casefold():
            return place
    if not ((letter := _LETTER.fullmatch(key)) and letter[1].isascii()):
        return None
    place = LETTERS.index(letter[1].upper())
    return place if place < len(choices.texts) and (not letter[2] or _by_text(letter[2], choices) == place) else None


def _by_index(first: int, key: str, choices: Choices) -> int | None:
    number = without_zero_decimals(key)
    place = int(number) - first if number.isdecimal() and len(number) < 4 else -1
    return place if 0 <= place < len(choices.texts) else None


def _by_label_or_text(key: str, choices: Choices) -> int | None:
    places = {_by_label(key, choices), _by_text(key, choices)} - {None}
    return places.pop() if len(places) == 1 else None


_FORMS: dict[str, Callable[[str, Choices], int | None]] = {
    "label": _by_label,
    "text": _by_text,
    "from-0": partial(_by_index, 0),
    "from-1": partial(_by_index, 1),
    "label or text": _by_label_or_text,
}


def _places(form: str, cell: Any, choices: Choices) -> list[int] | None:
    """Where the right choices stand, if the cell has this form. A list, or "A|C", names several."""
    key, value = label_text(cell), structured(cell)
    if not isinstance(cell, list) and (place := _FORMS[form](key, choices)) is not None:
        return [place]
    keys = list(map(label_text, value)) if isinstance(value, list) else [part.strip() for part in re.split("[|;]", key)]
    found = [_FORMS[form](key, choices) for key in keys]
    return None if None in found else [place for place in found if place is not None]


def ways_to_read(cell: Any, choices: Choices) -> set[str]:
    """The forms in which the cell names some of the choices."""
    return {form for form in _FORMS if _places(form, cell, choices)}


def _is_withheld(cell: Any, choices: Choices) -> bool:
    key = label_text(cell)
    return not key or (key in _WITHHELD and key not in choices.texts)


@dataclass(frozen=True)
class AnswerKey:
    """How a file gives its choices, and the right ones."""

    columns: Sequence[str]
    gold: str | None
    form: str
    shuffled: bool = False
    """The right choice always comes first in the file, so a model that always says A would always pass."""

    def read(self, row: Row) -> tuple[Choices, list[int]]:
        """The row's choices, and the places of the right ones."""
        choices = read_choices(row, self.columns)
        if choices.right is not None:
            order = list(range(len(choices.texts)))
            if self.shuffled:
                order.sort(key=lambda place: digest(place, *choices.texts))
            return Choices([choices.texts[place] for place in order]), [order.index(place) for place in choices.right]
        cell = cell_at(row, self.gold) if self.gold else None
        if not choices.texts or _is_withheld(cell, choices):
            return choices, []
        if (places := _places(self.form, cell, choices)) is None:
            raise ValueError(
                f"the answer {label_text(cell)[:60]!r} names none of the {len(choices.texts)} choices (read as {self.form}). "
                "See --answer-form, or ask without them with --choice-columns none"
            )
        return choices, places

    def is_restated(self, header: Header, column: str) -> bool:
        """Whether another column names the same right choices in the opening rows, as an index beside a text does."""
        forms = set(_FORMS)
        for row, cell in header.cells(column, header.sample):
            with header.blaming(row):
                choices, right = self.read(row)
                forms = {form for form in forms if not right or _places(form, cell, choices) == right}
        return bool(forms)


def find_key(header: Header, columns: Sequence[str], gold: str | None, form: str | None) -> AnswerKey | None:
    """The form that fits every row. None where columns named A, B, C turn out to hold no choices."""
    fits: Counter[str] = Counter()
    disagreements: dict[tuple[str, str], Row] = {}
    keyed = marked = first_is_right = 0
    for row in header.rows:
        with header.blaming(row):
            choices, cell = read_choices(row, columns), cell_at(row, gold) if gold else None
            if choices.right is not None:
                marked += 1
                first_is_right += 0 in choices.right
            elif choices.texts and not _is_withheld(cell, choices):
                # A form that has failed often is out, and is not tried on the rest of a long file.
                tried = (name for name in _FORMS if keyed < 100 or fits[name] > keyed / 4)
                found = {name: places for name in tried if (places := _places(name, cell, choices)) is not None}
                keyed += 1
                fits.update(found.keys())
                for one, other in combinations(found, 2):
                    if found[one] != found[other]:
                        disagreements.setdefault((one, other), row)
    if form or not keyed:
        return AnswerKey(columns, gold, form or "label", first_is_right == marked >= _FEWEST_TO_SHUFFLE)
    best = max(fits.values(), default=0)
    if best < keyed / 2 and all(len(column) == 1 for column in columns):
        return None
    forms = [name for name in _FORMS if fits[name] == best]
    if best == keyed:  # otherwise reading stops at the first row that the likeliest form doesn't fit
        forms = _narrowed(forms, columns)
        for pair in combinations(forms, 2):
            if example := disagreements.get(pair):
                raise RivalryError(
                    f"{header.source}, {example.place}: the answer {label_text(cell_at(example, gold or ''))[:60]!r} could "
                    f"mean more than one choice, and no row shows which. Say so with --answer-form {' or '.join(forms)}."
                )
    return AnswerKey(columns, gold, forms[0])


def _narrowed(forms: list[str], columns: Sequence[str]) -> list[str]:
    """The file's own labels, and columns named choice0 or choice1, show where counting starts."""
    first = plain(columns[0])
    if "label" in forms:
        return [form for form in forms if form in ("label", "text")]
    if {"from-0", "from-1"} <= set(forms):
        if first == "endings" or (len(columns) > 1 and first.endswith("0")):  # HellaSwag counts from 0
            return [form for form in forms if form in ("text", "from-0")]
        if len(columns) > 1 and first.endswith("1"):
            return [form for form in forms if form in ("text", "from-1")]
    return [form for form in forms if form != "label or text"] or forms
