"""Groups for a file that names none: questions of one template belong together."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from os.path import commonprefix
from typing import NamedTuple

import regex

# Korean has spaces, but its questions too open with what they ask about.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_UNSPACED_RUN = regex.compile(rf"[{_UNSPACED}]+")
_SPACED_WORD = regex.compile(rf"[^\W\d{_UNSPACED}]+")
# So many shared characters or words at either end show a template, where this share of the questions has them.
_LETTER_SHARES = {2: 0.2, 4: 0.05}
_WORD_SHARES = {1: 0.1, 2: 0.002}
_FEWEST = 5
_COMMON = 0.05
"""An opening or an ending is common where this share of a file has it."""
_LEAST_FIXED = 0.25
"""Free questions share a word or two by chance. A template makes up this share of its questions' words."""
_NUMERALS = str.maketrans("", "", "〇零一二三四五六七八九十百千万")

_Text = tuple[str, ...]


class _End(NamedTuple):
    size: int
    head: _Text
    tail: _Text


def opening(question: str) -> str:
    """Its first two words. In a script without spaces, all its characters of that script, for `find_templates`."""
    if not question.isascii():
        letters = "".join(_UNSPACED_RUN.findall(question))
        if len(letters) > len(_SPACED_WORD.findall(question)):
            return letters.translate(_NUMERALS) or letters
    return " ".join(question.lower().split(maxsplit=2)[:2])


def find_templates(openings: Sequence[str], stems: Sequence[str]) -> list[str]:
    """Each question's group: a template such as `… was born in` or …的首都是哪里, or else its opening."""
    counts = Counter(openings)
    unspaced = {text: n for text, n in counts.items() if not text.isascii() and _UNSPACED_RUN.fullmatch(text)}
    by_letters = {
        "".join(text): "".join([*head, "…", *tail])
        for head, tail, texts in _templates({tuple(text): n for text, n in unspaced.items()}, _LETTER_SHARES)
        for text in texts
    }
    groups = [by_letters.get(text, text) for text in openings]

    rows = defaultdict(list)
    for row, (text, stem) in enumerate(zip(openings, stems, strict=True)):
        if text not in unspaced and counts[text] < max(_FEWEST, _COMMON * len(stems)):
            rows[tuple(map(sys.intern, stem.lower().split()))].append(row)
    found_in: dict[int, str] = {}
    for head, tail, texts in _templates({text: len(found) for text, found in rows.items()}, _WORD_SHARES):
        members = [row for text in texts for row in rows[text]]
        fixed = len(head + tail) * len(texts) / sum(map(len, texts))
        if len(members) >= _FEWEST and (fixed >= _LEAST_FIXED or (tail and len(members) >= _COMMON * len(stems))):
            for row in members:
                # Five questions may share an opening because it is their subject.
                if counts[openings[row]] < (_FEWEST if len(head) > 1 else len(members)):
                    found_in[row] = " ".join([*head, "…", *tail])
    if len(found_in) < _COMMON * len(stems):  # a few look alike in any large file
        return groups
    return [found_in.get(row, group) for row, group in enumerate(groups)]


def _templates(counts: dict[_Text, int], shares: dict[int, float]) -> Iterator[tuple[_Text, _Text, list[_Text]]]:
    """Each template's head, its tail and its texts.

    A set of texts loses what all share at either end, and is split by the ends that many share, until there are none.
    """
    pending = [list(counts)] if counts else []
    while pending:
        texts = pending.pop()
        tail = _shared_start([text[::-1] for text in texts])[::-1]
        head = _shared_start([text[: len(text) - len(tail)] for text in texts])
        own = [_ends(text[len(head) : len(text) - len(tail)], shares) for text in texts]
        ends: Counter[_End] = Counter()
        for text, its_ends in zip(texts, own, strict=True):
            for end in its_ends:
                ends[end] += counts[text]
        total = sum(counts[text] for text in texts)
        common = {end: n for end, n in ends.items() if n >= max(_FEWEST, shares[end.size] * total)}
        parts = defaultdict(list)
        for text, its_ends in zip(texts, own, strict=True):
            parts[max(filter(common.__contains__, its_ends), key=common.__getitem__, default=None)].append(text)
        if len(parts) > 1:
            pending += parts.values()
        else:
            yield head, tail, texts


def _shared_start(texts: list[_Text]) -> _Text:
    return tuple(commonprefix(texts))


def _ends(text: _Text, sizes: Iterable[int]) -> list[_End]:
    fitting = [size for size in sizes if len(text) >= size - 1]
    return [end for size in fitting for end in (_End(size, (), text[-size:]), _End(size, text[:size], ()))]
