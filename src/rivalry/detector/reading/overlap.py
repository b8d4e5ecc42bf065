"""Which of a response's words its conversation has, and in what company."""

from collections import Counter, defaultdict
from itertools import groupby

import numpy as np

from rivalry.detector.reading.words import Word, is_telling, words_of

_LONGEST_RUN = 16
_MOST_PLACES = 200
SIGNALS = 25


def word_signals(source: str, question: str, response: str) -> tuple[list[Word], np.ndarray]:
    """The response's words, and their signals [words, SIGNALS]."""
    words, known = words_of(response), words_of(f"{source}\n{question}")
    forms, stems = {word.form for word in known}, Counter(word.stem for word in known)
    asked = {word.stem for word in known if word.start > len(source)}
    homes: dict[str, set[int]] = defaultdict(set)
    for word in known:
        homes[word.stem].add(word.sentence)
    before, after = _runs(words, known), _runs(words[::-1], known[::-1])[::-1]
    rows, seen = [], set()
    for _, numbered in groupby(enumerate(words), lambda pair: pair[1].sentence):
        places, sentence = zip(*numbered, strict=True)
        telling = {word.stem for word in sentence if is_telling(word)}
        best = _best_sentences(telling, homes)
        covered = [sum(bool(homes[stem] & set(best[:count])) for stem in telling) for count in (1, 2)]
        found = sum(stem in stems for stem in telling)
        shares = [count / max(len(telling), 1) for count in (*covered, found)]
        for place, word in zip(places, sentence, strict=True):
            is_new, is_number = word.stem not in stems, word.form[0].isdigit()
            is_name = response[word.start].isupper() and place != places[0]
            is_near = bool(homes[word.stem] & set(best))
            rows.append(
                [
                    1,
                    word.form in forms,
                    is_new,
                    word.stem in asked,
                    np.log1p(stems[word.stem]) / 2,
                    before[place] > 1,
                    after[place] > 1,
                    np.log1p(before[place] + after[place]) / 2,
                    bool(homes[word.stem] & set(best[:1])),
                    is_near,
                    *(
                        kind and state
                        for kind in (is_telling(word), is_number, is_name)
                        for state in (1, is_new, not is_near)
                    ),
                    is_new and word.stem in seen,
                    *shares,
                    np.log1p(len(telling) - found) / 2,
                    place == places[0],
                ]
            )
            seen.add(word.stem)
    return words, np.array(rows, dtype=np.float32).reshape(len(words), SIGNALS)


def _best_sentences(stems: set[str], homes: dict[str, set[int]]) -> list[int]:
    """The source's sentence that has most of these stems, and the one that has most of the rest."""
    best: list[int] = []
    for _ in range(2):
        votes = Counter(home for stem in stems if not homes[stem] & set(best) for home in homes[stem])
        best += [max(sorted(votes), key=votes.__getitem__)] if votes else []
    return best


def _runs(words: list[Word], known: list[Word]) -> list[int]:
    """For each word, the length of the longest phrase that ends there and that the source has too."""
    places = defaultdict(list)
    for place, word in enumerate(known):
        places[word.stem].append(place)
    longest: list[int] = []
    lengths: dict[int, int] = {}
    for word in words:
        lengths = {place: lengths.get(place - 1, 0) + 1 for place in places[word.stem][:_MOST_PLACES]}
        longest.append(min(max(lengths.values(), default=0), _LONGEST_RUN))
    return longest
