"""Where an answer names a gold answer, whole or with words left out."""

from collections.abc import Iterator
from itertools import islice, pairwise

from rivalry.questions.grading import vocabulary
from rivalry.questions.grading.asked import Asked
from rivalry.questions.grading.terms import Kind, Term, Terms, content, spelled

Span = tuple[int, int]
"""The places of a mention's first and last terms."""

_ENOUGH = 2 / 3
_MIDDLE_NAMES = 3
_MOST_MENTIONS = 8  # a model stuck in a loop would otherwise cost the square of its length


def whole_mentions(said: Terms, gold: Terms) -> list[Span]:
    """The first few places with all of the gold's terms in their order. Function words and spaces don't count."""
    return list(islice(_runs(said, gold), _MOST_MENTIONS))


def _runs(said: Terms, gold: Terms) -> Iterator[Span]:
    wanted = [gold[place] for place in content(gold)]
    places = list(range(len(said))) if wanted[0].kind is Kind.FUNCTION else content(said)
    letters = spelled(wanted)
    may_be_respaced = not any(first.is_value and second.is_value for first, second in pairwise(wanted))
    for start, place in enumerate(places):
        if said[place].says(wanted[0]):
            run = places[start : start + len(wanted)]
            if len(run) == len(wanted) and all(said[at].says(term) for at, term in zip(run, wanted, strict=True)):
                yield place, run[-1]
                continue
        if may_be_respaced and letters.startswith(said[place].key):
            last = _spells(said, place, letters)
            if last is not None and (last > place or len(wanted) > 1) and not said[place].is_value:
                yield place, last


def _spells(said: Terms, first: int, letters: str) -> int | None:
    """Where the terms from `first` on have spelled the gold: "gall bladder" spells "gallbladder"."""
    for place in range(first, len(said)):
        term = said[place]
        if place > first and (not term.joined or (term.is_value and said[place - 1].is_value)):
            return None
        if letters == term.key or (not letters.isascii() and letters in term.readings):
            return place
        if not letters.startswith(term.key):
            return None
        letters = letters.removeprefix(term.key)
    return None


def partial_mention(said: Terms, gold: Terms, asked: Asked) -> Span | None:
    """The gold with up to a third of its words left out, and none swapped for another.

    Words that the question holds, titles and middle names don't count.
    """
    places = content(gold)
    is_formula = all(term.kind in (Kind.NUMBER, Kind.LETTER) and not term.is_year for term in gold)
    if len(places) < 2 or is_formula or any(term.kind is Kind.SIGN for term in gold):
        return None
    new = [place for place in places if not asked.holds(gold[place])]
    needed = [place for place in new if not _is_title(gold, place)]
    found = {place: at for place in needed if (at := _find(said, gold, place, asked)) is not None}
    if not found:
        return None
    missing = [place for place in needed if place not in found]
    if any(_is_essential(gold, place, found) for place in missing):
        return None
    numbers = [at for place, at in found.items() if gold[place].kind is Kind.NUMBER]
    if numbers != sorted(numbers) or _lacks_an_item(gold, needed, found):
        return None
    counted = [place for place in missing if not _is_middle_name(gold, place, found)]
    enough = len(found) >= _ENOUGH * (len(found) + len(counted))
    if enough or _is_what_was_asked(said, gold, found, asked):
        return min(found.values()), max(found.values())
    return None


def _is_title(gold: Terms, place: int) -> bool:
    term = gold[place]
    if term.written.isupper():
        return False  # DR Congo
    if place == len(gold) - 1 and term.key == "city":
        return place > 1  # New York City, but not Kansas City
    opens = all(other.kind is Kind.FUNCTION or other.key in vocabulary.TITLES for other in gold[:place])
    return term.key in (vocabulary.TITLES_BEFORE if opens and place < len(gold) - 1 else vocabulary.TITLES_AFTER)


def _find(said: Terms, gold: Terms, place: int, asked: Asked) -> int | None:
    for at, term in enumerate(said):
        if not term.says(gold[place]) or any(_is_swapped(said, at, gold, place, step, asked) for step in (-1, 1)):
            continue
        # The "a" of "vitamin a deficiency" counts, and that of "a vitamin" doesn't.
        if term.kind is not Kind.FUNCTION or (at and place and term.joined and said[at - 1].says(gold[place - 1])):
            return at
    return None


def _is_swapped(said: Terms, at: int, gold: Terms, place: int, step: int, asked: Asked) -> bool:
    """Whether another word stands where the gold's neighbour belongs, as "white" does for "red blood cells"."""
    wanted, other = neighbour(gold, place, step), neighbour(said, at, step)
    if not wanted or not other:
        return False
    if other.says(wanted):
        is_particle = gold[place].is_name and wanted.written.islower()  # look past the "van" or "of" in a name
        return is_particle and _is_swapped(said, at + step, gold, place + step, step, asked)
    if Kind.FUNCTION in (wanted.kind, other.kind):
        return False
    if Kind.LETTER in (wanted.kind, other.kind) and wanted.kind is not other.kind and wanted.key[0] == other.key[0]:
        return False  # an initial
    if wanted.kind is Kind.LETTER and other.kind is Kind.LETTER:
        return True
    if other.key in vocabulary.TITLES and wanted.key not in vocabulary.TITLES:
        return False
    if (wanted.is_name and not other.written[0].isupper() and said[at].is_name) or (step > 0 and asked.holds(other)):
        return False
    if any(other.says(term) for term in gold):
        return False
    for distance in range(1, _MIDDLE_NAMES + 1):
        further = neighbour(said, at + step * distance, step)
        if further is None or further.says(wanted):
            return further is None
    return True


def neighbour(terms: Terms, place: int, step: int) -> Term | None:
    """The term before or after, unless punctuation parts them. An initial's full stop doesn't."""
    left = min(place, place + step)
    if left < 0 or left + 1 >= len(terms):
        return None
    after_initial = terms[left].kind is Kind.LETTER and terms[left].sentence == terms[left + 1].sentence
    return terms[place + step] if terms[left + 1].joined or (after_initial and "." in terms[left + 1].gap) else None


def _is_essential(gold: Terms, place: int, found: dict[int, int]) -> bool:
    term, before, after = gold[place], neighbour(gold, place, -1), neighbour(gold, place, 1)
    if term.kind is Kind.LETTER:
        is_initial = after is not None and after.is_name and "." in after.gap
        return not (is_initial or _is_middle_name(gold, place, found))
    if term.kind is not Kind.WORD or term.key in vocabulary.NEGATIONS or term.key in vocabulary.NO:
        return True
    if term.key in vocabulary.NAME_CHANGERS or term.key in vocabulary.CAPITAL_NAME_CHANGERS:
        return True
    # Martin Luther is not Martin Luther King.
    previous = max((other for other in content(gold) if other < place), default=-1)
    ends_a_name = (
        term.is_name and before is not None and not (after and after.is_name and not _is_title(gold, place + 1))
    )
    return ends_a_name and previous in found and gold[previous].is_name


def _is_middle_name(gold: Terms, place: int, found: dict[int, int]) -> bool:
    first = max((other for other in found if other < place), default=None)
    last = min((other for other in found if other > place), default=None)
    if first is None or last is None or found[last] - found[first] != 1:
        return False
    return all(term.written[0].isupper() and "," not in term.gap for term in gold[first : last + 1])


def _lacks_an_item(gold: Terms, needed: list[int], found: dict[int, int]) -> bool:
    """Whether a list lacks an item, as "red and white" does of "red, white and blue"."""
    if not any(term.key == "and" for term in gold):
        return False
    starts = [place for place, term in enumerate(gold) if term.key == "and" or "," in term.gap]
    items = [range(start, end) for start, end in pairwise([0, *starts, len(gold)])]
    return any(any(place in item for place in needed) and not any(place in item for place in found) for item in items)


def _is_what_was_asked(said: Terms, gold: Terms, found: dict[int, int], asked: Asked) -> bool:
    """A surname answers "who", a number "how many", and a town without its country "where"."""
    places = content(gold)
    if asked.wants == "who":
        name = gold[places[0] : places[-1] + 1]
        capitals = all(term.written[0].isupper() or len(term.key) <= len("van") for term in name)
        is_person = len(name) <= 4 and capitals and all(term.kind is not Kind.FUNCTION for term in name)
        is_person = is_person and not any("," in term.gap for term in name)
        return is_person and places[-1] in found and gold[places[-1]].is_name
    if asked.wants == "how":
        return any(gold[place].kind is Kind.NUMBER for place in found)
    commas = [place for place in places[1:] if "," in gold[place].gap]
    if asked.wants != "where" or not commas or any(place not in found for place in places if place < commas[0]):
        return False
    end = max(found.values()) + 1
    return not any(term.is_name and "," in term.gap for term in said[end : end + 1])  # Paris, Texas
