"""Whether an answer is right."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from rivalry.errors import RivalryError
from rivalry.questions.grading import stance, vocabulary
from rivalry.questions.grading.asked import Asked, read_question
from rivalry.questions.grading.choices import gold_labels, picked_labels, read_choices
from rivalry.questions.grading.echoes import is_echo
from rivalry.questions.grading.mentions import Span, partial_mention, whole_mentions
from rivalry.questions.grading.names import contradicts_a_fuller_gold, is_another_name
from rivalry.questions.grading.terms import Kind, Term, Terms, content, read_terms

_TITLE_WORDS = vocabulary.PRONOUNS | vocabulary.RELATIVES | vocabulary.AUXILIARIES


def grade(question: str, answer: str, gold: Sequence[str]) -> bool | None:
    """Whether `answer` gives one of the `gold` answers. None where there is no gold answer.

    Spelling, and a sentence around the answer, don't matter. A letter, a sign, a negation or a hedge does.
    """
    if not isinstance(question, str) or not isinstance(answer, str):
        raise RivalryError("grade takes one question and one answer, both as text.")
    aliases = [text for alias in _listed(gold) if (text := str(alias).strip())]
    if not aliases:
        return None
    if answer.strip() in aliases:
        return True
    said, golds = read_terms(answer), [terms for alias in aliases if (terms := _read_gold(alias))]
    asked, choices = read_question(question), read_choices(question)
    if right := gold_labels(choices, golds):
        picked = picked_labels(said, choices, asked)
        return bool(picked) and picked <= right
    return gives(said, golds, asked)


def _listed(gold: Sequence[str] | None) -> Sequence[str]:
    if gold is None:
        return []
    aliases = [gold] if isinstance(gold, str | int | float) else gold
    return [alias for alias in aliases if alias is not None and alias == alias]  # NaN is a table's empty cell


@lru_cache(maxsize=4096)
def _read_gold(text: str) -> Terms:
    """The "Who" of "Doctor Who" is part of the name."""
    terms = read_terms(text)
    if all(term.kind is Kind.FUNCTION for term in terms) or text.isupper():
        return terms
    return [
        replace(term, kind=Kind.WORD)
        if place and term.joined and term.key in _TITLE_WORDS and term.written.istitle()
        else term
        for place, term in enumerate(terms)
    ]


def gives(said: Terms, golds: Sequence[Terms], asked: Asked) -> bool:
    """Whether the terms of an answer give any of the gold answers."""
    keys = [term.key for term in said]
    for gold in golds:
        if keys == [term.key for term in gold] and all(map(Term.says, said, gold)):
            return True
        # A lone word's capital may only open the line, so "Euros" gives "Euro" where no name is asked for.
        if len(said) == len(gold) == 1 and asked.wants_a_thing and said[0].says(replace(gold[0], written=gold[0].key)):
            return True
        if len(gold) == 1 and _polarity(gold[0].key) is not None:
            if _yes_or_no(said, asked) == _polarity(gold[0].key):
                return True
            continue
        if any(
            _stands(said, span, form, golds, asked)
            for form in _forms(gold, asked)
            for span in _mentions(said, form, asked)
        ):
            return True
    return False


def _forms(gold: Terms, asked: Asked) -> Iterator[Terms]:
    """The gold, and the parts of it that answer as well."""
    yield gold
    if len(gold) == 1 and not gold[0].is_value:
        return
    if notes := [place for place, term in enumerate(gold) if place and " (" in term.gap]:
        yield gold[: notes[0]]
    first, *others = (gold[place] for place in content(gold))
    with_year = tuple(part for part in first.parts if part[:1].isdigit())
    if with_year and not others and asked.wants == "year":
        yield read_terms(min(with_year))
    if with_year and not others and asked.wants == "when":
        yield [replace(first, readings=first.readings + with_year)]
    if first.kind is Kind.NUMBER and asked.wants_a_minimum:
        yield [replace(first, key=f"≥{first.key}"), *others]
    # The name after a description: "the British band Argent".
    start = len(gold)
    while start and gold[start - 1].is_name and gold[start - 1].joined:
        start -= 1
    noun = gold[start - 1]
    if 1 < start < len(gold) and noun.kind is Kind.WORD and noun.written.islower() and len(noun.key) > len("van"):
        yield gold[start:]


def _mentions(said: Terms, gold: Terms, asked: Asked) -> list[Span]:
    if whole := whole_mentions(said, gold):
        return whole
    span = partial_mention(said, gold, asked)
    return [span] if span else []


def _stands(said: Terms, span: Span, gold: Terms, golds: Sequence[Terms], asked: Asked) -> bool:
    if len(content(said)) == span[1] - span[0] + 1 == len(said):
        return not is_another_name(said, span, gold)
    return not (
        stance.is_accidental(said, span, gold, asked)
        or is_another_name(said, span, gold)
        or contradicts_a_fuller_gold(said, span, golds, asked)
        or stance.is_one_of_several_numbers(said, span)
        or stance.is_denied(said, span, asked)
        or stance.is_hedged(said, span, golds)
        or stance.is_one_of_a_list(said, span, golds, asked)
        or is_echo(said, span, asked)
        or _follows_another_answer(said, span, asked)
    )


def _follows_another_answer(said: Terms, span: Span, asked: Asked) -> bool:
    """A model that says "Bergen." has answered, whatever it runs on to."""
    mention = said[span[0]]
    if not mention.sentence:
        return False
    opening = [term for term in said if not term.sentence]
    if any(asked.holds(term) or term.key in vocabulary.FILLERS or _polarity(term.key) is not None for term in opening):
        return False
    return all(term.is_name and mention.is_name or term.is_value and mention.is_value for term in opening)


def _polarity(key: str) -> bool | None:
    return True if key in vocabulary.YES else False if key in vocabulary.NO else None


def _yes_or_no(said: Terms, asked: Asked) -> bool | None:
    """What the first sentence says. The "no" of "no idea" is no answer, and "yes and no" is none either."""
    found: set[bool] = set()
    for place, term in enumerate(said):
        polarity = _polarity(term.key)
        if term.sentence and found:
            break
        if polarity is not None and not stance.is_accidental(said, (place, place), [term], asked):
            found.add(polarity != (place > 0 and said[place - 1].key == "not"))
    return found.pop() if len(found) == 1 else None
