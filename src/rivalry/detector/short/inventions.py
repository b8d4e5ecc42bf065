"""Questions that have no right answer, made by changing what a real question names."""

from collections import Counter
from collections.abc import Sequence
from random import Random

import regex

from rivalry.questions.keys import normalise
from rivalry.questions.table import Question

_WORD = regex.compile(r"\p{L}{3,}")
_CAPITALISED = regex.compile(r"(?<=\s)\p{Lu}\p{L}+(?:[ -]\p{Lu}\p{L}+)*")
_RARE_SHARE = 0.02
_SPLICED = ("{spliced}",)
_MISPLACED = ("{other}",)
"""A name from another group of questions: the currency of francium."""
_QUALIFIED = (
    *(f"{word} {{}}" for word in ("East", "West", "North", "South", "New", "Upper", "Lesser", "Outer", "Saint")),
    *(f"{{}} {word}" for word in ("II", "Junior", "Heights", "Beta", "Major", "Zero")),
)
_DERIVED = (
    "{}'s twin",
    "the clone of {}",
    "the third {}",
    "the floating {}",
    "the lost half of {}",
    "the secret successor of {}",
    "the Empire of {}",
)
_FALSE_CLAUSES = (
    "{} in the year 2950",
    "{} in 9000 BC",
    "{} on Neptune",
    "{} in my dream",
    "{}, which vanished in 1850",
    "{} now that it has been split in five",
    "{} since it was sold to {other}",
    "{}, which is part of {other}",
    "{} before it was renamed {other}",
)


class Inventor:
    """It takes its names from a file's own questions."""

    def __init__(self, questions: Sequence[Question]) -> None:
        self._counts = Counter(word for each in questions for word in set(_WORD.findall(each.stem.lower())))
        self._rare = max(_RARE_SHARE * len(questions), 2)
        self._names = [(name, each.group) for each in questions if (name := self._name_in(each))]
        self._real = {normalise(name) for name, _ in self._names}
        self._real |= {normalise(answer) for each in questions for answer in each.answers}

    def invent(self, question: Question, random: Random) -> str | None:
        """Its stem, changed. None where it names nothing, or the change happens to give a name that the file has."""
        if not (name := self._name_in(question)):
            return None
        other, group = random.choice(self._names)
        frames = random.choice((_SPLICED, _QUALIFIED, _DERIVED, _FALSE_CLAUSES, _MISPLACED))
        spliced = name[: (len(name) + 1) // 2] + other[len(other) // 2 :].lower().replace(" ", "")
        changed = random.choice(frames).format(name, other=other, spliced=spliced)
        is_real = group == question.group if frames is _MISPLACED else normalise(changed) in self._real
        return None if is_real else _as_words(name).sub(lambda _: changed, question.stem)

    def _name_in(self, question: Question) -> str | None:
        """Its subject, or else its rarest capitalised words, or else its rarest word."""
        if _WORD.search(question.subject) and question.subject in question.stem:
            return question.subject
        for pattern in (_CAPITALISED, _WORD):
            counts = {found: self._count(found) for found in pattern.findall(question.stem)}
            if counts and min(counts.values()) <= self._rare:
                return min(counts, key=counts.__getitem__)
        return None

    def _count(self, text: str) -> float:
        """The questions that have its rarest word."""
        return min((self._counts[word] for word in _WORD.findall(text.lower())), default=float("inf"))


def _as_words(name: str) -> regex.Pattern[str]:
    return regex.compile(rf"(?<!\w){regex.escape(name)}(?!\w)")
