"""A gold answer that the question itself holds: does an answer choose it, or only repeat the question?"""

from rivalry.questions.grading import vocabulary
from rivalry.questions.grading.asked import Asked
from rivalry.questions.grading.mentions import Span
from rivalry.questions.grading.stance import adds_nothing, is_denied, rest_of_clause
from rivalry.questions.grading.terms import Kind, Terms, spelled


def is_echo(said: Terms, span: Span, asked: Asked) -> bool:
    """Whether a mention made of the question's own words merely repeats them."""
    first, last = span
    mention = [term for term in said[first : last + 1] if term.kind is not Kind.FUNCTION]
    if not mention or not all(map(asked.holds, mention)):
        return _copies_the_passage(said, asked)
    if any(term.key in asked.alternatives for term in mention):
        return _comes_second(said, span, asked)
    before = next((term for term in reversed(said[:first]) if term.key not in vocabulary.ARTICLES), None)
    rest = rest_of_clause(said, last)
    rest = [] if len(rest) == 1 and rest[0].key in vocabulary.TITLES else rest
    opens = before is None or before.sentence != said[first].sentence or ":" in said[first].gap
    if opens:
        names_it = bool(rest) and rest[0].key in vocabulary.COPULAS and rest[-1].kind is not Kind.FUNCTION
        if rest:
            return not (names_it and all(adds_nothing(term, asked) for term in rest))
        return last + 1 < len(said) and ":" in said[last + 1].gap  # a heading
    assert before is not None
    is_predicate = before.key in vocabulary.COPULAS or before.key in ("called", "named", "it", "as")
    in_question = sum(term.key == mention[0].key for term in asked.terms)
    is_repeated = sum(term.key == mention[0].key and term.sentence == before.sentence for term in said) > in_question
    copied = spelled(asked.terms).endswith(spelled(said[max(first - 2, 0) : last + 1]))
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
