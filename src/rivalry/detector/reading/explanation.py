"""A span as a contest: what was written there, against what the observer would write from the sources."""

import numpy as np
import regex
from scipy.special import softmax

from rivalry.answering.contest import named_answers
from rivalry.detector.judgement import Candidate, Span
from rivalry.detector.reading.observer import Exchange, Observer
from rivalry.engine.records import Request

_LONGEST = 8
_WHOLE_WORDS = regex.compile(r"\W*(?:\d[.,]\d|\w)+(?:[ '’-](?:\d[.,]\d|\w)+){0,2}")


def explain_span(observer: Observer, exchange: Exchange, span: Span, p_wrong: np.ndarray) -> list[Candidate] | None:
    """The two part at a token that is likely wrong, and where the observer is sure of another that the sources have."""
    model, prompt, written, origins = observer.model, exchange.prompt_ids, exchange.response_ids, exchange.origins
    text, (starts, ends) = exchange.prose.text, exchange.offsets.T
    inside = np.flatnonzero((origins[:, 1] > span.start) & (origins[:, 0] < span.end))
    splits_a_character = starts < np.append(0, ends[:-1])
    whole = inside[~splits_a_character[inside]].tolist()
    in_words = [place for place in whole if text[starts[place] : ends[place]].strip().isalnum()]
    offered = {
        token for token in model.encode_after([], exchange.sources.whole) if model.decode([token]).strip().isalnum()
    }
    columns = sorted(offered | {written[place] for place in in_words})
    if not in_words or not offered:
        return None
    before = [len(prompt) + place - 1 for place in in_words]
    (reading,) = model.read([prompt + written], positions=before, log_probs=False, logits=columns)
    chances = softmax(reading.logits, axis=1)
    of_written = chances[np.arange(len(in_words)), np.searchsorted(columns, np.take(written, in_words))]
    favoured = chances * np.isin(columns, list(offered))
    disagreement = p_wrong[in_words] * (favoured.max(axis=1) - of_written)
    if disagreement[worst := int(disagreement.argmax())] <= 0:
        return None
    place = first = in_words[worst]
    while first and (splits_a_character[first] or text[starts[first] - 1 : starts[first] + 1].isalnum()):
        first -= 1  # back to the word's start
    opening, forced = prompt + written[:first], [*written[first:place], columns[favoured[worst].argmax()]]
    (rival,) = model.generate([Request(opening, forced=forced)], len(forced) + _LONGEST, log_probs=False)
    phrases = [_phrase(text[starts[first] :]), _phrase(rival.text)]
    start = max(int(exchange.prose.origins[starts[first] + len(phrases[0]) - len(phrases[0].lstrip()), 0]), 0)
    return [
        Candidate(each.text.strip(), each.probability, each.token_ids[0], [], start)
        for each in named_answers(model, opening, phrases)
    ]


def _phrase(text: str) -> str:
    found = _WHOLE_WORDS.match(text)
    return found[0] if found else text[:_LONGEST]
