"""Finishing only the samples whose first word recurs. Rare words are most of the work, and name no rival."""

from collections import Counter
from collections.abc import Sequence

from rivalry.answering.texts import AnswerRules
from rivalry.engine.records import Generation


def with_recurring_words(rules: AnswerRules, samples: Sequence[Generation], fewest: int) -> list[Generation]:
    words = list(map(rules.first_word, samples))
    return [each for each, word in zip(samples, words, strict=True) if word and words.count(word) >= fewest]


def with_rare_words(rules: AnswerRules, samples: Sequence[Generation], fewest: int) -> list[Generation]:
    """Those whose first word is over, and can't reach `fewest` even with all the unfinished ones that may become it."""
    over = {each: rules.first_word(each) for each in samples if each.finish_reason or rules.word_ended(each)}
    openings = [rules.first_word(each).rstrip("\ufffd") for each in samples if each not in over]  # half a character
    counts = Counter(over.values())
    rare = {word for word in counts if counts[word] + sum(map(word.startswith, openings)) < fewest}
    return [each for each, word in over.items() if word in rare and not each.finish_reason]
