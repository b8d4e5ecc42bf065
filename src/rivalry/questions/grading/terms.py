"""A text as a row of terms: words, letters, numbers, dates and signs, each in one spelling. ICU finds the words."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise

import regex
from icu4py.breakers import WordBreaker

from rivalry.questions.grading import vocabulary
from rivalry.questions.grading.dates import DATE, read_date
from rivalry.questions.grading.numbers import NUMBER, read_number, same_unit, with_digits

_VALUE = regex.compile(rf"(?P<date>{DATE})|{NUMBER}", regex.I | regex.X)
_DIGIT = regex.compile(r"\d")
_ACCENTS = regex.compile(r"[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f\u0670\p{Cf}]")  # Latin, Hebrew, Arabic
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "ð": "d", "ё": "е"})
_PLAIN_MARKS = str.maketrans("−–‐‑’‘ʼʻ⁄♯。、×", "----''''/#.,*", "\u200b\ufeff") | {ord("—"): ", "}
_RAISED = regex.compile(r"⁻?[⁰¹²³⁴-⁹]+|(?<=\d)(?=[¼-¾⅐-⅞])")  # or 10² and 1½ would become 102 and 11/2
_MARKUP = regex.compile(
    r"\\[dt]?frac\{(\w+)\}\{(\w+)\}|\\(?:boxed|text\w*|mathrm)|\\(?=[$%()\[\]]|pi\b)|\*\*|[{}`]|\b_+|_+\b"
)
_SYMBOL = regex.compile(r"(?!no$)[a-z]{2}|[a-z]{1,2}\d", regex.I)  # of an element, which may carry a charge
_SIGNS = frozenset("+*^=√<>≤≥≠")
_ROMAN = {
    tens + ones: str(10 * ten + one)
    for ten, tens in enumerate(["", "x", "xx", "xxx", "xl", "l"])
    for one, ones in enumerate(["", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"])
}


class Kind(Enum):
    """What a term is. Function words, such as "the" and "is", carry no answer."""

    WORD = auto()
    FUNCTION = auto()
    LETTER = auto()
    NUMBER = auto()
    DATE = auto()
    SIGN = auto()


@dataclass(slots=True)
class Term:
    """One word or value. `gap` is the text between it and the term before."""

    key: str
    kind: Kind
    written: str
    gap: str
    sentence: int = 0
    unit: str = ""
    ordinal: bool = False
    readings: tuple[str, ...] = ()  # other keys that it may stand for
    parts: tuple[str, ...] = ()  # keys that it implies, as a date does its year

    @property
    def is_name(self) -> bool:
        return self.kind is Kind.WORD and self.written[0].isupper()

    @property
    def is_value(self) -> bool:
        return self.kind is Kind.NUMBER or self.kind is Kind.DATE

    @property
    def is_year(self) -> bool:
        return self.kind is Kind.NUMBER and len(self.key) == 4 and self.key == self.written and self.key[0] in "12"

    @property
    def joined(self) -> bool:
        """Whether it follows the term before with no punctuation but a hyphen."""
        return self.gap in ("", " ", "-")

    def says(self, gold: "Term") -> bool:
        """Whether this term of an answer gives that term of a gold answer."""
        if self.key == gold.key:
            return same_unit(self.unit, gold.unit)
        if gold.key in self.readings or self.key in gold.readings:
            if self.unit and gold.unit:
                return False  # 50% is not 0.5%
            return not (self.is_name and gold.is_name and self.key.isascii())  # Roberts is not Robert
        return gold.key in self.parts


Terms = Sequence[Term]


@lru_cache(maxsize=512)
def read_terms(text: str) -> Terms:
    """The terms of a text. They are cached, so callers must not change them."""
    terms = _merged(list(_scan(with_digits(_plain(text)))))
    for place, (before, term) in enumerate(pairwise(terms)):
        term.sentence = before.sentence + (_ends_sentence(before, term) and not _is_numero(terms, place))
        if before.is_year and term.gap == "-" and len(term.written) == 2 and before.key[2:] < term.written <= "99":
            term.key = term.written = before.key[:2] + term.written  # 1939-45
        # Henry VIII is Henry 8, but the "I" of "I think" is no number.
        if term.key in _ROMAN and term.joined and before.kind is Kind.WORD and term.kind is not Kind.FUNCTION:
            term.readings = (_ROMAN[term.key],)
    return terms


def content(terms: Terms) -> list[int]:
    """The places of the terms that are not function words, or of all where there is no other."""
    return [place for place, term in enumerate(terms) if term.kind is not Kind.FUNCTION] or list(range(len(terms)))


def spelled(terms: Terms) -> str:
    """The keys, with nothing between them."""
    return "".join(term.key for term in terms)


def _plain(text: str) -> str:
    if not text.isascii():
        text = _RAISED.sub(lambda raised: f"^{raised[0]}" if raised[0] else " ", text)
        text = unicodedata.normalize("NFKC", text.encode(errors="replace").decode()).translate(_PLAIN_MARKS)
    text = _MARKUP.sub(lambda markup: f"{markup[1]}/{markup[2]}" if markup[1] else "", text)
    return "\n".join(" ".join(line.split()) for line in text.strip().splitlines())


def _scan(text: str) -> Iterator[Term]:
    """Values where the pattern finds them, and words between."""
    start, gap = 0, ""
    has_digits = _DIGIT.search(text)
    while start < len(text):
        found = _VALUE.search(text, start) if has_digits else None
        for piece in WordBreaker(text[start : found.start() if found else None], "en"):
            if piece[0].isalnum() or piece in _SIGNS or piece == "&" or unicodedata.category(piece[0]) == "So":
                yield from _words(piece, gap)
                gap = ""
            else:
                gap += piece
        if not found:
            break
        term, start = _value(found, gap)
        yield term
        gap = ""
    yield Term("", Kind.SIGN, "", gap)  # carries the last gap, as of "C#"


def _value(found: regex.Match, gap: str) -> tuple[Term, int]:
    if not found["date"]:
        number, end = read_number(found)
        term = Term(number.value, Kind.NUMBER, found[0], gap, readings=number.readings)
        term.unit, term.ordinal = number.unit, number.ordinal
        return term, end
    if date := read_date(found[0]):
        return Term(date.value, Kind.DATE, found[0], gap, readings=date.readings, parts=date.parts), found.end()
    return Term(found[0].casefold(), Kind.DATE, found[0], gap), found.end()


def _words(written: str, gap: str) -> Iterator[Term]:
    """ICU keeps "U.S", "Capote.The" and "isn't" whole."""
    for place, part in enumerate(written.replace(":", ".").split(".")):
        if part:
            key, kind, readings = _word(part)
            yield Term(key, kind, part, "." if place else gap, readings=readings)


@lru_cache(maxsize=65536)
def _word(written: str) -> tuple[str, Kind, tuple[str, ...]]:
    key = written.casefold()
    if not key.isascii():
        key = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", key))) or key
        key = key.translate(_PLAIN_LETTERS)
    key = "not" if key.endswith("n't") else key.removesuffix("'s").replace("'", "")
    key = "pi" + key[1:] if key[:1] == "π" and key[1:].isascii() else vocabulary.SHORT_FORMS.get(key, key)
    if key in vocabulary.FUNCTION_WORDS and key not in _SIGNS:
        return key, Kind.FUNCTION, ()
    if not written[0].isalnum():
        return key, Kind.SIGN, ()
    if (len(key) == 1 and key.islower()) or key == "ab":  # the blood type takes a sign, as letters do
        return key, Kind.LETTER, ()
    if key.isascii():
        plural = len(key) > 3 and key.endswith("s") and not key.endswith("ss")
        readings = [key[:-1], key.removesuffix("es"), key.removesuffix("ies") + "y"] if plural else []
        readings += [key + "s"] if written.endswith("'s") else []
        readings += [key[1:]] if written[:2] in ("l'", "d'") else []
    else:
        readings = [*map(key.removesuffix, vocabulary.ENDINGS), *map(key.removeprefix, vocabulary.BEGINNINGS)]
    return key, Kind.WORD, tuple({reading for reading in readings if reading != key and len(reading) > 1})


def _merged(scanned: list[Term]) -> list[Term]:
    """Joins what belongs together (U.S., C++, B flat, 1990s), and tells the letters A and I from the words."""
    terms: list[Term] = []
    for term, after in pairwise(scanned):
        last = terms[-1] if terms else None
        if term.key in ("a", "i") and _is_letter(last, term, after):
            term.kind = Kind.LETTER
        if last and (ending := _ending(last, term, after)):
            last.readings = (term.key,) if last.key == "a" and term.kind is Kind.WORD else ()  # "A positive review"
            last.key, last.written = last.key + ending, last.written + term.gap + term.written
            last.kind = Kind.WORD if last.kind is Kind.NUMBER else last.kind
            term = last
        elif _is_minus(last, term):
            terms += [Term("-", Kind.SIGN, "-", ""), term]
        else:
            terms.append(term)
        takes_a_sign = term.kind is Kind.LETTER or (term.is_name and _SYMBOL.fullmatch(term.key))
        if takes_a_sign and after.gap[:1] in ("#", "-") and (len(after.gap) > 1 or not after.key):
            term.key, after.gap = term.key + after.gap[0], after.gap[1:]
    return terms


def _is_letter(last: Term | None, term: Term, after: Term) -> bool:
    if after.gap != " " or after.kind is Kind.SIGN or after.key in ("is", "or", "and"):
        return True
    if after.kind is Kind.LETTER:
        return term.written.isupper() == after.written.isupper()  # "A B", but not "a B"
    if term.key == "i":
        return bool(last and last.is_name and term.joined and last.key not in vocabulary.FILLERS)
    inside_sentence = last is not None and term.joined and term.written == "A" and not after.is_name
    return (
        inside_sentence
        or after.kind is Kind.FUNCTION
        or after.key in vocabulary.MODES
        or (after.key in vocabulary.LETTER_SIGNS and term.written == "A")
    )


def _ending(last: Term, term: Term, after: Term) -> str:
    """What `term` adds to the term before it, if it is a part of that one."""
    if last.kind is Kind.NUMBER and term.written in ("π", "pi") and term.gap in ("", " "):
        return term.key
    if last.kind is Kind.NUMBER and term.gap in ("", "'") and term.key.isascii() and term.key.isalpha():
        return "" if last.unit else term.key
    if last.is_name and term.key == "+" and not term.gap and (after.gap or not after.key):
        return term.key  # Na+ and Disney+
    if last.kind is not Kind.LETTER:
        return ""
    if len(term.key) == 1 and term.key.islower() and last.key.isalpha():
        return term.key if term.gap == "." or (term.gap == ". " and after.gap.startswith(".")) else ""
    if after.gap in ("", " ") and after.kind in (Kind.LETTER, Kind.NUMBER) and term.key in ("+", "plus", "minus"):
        return term.key if last.key.endswith("+") else ""  # x+1 is a sum
    if term.key in ("+", "♭") and not term.gap:
        return term.key
    return vocabulary.LETTER_SIGNS.get(term.key, "") if term.joined else ""


def _is_minus(last: Term | None, term: Term) -> bool:
    """A hyphen is a minus in "-x" and "x - 1". In "B-52" and "1939-45" it is not."""
    if "-" not in term.gap or term.kind not in (Kind.LETTER, Kind.NUMBER):
        return False
    if term.kind is Kind.LETTER and (term.gap.endswith(" -") or (last is None and term.gap == "-")):
        return True
    return bool(last and last.kind is Kind.LETTER and last.written in "xyzn" and term.gap.strip() == "-")


def _is_numero(terms: Terms, place: int) -> bool:
    """The "No." of "No. 5", but not that of "No. 5 is odd"."""
    word, number, *rest = terms[place : place + 3]
    if word.key != "no" or number.kind is not Kind.NUMBER or number.gap.strip(" ") != ".":
        return False
    return (place > 0 and word.joined) or not (rest and rest[0].joined and rest[0].written.islower())


def _ends_sentence(before: Term, term: Term) -> bool:
    if "\n" in term.gap or "?" in term.gap or "!" in term.gap:
        return True
    if "." not in term.gap:
        return False
    shortened = before.kind is Kind.LETTER or before.written.casefold() in vocabulary.ABBREVIATIONS
    if shortened and not (term.kind is Kind.FUNCTION and term.written[0].isupper()):
        term.gap = term.gap.replace(".", "", 1) if before.kind is not Kind.LETTER else term.gap
        return False
    return True
