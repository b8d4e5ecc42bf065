"""What a response is held against: all of its conversation, or the passages of a long one that bear on it most."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from rivalry.detector.reading.prose import as_prose
from rivalry.detector.reading.words import is_telling, sentences_of, words_of
from rivalry.questions.conversations import Turn

_LONGEST_QUESTION = 400
_FEWEST_UNRELATED_WORDS = 50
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
    texts = [as_prose(turn.text).text.strip() for turn in turns]
    last = max((place for place, turn in enumerate(turns) if turn.role == "user"), default=None)
    question = texts.pop(last) if last is not None and len(texts[last]) <= _LONGEST_QUESTION else ""
    return Sources("\n\n".join(texts), question)


def question_of(turns: Sequence[Turn]) -> str:
    """The user's last turn."""
    return next((turn.text for turn in reversed(turns) if turn.role == "user"), "")


def has_sources(turns: Sequence[Turn], response: str) -> bool:
    """Whether anything came before the response but questions and a line such as "You are a helpful assistant"."""
    if any(turn.role == "tool" for turn in turns):
        return True
    sentences = [turn.text[start:end].strip() for turn in turns for start, end in sentences_of(turn.text)]
    asked = {each for each in sentences if each.endswith(("?", "？"))}
    if not asked and turns and turns[-1].role == "user":
        asked = {sentences[-1]}
    stated = words_of("\n".join(each for each in sentences if each not in asked))
    topic = {word.stem for word in words_of("\n".join([*asked, response])) if is_telling(word)}
    return len(stated) >= _FEWEST_UNRELATED_WORDS or len(topic & {word.stem for word in stated}) >= 2


def most_relevant(sources: Sources, response: str, characters: int) -> Sources:
    """Pieces of up to so many `characters` in all, in their order, that together cover most of the response.

    Every piece is weighed. A word or a pair of words counts for more the fewer pieces have it, and for less each time
    that a chosen piece does, so that one well-supported sentence does not take all the room.
    """
    pieces = _pieces(sources.text, min(_PIECE_CHARACTERS, characters))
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
