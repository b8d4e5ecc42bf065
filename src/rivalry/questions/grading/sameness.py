"""Whether two answers say the same: each must be right where the other is gold."""

from collections.abc import Sequence

from rivalry.questions.grading import vocabulary
from rivalry.questions.grading.asked import Asked
from rivalry.questions.grading.choices import picked_labels, read_choices
from rivalry.questions.grading.grader import gives
from rivalry.questions.grading.numbers import PERCENT
from rivalry.questions.grading.terms import Kind, Terms, read_terms

_ASIDES = vocabulary.RELATIVES | vocabulary.ARTICLES | vocabulary.PRONOUNS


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
    return text if text and text in answer else answer.strip()


def says_something(answer: str) -> bool:
    """Whether a text is an answer at all, and not only punctuation or words such as "the" and "it is"."""
    return any(term.kind not in (Kind.FUNCTION, Kind.SIGN) for term in read_terms(answer))


def _agree(first: Terms, second: Terms, asked: Asked) -> bool:
    hedges = {any(term.key in vocabulary.ALTERNATIVES for term in terms) for terms in (first, second)}
    percents = {any(term.unit == PERCENT for term in terms) for terms in (first, second)}
    return len(hedges) == len(percents) == 1 and gives(first, [second], asked) and gives(second, [first], asked)


def _core(said: Terms, asked: Asked) -> Terms:
    """The answer itself, without the words that lead up to it and the asides and sentences after it."""
    telling = [place for place, term in enumerate(said) if term.kind is not Kind.FUNCTION]
    telling = [place for place in telling if said[place].key not in vocabulary.FILLERS]
    if not telling:
        return [term for term in said if not term.sentence]
    new = [place for place in telling if not asked.holds(said[place])]
    if not new:
        telling = _chosen(said, telling, asked)
    start = new[0] if new and said[new[0]].sentence == said[telling[0]].sentence else telling[0]
    while start - 1 in telling and said[start].joined:
        start -= 1
    end = start + 1
    while end < len(said) and said[end].sentence == said[start].sentence:
        term = said[end]
        if " (" in term.gap or (not term.joined and term.key in _ASIDES and term.kind is Kind.FUNCTION):
            break
        end += 1
    return said[start : max(place for place in telling if place < end) + 1]


def _chosen(said: Terms, telling: list[int], asked: Asked) -> list[int]:
    """Of an answer in the question's own words, the side of "is" that chooses: "The Nile is longer"."""
    copula = next((place for place, term in enumerate(said) if term.key in vocabulary.COPULAS), 0)
    subject = [place for place in telling if place < copula]
    chooses = any(said[place].key in asked.alternatives for place in subject)
    return subject if chooses else [place for place in telling if place >= copula] or telling
