"""What a response is held against: all of its conversation, or the passages of a long one that bear on it most."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from rivalry.detector.reading.prose import as_prose
from rivalry.detector.reading.words import sentences_of, words_of
from rivalry.questions.conversations import Turn

_LONGEST_QUESTION = 400
_FEWEST_OF_FACTS, _FEWEST_OF_ANY = 4, 50  # words
_NO_FACT = re.compile(
    r"(?:you are|you['’]re|you (?:should|must|will)|your (?:name|job|task|role|goal)|i|hi|hello|hey|thanks?|please|be|act"
    r"|answer|respond|reply|keep|use|always|never|do not|don['’]t|if you|tell|give|explain|write|help)\b",
    re.IGNORECASE,
)
_PIECE_CHARACTERS = 600
_WORTH_AGAIN = 0.3
_PARAGRAPH_END = re.compile(r"\n\s*\n")


class Sources(NamedTuple):
    text: str
    """Every turn but the question, in order. Whichever role held a passage, the observer sees it in one way."""
    question: str
    """The user's last turn. One that is long has passages in it, and stays in `text`."""

    @property
    def whole(self) -> str:
        return "\n\n".join(filter(None, self))


def sources_of(turns: Sequence[Turn]) -> Sources:
    """The turns as one text, and the question."""
    turns = _before_the_response(turns)
    texts = [as_prose(turn.text).text.strip() for turn in turns]
    last = _last_asked(turns)
    question = texts.pop(last) if last is not None and len(texts[last]) <= _LONGEST_QUESTION else ""
    return Sources("\n\n".join(texts), question)


def _before_the_response(turns: Sequence[Turn]) -> list[Turn]:
    """What the assistant wrote since the question, such as a search or the response itself, supports nothing."""
    last = _last_asked(turns) or 0
    return [turn for place, turn in enumerate(turns) if place < last or turn.role != "assistant"]


def _last_asked(turns: Sequence[Turn]) -> int | None:
    return max((place for place, turn in enumerate(turns) if turn.role == "user"), default=None)


def has_sources(turns: Sequence[Turn]) -> bool:
    """Whether anything came before the response but questions, greetings and a few instructions."""
    turns = _before_the_response(turns)
    if any(turn.role == "tool" for turn in turns):
        return True
    sentences = [turn.text[start:end].strip() for turn in turns for start, end in sentences_of(turn.text)]
    stated = [each for each in sentences if not each.endswith(("?", "？"))]
    if turns and turns[-1].role == "user" and not re.search("[?？]", turns[-1].text):
        stated.pop()  # a request needs no question mark
    facts = [each for each in stated if not _NO_FACT.match(each) or any(map(str.isdigit, each))]
    return len(words_of("\n".join(facts))) >= _FEWEST_OF_FACTS or len(words_of("\n".join(stated))) >= _FEWEST_OF_ANY


def most_relevant(sources: Sources, response: str, characters: int) -> Sources:
    """Pieces of up to so many `characters` in all, in their order, that together cover most of the response.

    Every piece is weighed. A word or a pair of words counts for more the fewer pieces have it, and for less each time
    that a chosen piece does, so that one well-supported sentence does not take all the room.
    """
    pieces = _pieces(sources.text, min(_PIECE_CHARACTERS, characters + 1))
    wanted = _terms(f"{sources.question}\n{response}")
    terms = [sorted(_terms(piece) & wanted) for piece in pieces]
    counts = Counter(term for each in terms for term in each)
    worth = {term: math.log((1 + len(pieces)) / count) for term, count in counts.items()}
    chosen, left = [], list(range(len(pieces)))
    while left := [place for place in left if len(pieces[place]) <= characters]:
        best = max(left, key=lambda place: sum(map(worth.__getitem__, terms[place])))
        left.remove(best)
        chosen.append(best)
        characters -= len(pieces[best])
        worth.update({term: worth[term] * _WORTH_AGAIN for term in terms[best]})
    return Sources("".join(pieces[place] for place in sorted(chosen)).strip(), sources.question)


def _terms(text: str) -> set[str]:
    stems = [word.stem for word in words_of(text)]
    return {*stems, *map(" ".join, pairwise(stems))}


def _pieces(text: str, longest: int) -> list[str]:
    """Paragraphs. A long one is cut between sentences, and a long sentence anywhere. Together they are the text."""
    paragraph_ends = {found.end() for found in _PARAGRAPH_END.finditer(text)}
    cuts = [0]
    for start, end in sentences_of(text):
        if start > cuts[-1] and (
            end - cuts[-1] > longest or (start in paragraph_ends and start - cuts[-1] > longest // 6)
        ):
            cuts.append(start)
        cuts += range(cuts[-1] + longest, end, longest)
    return [text[start:end] for start, end in pairwise([*cuts, len(text)])]
