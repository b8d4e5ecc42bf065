"""Whether an answer that names something also gives it as the answer."""

from collections.abc import Sequence
from functools import cache

from babel import Locale

from rivalry.questions.grading import vocabulary
from rivalry.questions.grading.asked import Asked
from rivalry.questions.grading.mentions import Span, neighbour
from rivalry.questions.grading.terms import Kind, Term, Terms, read_terms, spelled

_OPERATORS = frozenset("+-*^√")
_SHORT_SENTENCE = 8


def is_denied(said: Terms, span: Span, asked: Asked) -> bool:
    """ "Not Oslo", "I don't think it is Oslo" and "Oslo is not the capital"."""
    first, last = span
    for place in range(first - 1, -1, -1):
        term = said[place]
        if not neighbour(said, place, 1) or term.key in ("but", "and"):
            break
        if term.key in vocabulary.NEGATIONS or (term.key == "no" and place == first - 1):
            return place == first - 1 or not asked.is_negative
        if not _adds_nothing(term, asked) or (term.key in vocabulary.RELATIVES and term.key != "that"):
            break
    rest = _rest_of_clause(said, last)
    if not rest:
        return False
    if not rest[0].key.isascii():
        return any(denial in spelled(rest[:4]) for denial in vocabulary.DENIALS_AFTER)
    if rest[0].key not in vocabulary.AUXILIARIES and "'" not in rest[0].written:
        return False
    others = [term.key for term in rest if not _adds_nothing(term, asked)]
    return others == ["not"] or (len(others) == 1 and others[0] in vocabulary.DENIALS and not asked.is_negative)


def _adds_nothing(term: Term, asked: Asked) -> bool:
    return term.kind is Kind.FUNCTION or term.key in vocabulary.FILLERS or asked.holds(term)


def _rest_of_clause(said: Terms, last: int) -> Terms:
    end = last + 1
    while end < len(said) and said[end].joined:
        end += 1
    return said[last + 1 : end]


def is_hedged(said: Terms, span: Span, golds: Sequence[Terms]) -> bool:
    """ "Bergen or Oslo" and "10-12", unless the other answer is gold too."""
    for edge, step in zip(span, (-1, 1), strict=True):
        other = _alternative(said, edge, step)
        if other is None or any(other.says(term) for gold in golds for term in gold):
            continue
        if other.unit and said[edge].unit and other.unit != said[edge].unit:
            continue  # "24 hours or 1 day"
        # In a long sentence, "or" more often gives a second name for the same thing.
        is_short = sum(term.sentence == other.sentence for term in said) <= _SHORT_SENTENCE
        if is_short or (other.is_name and said[edge].is_name) or (other.is_value and said[edge].is_value):
            return True
    return False


def _alternative(said: Terms, edge: int, step: int) -> Term | None:
    """The term on that side which the answer offers as well."""
    offered, listed, start = False, None, said[edge]
    for place in range(edge + step, len(said) if step > 0 else -1, step):
        term, gap = said[place], said[max(place, place - step)].gap
        if term.sentence != start.sentence and not (offered or term.key in vocabulary.ALTERNATIVES):
            return None
        if term.key in vocabulary.ALTERNATIVES or (term.key in vocabulary.DOUBTS and step > 0):
            offered = True
        elif term.kind is Kind.FUNCTION or term.key in vocabulary.FILLERS:
            if term.key in vocabulary.AUXILIARIES and not offered:
                return None
        elif offered or (gap.strip() == "/" and len(said) == 2):
            return listed or term
        elif step > 0 and "," in gap and term.is_name == start.is_name:
            listed = listed or term  # "Oslo, Bergen or Moss"
        else:
            return None
    return None


def is_one_of_several_numbers(said: Terms, span: Span) -> bool:
    """An operand as in "3 + 4", a number other than the stated result, or one of "10-12" and "1, 2, 3"."""
    first, last = span
    if first != last or said[first].kind not in (Kind.NUMBER, Kind.LETTER):
        return False
    beside = [neighbour(said, first, step) for step in (-1, 1)]
    if any(term and term.kind is Kind.SIGN and term.key in _OPERATORS for term in beside):
        return True
    if said[first].kind is not Kind.NUMBER:
        return False
    if _bounds_a_range(said, first):
        return True
    others = [term for term in said if term.kind is not Kind.FUNCTION and term.key not in vocabulary.FILLERS]
    if all(term.kind is Kind.NUMBER for term in others):
        return any(term.key != said[first].key and term.sentence == said[first].sentence for term in others)
    result = _stated_result(said)
    return result is not None and result.key != said[first].key


def _bounds_a_range(said: Terms, place: int) -> bool:
    """Years are let be: "1939-1945" does tell when the war ended."""
    if said[place].is_year:
        return False
    for low, high in ((place - 1, place), (place, place + 1), (place - 2, place), (place, place + 2)):
        if low >= 0 and high < len(said) and said[low].kind is said[high].kind:
            link = said[low + 1].key if high - low == 2 else said[high].gap.strip()
            if link in ("-", "to") or (link == "and" and low and said[low - 1].key == "between"):
                return True
    return False


def _stated_result(said: Terms) -> Term | None:
    """The number after "the answer is", or after the last "=" where that ends the answer."""
    for place, term in enumerate(said):
        if term.key == "answer":
            following = next((other for other in said[place + 1 :] if other.kind is not Kind.FUNCTION), None)
            if following and following.kind is Kind.NUMBER:
                return following
    ends_a_sum = len(said) > 2 and said[-1].kind is Kind.NUMBER and (said[-2].key == "=" or "####" in said[-1].gap)
    return said[-1] if ends_a_sum else None


def is_part_of_another_name(said: Terms, span: Span, gold: Terms) -> bool:
    """West Virginia is not Virginia, nor Guinea-Bissau Guinea."""
    first, last = span
    before, after = neighbour(said, first, -1), neighbour(said, last, 1)
    if said[first].kind is not Kind.WORD:
        return False
    if before and not any(term.key == before.key for term in gold):
        if before.key in vocabulary.NAME_CHANGERS and before.is_name >= said[first].is_name:
            return before.is_name or gold[0].is_name
        if before.key in vocabulary.CAPITAL_NAME_CHANGERS and before.is_name:
            return True
    name = spelled(said[first : last + 1])
    longer = [before.key + name if before else "", name + after.key if after else ""]
    territories = _territories(("en",) if name.isascii() else ("zh", "zh_Hant", "ja"))
    return any(other in territories and other not in spelled(gold) for other in longer)


@cache
def _territories(locales: tuple[str, ...]) -> frozenset[str]:
    names = [read_terms(name) for locale in locales for name in Locale.parse(locale).territories.values()]
    return frozenset(spelled(name) for name in names if name[-1].key not in vocabulary.TITLES)


def is_accidental(said: Terms, span: Span, gold: Terms, asked: Asked) -> bool:
    """A gold such as "IN", "K" or "1" turns up in "born in Ohio", "J. K. Rowling" and "the first man"."""
    if len(gold) > 1 or len(said) == 1:
        return False
    term, wanted = said[span[0]], gold[0]
    before, after = neighbour(said, span[0], -1), neighbour(said, span[1], 1)
    if wanted.kind is Kind.NUMBER:
        is_rank = term.ordinal and not wanted.ordinal and after is not None and after.kind is not Kind.FUNCTION
        return is_rank or term.key == "i"
    if wanted.kind is not Kind.FUNCTION and not (len(wanted.key) <= 2 and wanted.key.isascii()):
        return False
    if any(other and other.is_name and not _adds_nothing(other, asked) for other in (before, after)):
        return True
    if wanted.kind is Kind.FUNCTION:
        return term.written != wanted.written or (after is not None and after.key not in vocabulary.COPULAS)
    return wanted.kind is Kind.LETTER and term.kind is not Kind.LETTER


def is_echo(said: Terms, span: Span, asked: Asked) -> bool:
    """Whether a mention made of the question's own words merely repeats them."""
    first, last = span
    mention = [term for term in said[first : last + 1] if term.kind is not Kind.FUNCTION]
    if not mention or not all(map(asked.holds, mention)):
        return _copies_the_passage(said, asked)
    if any(term.key in asked.alternatives for term in mention):
        return _comes_second(said, span, asked)
    before = next((term for term in reversed(said[:first]) if term.key not in vocabulary.ARTICLES), None)
    rest = _rest_of_clause(said, last)
    rest = [] if len(rest) == 1 and rest[0].key in vocabulary.TITLES else rest
    opens = before is None or before.sentence != said[first].sentence or ":" in said[first].gap
    if opens:
        names_it = bool(rest) and rest[0].key in vocabulary.COPULAS and rest[-1].kind is not Kind.FUNCTION
        if rest:
            return not (names_it and all(_adds_nothing(term, asked) for term in rest))
        return last + 1 < len(said) and ":" in said[last + 1].gap  # a heading
    assert before is not None
    is_predicate = before.key in vocabulary.COPULAS or before.key in ("called", "named", "it", "as")
    in_question = sum(term.key == mention[0].key for term in asked.terms)
    is_repeated = sum(term.key == mention[0].key and term.sentence == before.sentence for term in said) > in_question
    copied = [term.key for term in asked.terms[-2:]] == [before.key, said[last].key]
    return bool(rest) or not (is_repeated or (is_predicate and not copied))


def _copies_the_passage(said: Terms, asked: Asked) -> bool:
    if not said[-1].sentence or len(said) > len(asked.all_terms):
        return False
    return all(term.key == other.key for term, other in zip(said[:-1], asked.all_terms, strict=False))


def _comes_second(said: Terms, span: Span, asked: Asked) -> bool:
    """Of the question's alternatives, an answer picks the first that it names alone."""
    joiners = vocabulary.ALTERNATIVES | {"and", "than"}
    own = {term.key for term in said[span[0] : span[1] + 1]}
    for place, term in enumerate(said[: span[1] + 1]):
        if term.key in asked.alternatives:
            first, last = span if place >= span[0] else (place, place)
            before = [other.key for other in said[max(first - 2, 0) : first] if other.key not in vocabulary.ARTICLES]
            after = [other.key for other in said[last + 1 : last + 2] if other.key != "than"]
            if joiners.isdisjoint(before[-1:] + after) and not is_denied(said, (first, last), asked):
                return term.key not in own
    return True
