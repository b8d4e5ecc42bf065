"""Whether an answer that names something also gives it as the answer."""

from collections.abc import Sequence

from rivalry.questions.grading import vocabulary
from rivalry.questions.grading.asked import Asked
from rivalry.questions.grading.mentions import Span, neighbour
from rivalry.questions.grading.terms import Kind, Term, Terms, spelled

_OPERATORS = frozenset("+-*^√")
_SHORT_SENTENCE = 8
_LONG_LIST = 3  # commas: an address has two


def is_denied(said: Terms, span: Span, asked: Asked) -> bool:
    """As in "Not Oslo", "Bergen rather than Oslo" and "Oslo is not the capital"."""
    return _is_denied_before(said, span[0], asked) or _is_denied_after(said, span[1], asked)


def _is_denied_before(said: Terms, first: int, asked: Asked) -> bool:
    for place in range(first - 1, -1, -1):
        term, previous = said[place], said[place - 1].key if place else ""
        if not neighbour(said, place, 1):
            break
        if term.key in vocabulary.EXCLUSIONS or f"{previous} {term.key}" in vocabulary.EXCLUSIONS:
            return True
        if term.key in vocabulary.NEGATIONS or (term.key == "no" and place == first - 1):
            return place == first - 1 or not asked.is_negative
        is_verb = said[place + 1].key == "by"  # "not written by"
        if term.key in vocabulary.CLAUSE_OPENERS or not (is_verb or adds_nothing(term, asked)):
            break
    return False


def _is_denied_after(said: Terms, last: int, asked: Asked) -> bool:
    rest = rest_of_clause(said, last)
    if not rest:
        return is_taken_back(said, last)
    if not rest[0].key.isascii():
        return any(denial in spelled(rest[:4]) for denial in vocabulary.DENIALS_AFTER)
    if rest[0].key not in vocabulary.AUXILIARIES and "'" not in rest[0].written:
        return False
    others = [term.key for term in rest if not adds_nothing(term, asked)]
    if rest[0].written.startswith(("did", "does")):
        others = others[: max(len(others) - 1, 1)]  # the verb of "did not write it"
    if asked.is_negative:
        return False
    return others == ["not"] or (len(others) == 1 and others[0] in vocabulary.DENIALS)


def is_taken_back(said: Terms, last: int) -> bool:
    """As in "Oslo? No, Bergen" and "Oslo. Wait, no". The "No" of "No other city" and "No. 5" takes nothing back."""
    for place in range(last + 1, len(said)):
        if said[place].key == "no":
            following = said[place + 1] if place + 1 < len(said) else None
            if following is None or following.key in vocabulary.CORRECTIONS or "?" in said[place].gap:
                return True
            return not following.joined and not (following.kind is Kind.NUMBER and "." in following.gap)
        if said[place].key not in vocabulary.CORRECTIONS:
            break
    return False


def adds_nothing(term: Term, asked: Asked) -> bool:
    """Whether a term is a function word, a filler or one of the question's."""
    return term.kind is Kind.FUNCTION or term.key in vocabulary.FILLERS or asked.holds(term)


def rest_of_clause(said: Terms, last: int) -> Terms:
    """The terms after a place, up to the next punctuation."""
    end = last + 1
    while end < len(said) and said[end].joined:
        end += 1
    return said[last + 1 : end]


def is_hedged(said: Terms, span: Span, golds: Sequence[Terms]) -> bool:
    """As in "Bergen or Oslo", unless the other answer is gold too."""
    for edge, step in zip(span, (-1, 1), strict=True):
        other = alternative(said, edge, step)
        if other is None or any(other.says(term) for gold in golds for term in gold):
            continue
        if other.unit and said[edge].unit and other.unit != said[edge].unit:
            continue  # "24 hours or 1 day"
        # In a long sentence, "or" more often gives a second name for the same thing.
        is_short = sum(term.sentence == other.sentence for term in said) <= _SHORT_SENTENCE
        if is_short or (other.is_name and said[edge].is_name) or (other.is_value and said[edge].is_value):
            return True
    return False


def is_one_of_a_list(said: Terms, span: Span, golds: Sequence[Terms], asked: Asked) -> bool:
    """Where the question asks for one name, "Oslo and Bergen" gives two."""
    if not asked.wants_one or not all(term.is_name or term.key == "and" for term in said):
        return False
    others = [term for term in [*said[: span[0]], *said[span[1] + 1 :]] if not term.sentence]
    is_list = any(term.key == "and" for term in others) or sum("," in term.gap for term in said) >= _LONG_LIST
    return is_list and not all(any(term.says(own) for gold in golds for own in gold) for term in others if term.is_name)


def alternative(said: Terms, edge: int, step: int) -> Term | None:
    """The term on that side which the answer offers as well."""
    offered, listed, start = False, None, said[edge]
    for place in range(edge + step, len(said) if step > 0 else -1, step):
        term, gap = said[place], said[max(place, place - step)].gap
        if term.sentence != start.sentence and not (offered or term.key in vocabulary.ALTERNATIVES):
            return None
        doubts = term.key in vocabulary.DOUBTS and (step > 0 or said[0].key in vocabulary.DOUBTS)
        if term.key in vocabulary.ALTERNATIVES or doubts:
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
    is_divisor = first > 0 and said[first].gap == "/" and not said[first - 1].is_value  # π/2
    if is_divisor or _bounds_a_range(said, first):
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


def is_accidental(said: Terms, span: Span, gold: Terms, asked: Asked) -> bool:
    """A gold such as "IN", "K" or "1" turns up in "born in Ohio", "J. K. Rowling" and "the first man"."""
    if len(gold) > 1 or len(said) == 1:
        return False
    term, wanted = said[span[0]], gold[0]
    before, after = neighbour(said, span[0], -1), neighbour(said, span[1], 1)
    if wanted.key == "no":
        return after is not None and after.kind is not Kind.FUNCTION  # "no idea"
    if wanted.kind is Kind.NUMBER:
        is_rank = term.ordinal and not wanted.ordinal and after is not None and after.kind is not Kind.FUNCTION
        return is_rank or term.key == "i"
    if wanted.key in vocabulary.MODALS:
        return term.written.islower() and after is not None
    if wanted.kind is not Kind.FUNCTION and not (len(wanted.key) <= 2 and wanted.key.isascii()):
        return False
    if any(other and other.is_name and not adds_nothing(other, asked) for other in (before, after)):
        return True
    if wanted.kind is Kind.FUNCTION:
        return term.written != wanted.written or not all(
            adds_nothing(other, asked) for other in rest_of_clause(said, span[1])
        )
    return wanted.kind is Kind.LETTER and term.kind is not Kind.LETTER
