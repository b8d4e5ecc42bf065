"""Choices under a name that doesn't say so. What shows them is another column, which points at one in every row."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

from rivalry.errors import RivalryError
from rivalry.questions import names
from rivalry.questions.answer_key import ways_to_read
from rivalry.questions.cells import label_text, structured
from rivalry.questions.choices import read_choices
from rivalry.questions.header import Header
from rivalry.questions.names import plain

_LISTS = ("answers", "possibleanswers", "candidates", "candidateanswers", "answercandidates", "alternatives")
_STEMS = ("a", "ans", "answer", "candidate", "alternative")
_NEVER = (*names.PASSAGE, *names.CHATS, "tags", "aliases", "answeraliases", "acceptedanswers", "correctanswers")


def hidden_choices(header: Header, chosen: Sequence[str], taken: Sequence[str]) -> list[str]:
    """The columns of such choices, or none. `chosen` is the user's answer column, and those `taken` have other roles."""
    for columns, usual in _lists(header, [*taken, *chosen]):
        answers = list(chosen) or header.named(list(chain(*names.ANSWER)), [*taken, *columns])[:1]
        keys = header.named(names.RIGHT_CHOICE, taken) if not chosen and (usual or not answers) else []
        for key in [*answers, *keys]:
            ways = _ways(header, columns, key)
            if not ways or (key in answers and "text" in ways):
                continue
            binary = {label_text(cell) for _, cell in header.cells(key)} <= {"0", "1", ""}
            if usual and plain(key) not in ("label", "key") and not (plain(key) == "correct" and binary):
                return columns
            listed = ",".join(columns)
            raise RivalryError(
                f"{header.source}: {key!r} seems to name the right one of the choices in {listed!r}. "
                f"If it does, say so with --choice-columns {listed}. If they are no choices, use --choice-columns none."
            )
    return []


def _lists(header: Header, taken: Sequence[str]) -> Iterator[tuple[list[str], bool]]:
    """Each column of lists and each run of numbered columns, and whether choices often go by its name."""
    runs = defaultdict(list)
    for name in header.names:
        if name in taken or plain(name) in _NEVER:
            continue
        usual, cells = plain(name) in _LISTS, map(structured, header.examples(name))
        if all(isinstance(cell, list | dict) or (usual and re.search("[|;]", str(cell))) for cell in cells):
            yield [name], usual
        elif (numbered := re.fullmatch(r"(\D+)\d{1,2}", plain(name))) and numbered[1] not in _NEVER:
            runs[numbered[1]].append(name)
    for stem, run in runs.items():
        # Beside an answer of 0 or 1, sentence1 and sentence2 are a pair to compare.
        if len(run) > (1 if stem in _STEMS else 2):
            yield sorted(run, key=lambda name: (len(name), name)), stem in _STEMS


def _ways(header: Header, columns: Sequence[str], key: str) -> set[str]:
    """The forms in which the key names a choice in all the opening rows that have any."""
    found = []
    for row, cell in header.cells(key, header.sample):
        try:
            choices = read_choices(row, columns)
        except (ValueError, RecursionError):
            return set()
        if len(choices.texts) == 1 or choices.right is not None:
            return set()
        if choices.texts and label_text(cell) not in ("", "-1"):
            found.append(ways_to_read(cell, choices))
    return set.intersection(*found) if found else set()
