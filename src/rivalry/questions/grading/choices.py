"""Multiple choice: which of "A. Venus B. Mars" an answer picks, by label or by text."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from string import ascii_uppercase
from typing import NamedTuple

import regex

from rivalry.questions.grading import vocabulary
from rivalry.questions.grading.asked import Asked
from rivalry.questions.grading.mentions import neighbour, partial_mention, whole_mentions
from rivalry.questions.grading.names import is_another_name
from rivalry.questions.grading.stance import is_accidental, is_denied, is_one_of_several_numbers
from rivalry.questions.grading.terms import Kind, Terms, read_terms

_LABEL = regex.compile(r"(?<![\w.-])\(?([A-Za-z]|\d\d?(?=\)))[.):](?:\s|(?=\w(?!\.)))")
_ORDERS = (list(ascii_uppercase), [str(number) for number in range(1, 27)])
_JOINERS = vocabulary.ALTERNATIVES | vocabulary.ARTICLES | vocabulary.FILLERS | {"and"}
_NO_QUESTION = Asked("")  # the question holds every word of its choices


class Choice(NamedTuple):
    """One of a question's choices."""

    label: str
    terms: Terms


class _Pick(NamedTuple):
    first: int
    last: int
    label: str
    by_label: bool


@lru_cache(maxsize=256)
def read_choices(question: str) -> Sequence[Choice]:
    """The choices that a question lists, or none."""
    marks = list(_LABEL.finditer(question))
    for order in _ORDERS:
        count = 0
        for mark in marks:
            count += count < len(order) and mark[1].upper() == order[count]
        if count < 2:
            continue
        # From the end, since the question itself may hold an "A.".
        choices, end = list[Choice](), len(question)
        for mark in reversed(marks):
            if count and mark[1].upper() == order[count - 1]:
                choices.insert(0, Choice(mark[1].casefold(), read_terms(question[mark.end() : end])))
                count, end = count - 1, mark.start()
        return choices
    return ()


def gold_labels(choices: Sequence[Choice], golds: Sequence[Terms]) -> set[str]:
    """The choices that the gold answers name. Where they give both a text and its label, those choices alone."""
    keys = [[term.key for term in gold] for gold in golds]
    by_label = {choice.label for choice in choices if [choice.label] in keys}
    by_text = {choice.label for choice in choices if [term.key for term in choice.terms] in keys}
    return by_label & by_text or by_label | by_text


def picked_labels(said: Terms, choices: Sequence[Choice], asked: Asked) -> set[str]:
    """The first choice that the answer gives, and those that it lists with that one."""
    if len(said) > 1 and (copied := {choice.label for choice in choices if _is_copy(said, choice.terms)}):
        return copied  # choices may differ in a function word alone
    chain: list[_Pick] = []
    for pick in _picks(said, choices, asked):
        if is_denied(said, (pick.first, pick.last), asked):
            continue
        if chain:
            between = said[chain[-1].last + 1 : pick.first]
            after = neighbour(said, pick.last, 1)
            # "B. Venus is red" gives two choices. "The answer is B. Venus is pale" gives one and explains it.
            is_text_of_label = chain[-1].by_label and chain[-1].first == 0
            explains = after and after.key in vocabulary.AUXILIARIES and not (between or is_text_of_label)
            joiners = _JOINERS | vocabulary.PREPOSITIONS if is_text_of_label else _JOINERS
            if explains or any(term.key not in joiners for term in between):
                break
        chain.append(pick)
    if chain:
        return {pick.label for pick in chain}
    nearly = ((choice.label, partial_mention(said, choice.terms, _NO_QUESTION)) for choice in choices)
    return {label for label, span in nearly if span and not is_denied(said, span, asked)}


def _is_copy(said: Terms, text: Terms) -> bool:
    return [(term.key, term.unit) for term in said] == [(term.key, term.unit) for term in text]


def _picks(said: Terms, choices: Sequence[Choice], asked: Asked) -> Iterator[_Pick]:
    """From left to right, the longest mention at each place. A label wins over a text that reads the same."""
    labels = {choice.label for choice in choices}
    picks = [
        _Pick(place, place, term.key, True)
        for place, term in enumerate(said)
        if term.key in labels and _is_label(said, place, choices)
    ]
    for choice in filter(lambda choice: choice.terms, choices):
        for span in whole_mentions(said, choice.terms):
            operand = said[span[0]].kind is Kind.NUMBER and any(term.kind is Kind.SIGN for term in said)
            if operand and is_one_of_several_numbers(said, span):
                continue
            if not (is_another_name(said, span, choice.terms) or is_accidental(said, span, choice.terms, asked)):
                picks.append(_Pick(*span, choice.label, False))
    last = _Pick(-1, -1, "", False)

    def rank(pick: _Pick) -> tuple[int, bool, bool]:
        return pick.last, last.by_label and pick.label == last.label, pick.by_label

    for first, here in groupby(sorted(picks), key=lambda pick: pick.first):
        if first > last.last:
            last = max(here, key=rank)
            yield last


def _is_label(said: Terms, place: int, choices: Sequence[Choice]) -> bool:
    """Not the article "A", nor the letter of "Vitamin C"."""
    before = neighbour(said, place, -1)
    if said[place].kind is Kind.FUNCTION:
        return False
    if before is None or before.kind is not Kind.WORD or before.key in vocabulary.FILLERS or not before.is_name:
        return True
    listed = [term for term in said[place + 1 : place + 3] if term.key not in _JOINERS or term.kind is Kind.LETTER]
    if listed and listed[0].sentence == before.sentence and any(listed[0].key == choice.label for choice in choices):
        return True  # "Both A and B"
    return any(choice.terms and before.says(choice.terms[-1]) for choice in choices)
