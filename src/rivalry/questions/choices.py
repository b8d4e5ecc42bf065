"""The choices of a multiple-choice question, in the forms that files give them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import Any

from rivalry.questions.cells import cell_text, label_text, structured
from rivalry.questions.header import NONE, Header, cell_at, root
from rivalry.questions.names import CHOICES, plain
from rivalry.questions.ratings import own_rating
from rivalry.questions.rows import Row

_CHOICE_COLUMN = re.compile(r"(choices?|options?|opt|op|ending|sol|answer|ans|)([a-z]|\d{1,2})")
_TEXT_FIELDS = ("text", "choices", "value", "content", "answer")


@dataclass(frozen=True)
class Choices:
    """One question's choices. The model sees them as A, B, C, whatever the file calls them."""

    texts: Sequence[str] = ()
    labels: Sequence[str] = ()
    """What the file calls each, where it says."""
    right: Sequence[int] | None = None
    """The places of the right ones, where the choices themselves say."""

    def after(self, question: str) -> str:
        """The question as the model sees it."""
        pairs = list(zip(LETTERS, self.texts, strict=False))
        listed = (
            text in question and re.search(rf"\b{letter}[.):] ?{re.escape(text)}", question) for letter, text in pairs
        )
        return question if all(listed) else " ".join([question, *(f"{letter}. {text}" for letter, text in pairs)])


def choice_columns(header: Header, question: str, wanted: Sequence[str] | None, taken: Sequence[str]) -> list[str]:
    """The one column that lists the choices, or a column for each, or none."""
    if wanted:
        return [] if list(wanted) == [NONE] else [header.find(name) for name in wanted]
    for column in [*header.named(CHOICES, taken), f"{root(question)}.choices"]:
        if any(_lists_choices(cell) for cell in header.examples(column)):
            return [column]
    families: dict[str, dict[str, str]] = {}
    for name in header.names:
        if name not in taken and (parts := _CHOICE_COLUMN.fullmatch(plain(name))):
            families.setdefault(parts[1], {})[parts[2]] = name
    for stem, family in sorted(families.items(), reverse=True):
        # answer1 and answer2 are two gold answers.
        numbered = [] if stem in ("", "answer", "ans") else [list(map(str, range(first, 27))) for first in (0, 1)]
        for labels in (list(LETTERS.lower()), *numbered):
            count = next((place for place, label in enumerate(labels) if label not in family), len(labels))
            if count > 2 or (count == 2 and family[labels[0]] != "a"):  # a and b are a sum's operands
                return [family[label] for label in labels[:count]]
    return []


def _lists_choices(cell: Any) -> bool:
    """An API's log has `options` too, which are settings, and `choices`, which are replies."""
    try:
        choices = _from_cell(cell)
    except ValueError:
        return False
    return "finish_reason" not in str(cell) and len(choices.texts) > (choices.right is not None)


def read_choices(row: Row, columns: Sequence[str]) -> Choices:
    """A row may have none, in a file that mixes both kinds of question."""
    if len(columns) == 1:
        choices = _from_cell(cell_at(row, columns[0]))
    else:
        choices = Choices([label_text(cell_at(row, column)) for column in columns], columns)
    texts = list(choices.texts)
    while texts and not texts[-1]:
        texts.pop()
    if len(texts) > len(LETTERS):
        raise ValueError(f"there are over {len(LETTERS)} choices. --choice-columns none asks without them")
    return Choices(_unlabelled(texts), choices.labels[: len(texts)], choices.right)


def _from_cell(cell: Any) -> Choices:
    value = structured(cell)
    if isinstance(value, dict):
        return _from_object(
            {str(name): structured(item) if not isinstance(item, str) else item for name, item in value.items()}
        )
    if not isinstance(value, list):
        return Choices(_from_text(cell_text(value)))
    if not any(isinstance(item, dict) for item in value):
        return Choices(list(map(label_text, value)))
    texts = [
        next((item[name] for name in _TEXT_FIELDS if name in item), None) if isinstance(item, dict) else None
        for item in value
    ]
    if None in texts:
        raise ValueError("a choice has no field named text. Name the field, as in --choice-columns choices.name")
    labels = [label_text(item.get("label", item.get("key"))) for item in value]
    marks = [own_rating(item) for item in value]
    right = None if None in marks or labels == ["0", "1"] else [place for place, mark in enumerate(marks) if mark]
    return Choices(list(map(label_text, texts)), labels if all(labels) else (), right)


def _from_object(value: dict[str, Any]) -> Choices:
    texts = next((value[name] for name in _TEXT_FIELDS if isinstance(value.get(name), list)), None)
    if (
        texts is not None
    ):  # ARC has {"text": [...], "label": [...]}, and TruthfulQA {"choices": [...], "labels": [1, 0]}
        listed = structured(value.get("label", value.get("labels")))
        labels = list(map(label_text, listed)) if isinstance(listed, list) else []
        if labels and "labels" in value and set(labels) <= {"0", "1"}:
            return _marked(texts, labels)
        return Choices(list(map(label_text, texts)), labels)
    cells = list(map(label_text, value.values()))
    if all(re.fullmatch(r"[A-Za-z]|\d{1,2}", label) for label in value) and not set(cells) <= {"0", "1"}:
        labels = sorted(value, key=lambda label: (len(label), label))
        return Choices([label_text(value[label]) for label in labels], labels)
    if set(cells) <= {"0", "1"}:  # {"Mars": 1, "Venus": 0}
        return _marked(list(value), cells)
    raise ValueError(
        "the choices are an object of an unknown form. Name their field, as in --choice-columns choices.name"
    )


def _marked(texts: list[Any], marks: list[str]) -> Choices:
    return Choices(
        list(map(label_text, texts)), right=[place for place, mark in enumerate(marks[: len(texts)]) if mark == "1"]
    )


def _from_text(text: str) -> list[str]:
    """From "A) Venus B) Mars", or from choices with a line break, bar, semicolon or comma between them."""
    if not text:
        return []
    starts: list[int] = []
    for label in re.finditer(r"(?<![^\s,;|])\(?([A-Za-z]) ?[.):]", text):
        if label[1].upper() == LETTERS[len(starts) % len(LETTERS)]:
            starts.append(label.start())
    if len(starts) > 1 and starts[0] == 0:
        parts = [text[start:end].rstrip(" \n,;|") for start, end in zip(starts, [*starts[1:], None], strict=True)]
    elif separator := next((mark for mark in "\n|;," if mark in text), None):
        parts = text.split(separator)
    else:
        raise ValueError(f"the choices {text[:60]!r} are not a list. --choice-columns none asks without them")
    return list(map(label_text, parts))


def _unlabelled(texts: list[str]) -> list[str]:
    """Without the labels of "(A) Venus" and "(B) Mars"."""
    labels = [re.match(r"\(?([A-Za-z]) ?[.):]\s*(?=\S)", text) for text in texts]
    if len(texts) > 1 and all(
        label and label[1].upper() == letter for label, letter in zip(labels, LETTERS, strict=False)
    ):
        return [text[label.end() :] for text, label in zip(texts, labels, strict=True) if label]
    return texts
