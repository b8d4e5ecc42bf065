"""An answer together with what the model computed on the way to it, at the cost of the answer alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os.path import commonprefix

import numpy as np
import torch
from torch import Tensor

from rivalry.answering.model import Model
from rivalry.answering.texts import Answer
from rivalry.engine.decoding import Walker
from rivalry.engine.runners import Runner
from rivalry.engine.scheduling import Plan, Prompts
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
    top_tokens: np.ndarray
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
    all_prompts = model.tokenize(questions)
    scripts = [script(model, answer) for answer in answers] if answers else [()] * len(all_prompts)
    # With a stand-in for the question, a prompt shows which of its tokens are the question's own.
    stand_ins = [({} if isinstance(q, str) else dict(q)) | {"question": "\u2603"} for q in questions]
    frames = model.tokenize(stand_ins) if model.prompt.other_columns else model.tokenize(stand_ins[:1]) * len(stand_ins)
    longest = max(model.reader.max_tokens, *map(len, scripts), 0)
    finished = (lambda walker: len(walker.tokens) >= len(walker.script)) if answers else model.reader.line_ended

    def follow(runner: Runner, prompts: Prompts) -> Iterable[Trace]:
        ends = [runner.tree.insert(tokens) for tokens in prompts.values()]
        walkers = [Walker(end, finished, script=scripts[index]) for index, end in zip(prompts, ends, strict=True)]
        steps = _Steps()
        model.walk(runner, walkers, steps.watch)
        paths = runner.tree.paths(np.array([walker.node for walker in walkers])).numpy()
        for (index, prompt), walker, path in zip(prompts.items(), walkers, paths, strict=True):
            length = model.reader.answer_length(walker)
            said = path[len(prompt) - 1 : len(prompt) - 1 + len(walker.tokens)]
            entropies, top_tokens, top_probabilities = map(np.stack, zip(*map(steps.at.get, said), strict=True))
            yield Trace(
                answer=model.reader.answer(walker),
                prompt_tokens=len(prompt),
                tokens=walker.tokens,
                length=length,
                probabilities=np.array(walker.probabilities),
                entropies=entropies,
                top_tokens=top_tokens,
                top_probabilities=top_probabilities,
                states=_states(runner, path[_own_span(prompt, frames[index])], said[: length + 1]),
            )

    return model.for_each(all_prompts, Plan(1, longest, layers), follow, advance)


def continue_from(model: Model, questions: Questions, first_tokens: np.ndarray) -> list[list[Answer]]:
    """For each question, the greedy answer that follows each of its first_tokens [questions, n]."""

    def go_on(runner: Runner, prompts: Prompts) -> list[list[Answer]]:
        ends = {index: runner.tree.insert(prompt) for index, prompt in prompts.items()}
        teams = [
            [Walker(end, model.reader.line_ended, script=(token,)) for token in first_tokens[index].tolist()]
            for index, end in ends.items()
        ]
        model.walk(runner, [walker for team in teams for walker in team])
        return [list(map(model.reader.answer, team)) for team in teams]

    return model.for_each(model.tokenize(questions), Plan(first_tokens.shape[1], model.reader.max_tokens), go_on)


def script(model: Model, answer: str) -> tuple[int, ...]:
    """The tokens with which the model would give `answer` after the prompt, and end the line."""
    ending = model.prompt.render(dict.fromkeys(model.prompt.columns, "x"))[-20:]
    text = ("" if ending[-1].isspace() else " ") + " ".join(answer.split())
    before, spelled, closed = model.tokenizer(
        [ending, ending + text[:2000], ending + text[:2000] + "\n"], add_special_tokens=False
    )["input_ids"]
    start = len(commonprefix([before, spelled]))
    if not answer.strip() or len(spelled) - start > MOST_GIVEN_TOKENS:
        raise RivalryError(f"The answer {answer[:60]!r} must have 1 to {MOST_GIVEN_TOKENS} tokens.")
    return tuple(closed[start:])


def _own_span(prompt: list[int], frame: list[int]) -> slice:
    """The last tokens of a prompt that are the question's, and not the template's."""
    opening, closing = len(commonprefix([prompt, frame])), len(commonprefix([prompt[::-1], frame[::-1]]))
    end = max(len(prompt) - closing, 1)
    return slice(min(max(opening, end - _QUESTION_TOKENS, 1), end - 1), end)


def _states(runner: Runner, question: np.ndarray, said: np.ndarray) -> np.ndarray:
    """`said` starts at the last prompt token, and goes on through the answer."""
    states = runner.states(np.concatenate([question, said[[0, min(1, len(said) - 1), -1]]])).float()
    asked = states[:-3]
    means = torch.stack([asked.mean(0), asked[-_QUESTION_END_TOKENS:].mean(0)])
    return torch.cat([means, states[-3:]]).cpu().numpy()


class _Steps:
    def __init__(self) -> None:
        self.at: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def watch(self, step: int, nodes: np.ndarray, logits: Tensor) -> None:
        logs = logits.log_softmax(-1)
        probabilities = logs.exp()
        top = probabilities.topk(ALTERNATIVES)
        figures = (-(probabilities * logs).nansum(-1), top.indices, top.values)
        self.at.update(zip(nodes.tolist(), zip(*(each.cpu().numpy() for each in figures), strict=True), strict=True))
