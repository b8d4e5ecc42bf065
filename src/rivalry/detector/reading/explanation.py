"""A span as a contest: what was written there, against what the observer would write from the sources."""

import numpy as np
import regex

from rivalry.answering.contest import named_answers
from rivalry.detector.judgement import Candidate, Span
from rivalry.detector.reading.observer import Exchange, Observer
from rivalry.engine.records import Request

_LONGEST = 8
_WHOLE_WORDS = regex.compile(r"\W*(?:\d[.,]\d|\w)+(?:[ '’-](?:\d[.,]\d|\w)+){0,2}")


def explain_span(observer: Observer, exchange: Exchange, span: Span) -> list[Candidate] | None:
    """The two part at the word of the span where the observer most prefers another token that the sources have."""
    model, prompt, written, origins = observer.model, exchange.prompt_ids, exchange.response_ids, exchange.origins
    text, (starts, ends) = exchange.prose.text, exchange.offsets.T
    inside = np.flatnonzero((origins[:, 1] > span.start) & (origins[:, 0] < span.end))
    in_words = [place for place in inside.tolist() if text[starts[place] : ends[place]].strip().isalnum()]
    offered = {
        token for token in model.encode_after([], exchange.sources.whole) if model.decode([token]).strip().isalnum()
    }
    columns = sorted(offered | {written[place] for place in in_words})
    if not in_words or not offered:
        return None
    before = [len(prompt) + place - 1 for place in in_words]
    (reading,) = model.read([prompt + written], positions=before, log_probs=False, logits=columns)
    logits = np.asarray(reading.logits)
    of_written = logits[np.arange(len(in_words)), np.searchsorted(columns, np.take(written, in_words))]
    favoured = np.where(np.isin(columns, list(offered)), logits, -np.inf)
    worst = int(np.argmax(favoured.max(axis=1) - of_written))
    if favoured[worst].max() <= of_written[worst]:
        return None
    place = first = in_words[worst]
    while first and text[starts[first]].isalnum() and text[starts[first] - 1].isalnum():  # back to the word's start
        first -= 1
    opening, forced = prompt + written[:first], [*written[first:place], columns[favoured[worst].argmax()]]
    (rival,) = model.generate([Request(opening, forced=forced)], len(forced) + _LONGEST, log_probs=False)
    phrases = [_phrase(text[starts[first] :]), _phrase(rival.text)]
    start = int(origins[first, 0]) + len(phrases[0]) - len(phrases[0].lstrip())
    return [
        Candidate(each.text.strip(), each.probability, each.token_ids[0], [], start)
        for each in named_answers(model, opening, phrases)
    ]


def _phrase(text: str) -> str:
    found = _WHOLE_WORDS.match(text)
    return found[0] if found else text[:_LONGEST]
