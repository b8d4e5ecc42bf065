"""First words, with whole answers for those that recur. Rare words are most of the work, and name no rival."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from rivalry.answering.model import Model, Response, in_groups
from rivalry.answering.texts import WORD_TOKENS, AnswerRules
from rivalry.engine.records import Generation, Request
from rivalry.progress import Advance, silent
from rivalry.questions.prompts import Questions


def respond_where_words_recur(
    model: Model, questions: Questions, layers: Sequence[int], n: int, seed: int, fewest: int, advance: Advance = silent
) -> list[Response]:
    """As `Model.respond` with whole answers, but only those whose first word opens `fewest` of the samples."""
    rules, requests = model.rules, []
    for prompt in model.tokenize(questions):
        requests.append(Request(prompt, max_tokens=rules.max_tokens, positions=[-1]))
        requests.append(Request(prompt, temperature=1, samples=n, stop=rules.word_and_line_ended))
    longest = max(rules.max_tokens, WORD_TOKENS)
    stream = model.stream(requests, longest, top_k=model.top_k, seed=seed, layers=layers, positions=[])
    groups = in_groups(stream.generations, n + 1)
    group_of = {each: number for number, (_, *samples) in enumerate(groups) for each in samples}
    done = 0
    for advanced in stream:
        for number in {group_of[each] for each in advanced if each in group_of and not each.finish_reason}:
            for sample in _with_rare_words(rules, groups[number][1:], fewest):
                stream.cancel(sample)
        before, done = done, done + sum(each.finish_reason is not None for each in advanced)
        advance(done // (n + 1) - before // (n + 1))
    responses = []
    for greedy, *samples in groups:
        words = list(map(rules.first_word, samples))
        kept = (each for each, word in zip(samples, words, strict=True) if word and words.count(word) >= fewest)
        lines = [rules.line(each.token_ids[: rules.max_tokens]) for each in kept]
        states = np.array([greedy.states[layer][0] for layer in layers])
        responses.append(Response(len(greedy.prompt_ids), rules.answer(greedy), words, lines, states))
    return responses


def _with_rare_words(rules: AnswerRules, samples: Sequence[Generation], fewest: int) -> list[Generation]:
    """Those whose first word is over, and can't reach `fewest` even with all the unfinished ones that may become it."""
    over = {each: rules.first_word(each) for each in samples if each.finish_reason or rules.word_ended(each)}
    openings = [rules.first_word(each).rstrip("\ufffd") for each in samples if each not in over]  # half a character
    counts = Counter(over.values())
    rare = {word for word in counts if counts[word] + sum(map(word.startswith, openings)) < fewest}
    return [each for each, word in over.items() if word in rare and not each.finish_reason]
