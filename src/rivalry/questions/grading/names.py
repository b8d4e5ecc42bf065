"""Names that hold another name: West Virginia is not Virginia, nor Guinea-Bissau Guinea."""

from collections.abc import Sequence
from functools import cache

from babel import Locale

from rivalry.questions.grading import vocabulary
from rivalry.questions.grading.asked import Asked
from rivalry.questions.grading.mentions import Span, neighbour, whole_mentions
from rivalry.questions.grading.stance import adds_nothing
from rivalry.questions.grading.terms import Kind, Terms, read_terms, spelled

_SEQUELS = frozenset(map(str, range(2, 30)))
_SAME_ROOT = 4  # letters, as in Argentine and Argentinian


def is_another_name(said: Terms, span: Span, gold: Terms) -> bool:
    """Whether the words around a mention make it the name of something else."""
    first, last = span
    if said[first].kind is not Kind.WORD:
        return False
    before, after = neighbour(said, first, -1), neighbour(said, last, 1)
    keys = {term.key for term in gold}
    if gold[-1].is_name and _is_numbered(said, last):
        return True
    if before and before.key in vocabulary.NAME_CHANGERS - keys and before.is_name >= said[first].is_name:
        return before.is_name or gold[0].is_name
    place = first
    while (word := neighbour(said, place, -1)) and word.is_name:
        if word.key in vocabulary.CAPITAL_NAME_CHANGERS - keys:
            return True
        place -= 1
    name, whole = spelled(said[first : last + 1]), spelled(gold)
    if not (before or after or name != whole):
        return False
    territories = _territories(("en",) if name.isascii() else ("zh", "zh_Hant", "ja"))
    if name != whole and territories.issuperset((name, whole)):
        return True
    longer = [before.key + name if before else "", name + after.key if after else ""]
    return any(other in territories and other not in whole for other in longer)


def _is_numbered(said: Terms, last: int) -> bool:
    """Rocky II is not Rocky, though Napoleon I is Napoleon. The 2 of "Rocky 2 times" counts something else."""
    number, after = neighbour(said, last, 1), neighbour(said, last + 1, 1)
    if number is None or number.gap != " " or number.unit:
        return False
    if number.kind is Kind.NUMBER:
        counts = after is not None and after.kind is not Kind.FUNCTION
        return number.key in _SEQUELS and not (counts or number.ordinal)
    return not _SEQUELS.isdisjoint(number.readings)


@cache
def _territories(locales: tuple[str, ...]) -> frozenset[str]:
    names = [read_terms(name) for locale in locales for name in Locale.parse(locale).territories.values()]
    return frozenset(spelled(name) for name in names if name[-1].key not in vocabulary.TITLES)


def contradicts_a_fuller_gold(said: Terms, span: Span, golds: Sequence[Terms], asked: Asked) -> bool:
    """Where both "Dollar" and "Fijian Dollar" are gold, "Canadian Dollar" is wrong."""
    before = neighbour(said, span[0], -1)
    if not before or not before.is_name or before.key in vocabulary.TITLES or adds_nothing(before, asked):
        return False
    mention = said[span[0] : span[1] + 1]
    fuller = [
        gold
        for gold in golds
        for first, _ in whole_mentions(gold, mention)
        if (word := neighbour(gold, first, -1)) and word.is_name and word.key not in vocabulary.TITLES
    ]
    name = [term for term in said[max(span[0] - 3, 0) : span[0]] if term.is_name]
    roots = {term.key[:_SAME_ROOT] for gold in golds for term in gold}
    return bool(fuller) and not any(term.key[:_SAME_ROOT] in roots for term in name)
