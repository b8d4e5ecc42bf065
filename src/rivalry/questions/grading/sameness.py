"""Whether two answers say the same: each must be right where the other is gold."""

from collections.abc import Sequence
from itertools import groupby

from rivalry.questions.grading import stance, vocabulary
from rivalry.questions.grading.asked import Asked
from rivalry.questions.grading.choices import picked_labels, read_choices
from rivalry.questions.grading.grader import gives
from rivalry.questions.grading.numbers import PERCENT
from rivalry.questions.grading.terms import Kind, Term, Terms, read_terms

_ASIDES = vocabulary.RELATIVES | vocabulary.ARTICLES | vocabulary.PRONOUNS
_SECOND_THOUGHTS = vocabulary.CORRECTIONS | {"no"}


def same_answer(first: str, second: str, question: str = "") -> bool:
    """Whether two answers to one question say the same. What a model runs on to after its answer doesn't count."""
    return first == second or len(set(answer_classes([first, second], question))) == 1


def answer_classes(answers: Sequence[str], question: str = "") -> list[str]:
    """For each answer to one question, a label that it shares with those that say the same."""
    asked, choices = Asked(question, exact=True), read_choices(question)
    labels: dict[str, str] = {}
    classes: dict[str, list[Terms]] = {}
    for answer in dict.fromkeys(answers):
        said = read_terms(answer)
        if choices and (picked := picked_labels(said, choices, asked)):
            labels[answer] = f"({', '.join(sorted(picked))})"
            continue
        core = _core(said, asked)
        label = " ".join(f"{term.key} {term.unit}".strip() for term in core) or answer.strip()
        if core and label not in classes:
            # It must agree with every member: "5" is the same as "5 km" and as "5 miles", and those two differ.
            fitting = (name for name, cores in classes.items() if all(_agree(core, other, asked) for other in cores))
            label = next(fitting, label)
            classes.setdefault(label, []).append(core)
        labels[answer] = label
    return [labels[answer] for answer in answers]


def core_text(answer: str, question: str = "") -> str:
    """The answer itself, as it was written: the "France" of "Lyon is in France."."""
    core = _core(read_terms(answer), Asked(question, exact=True))
    text = "".join(term.gap * bool(place) + term.written for place, term in enumerate(core))
    text += ")" * (text.count("(") > text.count(")") and f"{text})" in answer)
    return text if text and text in answer else answer.strip()


def says_something(answer: str) -> bool:
    """Whether a text is an answer at all, and not only punctuation or words such as "the" and "it is"."""
    return any(term.kind not in (Kind.FUNCTION, Kind.SIGN) for term in read_terms(answer))


def _agree(first: Terms, second: Terms, asked: Asked) -> bool:
    """Sentence by sentence, or a long lead-in that both share would outweigh their answers."""
    ours, theirs = ([list(terms) for _, terms in groupby(core, lambda term: term.sentence)] for core in (first, second))
    return len(ours) == len(theirs) and all(_sentences_agree(*pair, asked) for pair in zip(ours, theirs, strict=True))


def _sentences_agree(first: Terms, second: Terms, asked: Asked) -> bool:
    hedges = {any(term.key in vocabulary.ALTERNATIVES for term in terms) for terms in (first, second)}
    percents = {any(term.unit == PERCENT for term in terms) for terms in (first, second)}
    return len(hedges) == len(percents) == 1 and gives(first, [second], asked) and gives(second, [first], asked)


def _core(said: Terms, asked: Asked) -> Terms:
    """The answer itself, without the words that lead up to it and the asides and sentences after it."""
    if _is_numbering(said, asked) and said[0].written == "1" and _news(said[1:], asked):
        said = said[1:]
    telling = [place for place, term in enumerate(said) if term.kind is not Kind.FUNCTION]
    telling = [place for place in telling if said[place].key not in vocabulary.FILLERS]
    if not telling:
        return [term for term in said if term.sentence == said[0].sentence]
    new = [place for place in telling if not asked.holds(said[place])]
    if not new:
        telling = _chosen(said, telling, asked)
    start = new[0] if new and said[new[0]].sentence == said[telling[0]].sentence else telling[0]
    while start - 1 in telling and said[start].joined:
        start -= 1
    end = _end(said, start)
    if end < len(said) and _goes_on(said, start, end, asked):
        later = (place for place in new if place >= end and said[place].key not in _SECOND_THOUGHTS)
        end = _end(said, next(later, end))
    return said[start : max(place for place in telling if place < end) + 1]


def _end(said: Terms, start: int) -> int:
    """Where the next sentence or aside begins."""
    for place in range(start + 1, len(said)):
        term = said[place]
        is_aside = " (" in term.gap or (not term.joined and term.key in _ASIDES and term.kind is Kind.FUNCTION)
        if is_aside or term.sentence != said[start].sentence:
            return place
    return len(said)


def _goes_on(said: Terms, start: int, end: int, asked: Asked) -> bool:
    """Whether what follows is more of the answer: a hedge, a correction, or what the words so far led up to."""
    last, first = said[end - 1], said[end]
    if stance.alternative(said, end - 1, 1) or stance.is_taken_back(said, end - 1):
        return True
    if first.sentence == last.sentence:
        return any(")" in term.gap and term.key in vocabulary.ALTERNATIVES for term in said[end : _end(said, end)])
    known = {term.key for term in said[start:end]} | vocabulary.CORRECTIONS
    news = [term for term in _news(said[end:], asked) if term.sentence == first.sentence and term.key not in known]
    if not news or last.key in vocabulary.YES | vocabulary.NO:
        return False
    if not _is_specific(last) and "!" in first.gap:
        return True
    # A name and a full stop are a whole answer, and a lone word after them is a sentence cut short.
    is_whole = _is_specific(last) and not {"!", "?"} & set(first.gap) and not (end == 1 and _is_numbering(said, asked))
    return all(map(_is_specific, news)) and (first.key in vocabulary.CORRECTIONS or not is_whole)


def _news(terms: Terms, asked: Asked) -> Terms:
    return [term for term in terms if not stance.adds_nothing(term, asked)]


def _is_specific(term: Term) -> bool:
    return term.is_name or term.is_value


def _is_numbering(said: Terms, asked: Asked) -> bool:
    """Whether it opens as a list does, with "1. Paris", where the question asks for no number."""
    if len(said) < 2 or said[1].gap[:2] not in (". ", ") ") or said[0].kind is not Kind.NUMBER or said[1].is_value:
        return False
    is_sum = any(term.kind is Kind.NUMBER and not (term.is_year or term.ordinal) for term in asked.terms)
    return len(said[0].written) <= 2 and not is_sum and asked.keys.isdisjoint(("how", "number"))


def _chosen(said: Terms, telling: list[int], asked: Asked) -> list[int]:
    """Of an answer in the question's own words, the side of "is" that chooses: "The Nile is longer"."""
    copula = next((place for place, term in enumerate(said) if term.key in vocabulary.COPULAS), 0)
    subject = [place for place in telling if place < copula]
    chooses = any(said[place].key in asked.alternatives for place in subject)
    return subject if chooses else [place for place in telling if place >= copula] or telling
