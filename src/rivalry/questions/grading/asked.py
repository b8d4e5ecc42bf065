"""What the grader needs to know of a question."""

from functools import cached_property, lru_cache

from rivalry.questions.grading import vocabulary
from rivalry.questions.grading.terms import Kind, Term, Terms, read_terms

_WANTS = frozenset({"who", "how", "where", "when", "year"})


class Asked:
    """A question, read only as far as an answer calls for. Where it is `exact`, no part of an answer will do."""

    def __init__(self, text: str, exact: bool = False) -> None:
        self.text = text
        self.exact = exact

    @cached_property
    def all_terms(self) -> Terms:
        return read_terms(self.text)

    @cached_property
    def terms(self) -> Terms:
        """The sentence that asks, without a passage around it: the last with a question mark, or else the last."""
        terms = read_terms(self.text.rpartition("?")[0]) or self.all_terms
        return [term for term in terms if term.sentence == terms[-1].sentence]

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(key for term in self.terms for key in (term.key, *term.readings))

    @cached_property
    def wants(self) -> str:
        """Its first "who", "how", "where", "when" or "year", which tells what part of an answer will do."""
        return "" if self.exact else next((term.key for term in self.terms if term.key in _WANTS), "")

    @cached_property
    def wants_a_thing(self) -> bool:
        """It asks "what" or "which" of something, and not for a person, a place or a name."""
        rest = self.keys - {"what", "which"}
        return 0 < len(rest) < len(self.keys) and rest.isdisjoint(vocabulary.NAMED_THINGS)

    @cached_property
    def wants_one(self) -> bool:
        """It has "is", or opens with a noun in the singular, as "Capital?" and "Which city won?" do."""
        noun = next((term.key for term in self.terms if term.kind is not Kind.FUNCTION), "")
        return "is" in self.keys or noun in vocabulary.NAMED_THINGS - {"name"}

    @cached_property
    def wants_a_minimum(self) -> bool:
        """To such a question, "at least 18" is 18."""
        return not self.exact and not self.keys.isdisjoint(vocabulary.MINIMUMS)

    @cached_property
    def is_negative(self) -> bool:
        return not self.keys.isdisjoint(vocabulary.NEGATIONS)

    @cached_property
    def alternatives(self) -> frozenset[str]:
        """The words beside each comma and "or" of "Which is longest, the Nile, the Po or the Thames?"."""
        joiners = vocabulary.ALTERNATIVES | ({"and"} if "between" in self.keys else set())
        if self.keys.isdisjoint(joiners):
            return frozenset()
        keys, last, after_joiner = set(), "", False
        for term in self.terms:
            if term.key in joiners:
                keys.add(last)
                after_joiner = True
            elif term.kind is not Kind.FUNCTION:
                if after_joiner or "," in term.gap:
                    keys.add(term.key)
                last, after_joiner = term.key, False
            elif "," in term.gap:
                after_joiner = term.key in vocabulary.ARTICLES
        return frozenset(keys)

    def holds(self, term: Term) -> bool:
        """Whether the sentence that asks has this term."""
        return term.key in self.keys or not self.keys.isdisjoint(term.readings)


@lru_cache(maxsize=256)
def read_question(text: str) -> Asked:
    """Cached, as several answers to one question come together."""
    return Asked(text)
