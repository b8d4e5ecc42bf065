"""Whether a given response is the model's own answer, alone or in a sentence, and claims nothing else."""

from rivalry.questions.grading import core_text, grade, same_answer
from rivalry.questions.grading.asked import Asked
from rivalry.questions.grading.stance import adds_nothing
from rivalry.questions.grading.terms import Term, read_terms

_STEM = 5
# What a sentence puts around an answer, and then an assistant's courtesies. None of them makes a claim.
_FRAMING = (
    "located situated lies sits find found belongs serves uses used speaks spoken known name official officially main "
    "current currently city town country nation state person author writer written wrote born took place happened "
    "year novel book film movie song element chemical symbol number equals "
    "hi hello great good question thanks asking happy glad hope help helps here let know if need anything else can"
)
_FRAMING_KEYS = frozenset(term.key for term in read_terms(_FRAMING))


def restates(response: str, answer: str, question: str) -> bool:
    """To "What is the capital of Peru?", "Peru's capital city is Lima." restates "Lima", and "Lima, Ohio" does not."""
    if response == answer:
        return True
    asked, said = Asked(question, exact=True), read_terms(response)
    known = {term.key for term in read_terms(answer)}
    added = {term.key for term in said if term.key not in known and _is_news(term, asked)}
    if same_answer(response, answer, question):  # which would overlook all that follows the answer
        return added <= {term.key for term in read_terms(core_text(response, question))}
    core = core_text(answer, question)
    is_whole = {term.key for term in read_terms(core) if not adds_nothing(term, asked)} <= {term.key for term in said}
    return not added and is_whole and bool(grade(question, response, [core]))


def _is_news(term: Term, asked: Asked) -> bool:
    """A word of the question may come back in another form, as "Japanese" or "directed"."""
    continues_a_name = term.is_name and term.gap == " "  # Kansas City is not Kansas
    stems = tuple(key if term.is_name else key[:_STEM] for key in asked.keys if len(key) >= _STEM and key.isalpha())
    is_framing = term.key in _FRAMING_KEYS and not continues_a_name
    return not (adds_nothing(term, asked) or is_framing or term.key.startswith(stems))
