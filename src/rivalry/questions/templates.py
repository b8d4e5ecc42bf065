"""Groups for a file that names none: questions of one template belong together."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from os.path import commonprefix
from typing import NamedTuple

import regex

# Korean has spaces, but its questions too open with what they ask about.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_UNSPACED_RUN = regex.compile(rf"[{_UNSPACED}]+")
_SPACED_WORD = regex.compile(rf"[^\W\d{_UNSPACED}]+")
# So many shared characters at either end show a template, where this share of the questions has them.
_SHARES = {2: 0.2, 4: 0.05}
_FEWEST = 5
_NUMERALS = str.maketrans("", "", "〇零一二三四五六七八九十百千万")


class _End(NamedTuple):
    size: int
    head: str
    tail: str


def opening(question: str) -> str:
    """Its first two words. In a script without spaces, all its characters of that script, for `find_templates`."""
    if not question.isascii():
        letters = "".join(_UNSPACED_RUN.findall(question))
        if len(letters) > len(_SPACED_WORD.findall(question)):
            return letters.translate(_NUMERALS) or letters
    return " ".join(question.lower().split(maxsplit=2)[:2])


def find_templates(openings: Iterable[str]) -> dict[str, str]:
    """A template, such as …的首都是哪里, for each opening in a script without spaces.

    A set of questions loses what all share at either end, and is split by the ends that many share, until there are none.
    """
    counts = Counter(text for text in openings if not text.isascii() and _UNSPACED_RUN.fullmatch(text))
    templates: dict[str, str] = {}
    pending = [list(counts)] if counts else []
    while pending:
        texts = pending.pop()
        tail = commonprefix([text[::-1] for text in texts])[::-1]
        head = commonprefix([text.removesuffix(tail) for text in texts])
        middles = [text.removesuffix(tail).removeprefix(head) for text in texts]
        ends: Counter[_End] = Counter()
        for text, middle in zip(texts, middles, strict=True):
            for end in _ends(middle):
                ends[end] += counts[text]
        total = sum(counts[text] for text in texts)
        common = {end: n for end, n in ends.items() if n >= max(_FEWEST, _SHARES[end.size] * total)}
        parts = defaultdict(list)
        for text, middle in zip(texts, middles, strict=True):
            parts[max(filter(common.__contains__, _ends(middle)), key=common.__getitem__, default=None)].append(text)
        if len(parts) > 1:
            pending += parts.values()
        else:
            templates |= dict.fromkeys(texts, f"{head}…{tail}")
    return templates


def _ends(text: str) -> list[_End]:
    sizes = [size for size in _SHARES if len(text) >= size - 1]
    return [end for size in sizes for end in (_End(size, "", text[-size:]), _End(size, text[:size], ""))]
