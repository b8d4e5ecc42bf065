"""An answer together with what the model computed on the way to it, at the cost of the answer alone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix

import numpy as np
from torch import Tensor

from rivalry.answering.model import Model, steps
from rivalry.answering.texts import Answer
from rivalry.engine.records import Generation, Request
from rivalry.engine.tokens import STAND_IN
from rivalry.engine.transfers import fetch
from rivalry.errors import RivalryError
from rivalry.progress import Advance, silent
from rivalry.questions.prompts import Questions

PLACES = ("question", "question end", "prompt end", "answer start", "answer end")
ALTERNATIVES = 8
MOST_GIVEN_TOKENS = 64
_QUESTION_TOKENS = 48
_QUESTION_END_TOKENS = 3


@dataclass(frozen=True)
class Trace:
    answer: Answer
    prompt_tokens: int
    tokens: tuple[int, ...]
    """Those of the answer, and then the one that ended it."""
    length: int
    """How many of them spell the answer."""
    probabilities: np.ndarray
    entropies: np.ndarray
    """Of each step's whole distribution, in nats."""
    top_probabilities: np.ndarray
    """[steps, ALTERNATIVES], likeliest first."""
    states: np.ndarray
    """[PLACES, layers, width]"""


def trace(
    model: Model,
    questions: Questions,
    layers: Sequence[int],
    answers: Sequence[str] | None = None,
    advance: Advance = silent,
) -> list[Trace]:
    """Trace the greedy answers, or make the model say the given ones."""
    prompts, rules = model.tokenize(questions), model.rules
    # With a stand-in for the question, a prompt shows which of its tokens are the question's.
    stand_ins = [({} if isinstance(q, str) else dict(q)) | {"question": STAND_IN} for q in questions]
    frames = model.tokenize(stand_ins) if model.prompt.other_columns else model.tokenize(stand_ins[:1]) * len(prompts)
    requests = []
    for row, (prompt, frame) in enumerate(zip(prompts, frames, strict=True)):
        forced = forced_tokens(model, answers[row]) if answers else ()
        most = min(len(forced) or rules.max_tokens, model.context_length - len(prompt))
        positions = [*_question_span(prompt, frame), *range(len(prompt) - 1, len(prompt) - 1 + most)]
        requests.append(Request(prompt, positions=positions, max_tokens=most, forced=forced))
    distributions = _Distributions()
    stream = model.stream(requests, stop=() if answers else rules.line_ended, layers=layers, watch=distributions.watch)
    traces = {}
    for advanced in steps(stream, 1, advance):
        for generation in (each for each in advanced if each.finish_reason):
            traces[generation] = _summarise(model, generation, distributions.by_step.pop(generation))
            generation.states = {}  # all of them together would take many times the traces' memory
    return [traces[generation] for generation in stream.generations]


def forced_tokens(model: Model, answer: str) -> tuple[int, ...]:
    """The tokens with which the model would give `answer` after the prompt, and end the line."""
    ending = model.render(dict.fromkeys(model.prompt.columns, "x"))[-20:]
    text = ("" if ending[-1].isspace() else " ") + " ".join(answer.split())
    before, spelled, closed = model.tokenizer(
        [ending, ending + text[:2000], ending + text[:2000] + "\n"], add_special_tokens=False
    )["input_ids"]
    start = len(commonprefix([before, spelled]))
    if not answer.strip() or len(spelled) - start > MOST_GIVEN_TOKENS:
        raise RivalryError(f"The answer {answer[:60]!r} must have 1 to {MOST_GIVEN_TOKENS} tokens.")
    return tuple(closed[start:])


def _question_span(prompt: list[int], frame: list[int]) -> range:
    """The last tokens of a prompt that are the question's, and not the template's."""
    opening, closing = len(commonprefix([prompt, frame])), len(commonprefix([prompt[::-1], frame[::-1]]))
    end = max(len(prompt) - closing, 1)
    return range(min(max(opening, end - _QUESTION_TOKENS, 1), end - 1), end)


def _summarise(model: Model, generation: Generation, by_step: dict[int, tuple[np.ndarray, ...]]) -> Trace:
    written, length = len(generation.token_ids), model.rules.length(generation.token_ids)
    states = np.stack(list(generation.states.values()), axis=1)
    # What was said starts at the last prompt token, and goes on through the answer.
    asked, said = states[:-written], states[-written:][: length + 1]
    places = [asked.mean(0), asked[-_QUESTION_END_TOKENS:].mean(0), said[0], said[min(1, len(said) - 1)], said[-1]]
    entropies, top_probabilities = map(np.stack, zip(*by_step.values(), strict=True))
    return Trace(
        answer=model.rules.answer(generation),
        prompt_tokens=len(generation.prompt_ids),
        tokens=tuple(generation.token_ids),
        length=length,
        probabilities=np.exp(generation.log_probs),
        entropies=entropies,
        top_probabilities=top_probabilities,
        states=np.stack(places),
    )


class _Distributions:
    """Each step's entropy, and its likeliest tokens' probabilities."""

    def __init__(self) -> None:
        self.by_step: dict[Generation, dict[int, tuple[np.ndarray, ...]]] = defaultdict(dict)

    def watch(self, generations: list[Generation], logits: Tensor) -> None:
        logs = logits.log_softmax(-1)
        probabilities = logs.exp()
        top = probabilities.topk(ALTERNATIVES)
        figures = fetch([-(probabilities * logs).nansum(-1), top.values])
        for generation, *found in zip(generations, *figures, strict=True):
            self.by_step[generation][len(generation.token_ids)] = tuple(found)
