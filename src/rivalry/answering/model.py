"""The engine, with a prompt for questions and rules for short answers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rivalry.answering.recurring import with_rare_words, with_recurring_words
from rivalry.answering.texts import ENDS_IN_A_THOUGHT, WORD_TOKENS, Answer, AnswerRules, Format1Rules
from rivalry.engine.checkpoint import Checkpoint, find_checkpoint
from rivalry.engine.decoding import Stream
from rivalry.engine.engine import Engine
from rivalry.engine.interventions import Add
from rivalry.engine.records import Generation, Request
from rivalry.errors import RivalryError
from rivalry.progress import Advance, silent
from rivalry.questions.prompts import DEFAULT_PROMPT, Prompt, Questions
from rivalry.stats.measures import as_matrix

FROM_THE_LAST_TOKEN = slice(-1, None)
"""Where the paper steers: the prompt's last token, and every generated one."""
_THINKS = (
    "Thinking leaves no room for a short answer. Use a prompt that closes the thought, or a model that doesn't think."
)


@dataclass(frozen=True)
class Response:
    """All that one pass over a question's prompt yields."""

    prompt_tokens: int
    greedy: Answer
    first_words: list[str]
    sampled_answers: list[str] | None
    states: np.ndarray
    """[layers, width]: each block's output at the last prompt token."""


class Model(Engine):
    """A causal language model: a Hub name, a folder, or a loaded transformers model with its `tokenizer`.

    `read`, `generate`, `stream` and `attribute` take any text as it is. `answer`, `respond`, `sample_first_words`
    and `flips` take questions, and put each into `prompt`. A loaded model is used in place, and is left as it was.
    """

    def __init__(
        self,
        model: Any,
        prompt: str = DEFAULT_PROMPT,
        dtype: str = "auto",
        device: str = "auto",
        *,
        tokenizer: Any = None,
        revision: str | None = None,
        top_k: int | None = None,
        answer_tokens: int = 10,
        add_bos: bool = False,
        trust_remote_code: bool = False,
    ) -> None:
        if not isinstance(prompt, str):
            raise RivalryError("The second argument is the prompt. Give a tokenizer by name, as tokenizer=.")
        self.prompt = Prompt(prompt)
        if ENDS_IN_A_THOUGHT.search(prompt):
            raise RivalryError(f"The prompt ends by opening a thought. {_THINKS}")
        if not isinstance(model, Checkpoint):
            model = find_checkpoint(model, revision, device, dtype, trust_remote_code, tokenizer)
        super().__init__(model)
        if answer_tokens >= self.context_length:
            raise RivalryError(
                f"answer_tokens is {answer_tokens}, and the model's whole context {self.context_length}."
            )
        self.top_k, self.add_bos = top_k, add_bos
        self.rules = AnswerRules(self.tokens.decode, answer_tokens)

    def tokenize(self, questions: Questions) -> list[list[int]]:
        """Each question's whole prompt. One that leaves no room for an answer is refused."""
        if isinstance(questions, str):
            raise RivalryError("Give a list of questions, not one string.")
        return self.encode(map(self.render, questions), self._longest_answer, self.add_bos)

    def render(self, question: str | Any) -> str:
        """A question's prompt. A space at its end would split the answer's first token, which starts with one."""
        text = self.prompt.render(question)
        return text if isinstance(self.rules, Format1Rules) else text.rstrip(" \t")

    def answer(self, questions: Questions) -> list[Answer]:
        """Greedy answers, each stopped at the end of its line, with their probabilities."""
        written = self.generate(self.tokenize(questions), self.rules.max_tokens, stop=self.rules.line_ended)
        self._refuse_thinking(written)
        return list(map(self.rules.answer, written))

    def sample_first_words(self, questions: Questions, n: int = 20, seed: int = 0) -> list[list[str]]:
        """`n` first words for each question, lower-cased, sampled at temperature 1."""
        sampling: dict[str, Any] = {"temperature": 1, "top_k": self.top_k, "samples": n, "seed": seed}
        written = self.generate(
            self.tokenize(questions), WORD_TOKENS, stop=self.rules.word_ended, log_probs=False, **sampling
        )
        return [list(map(self.rules.first_word, samples)) for samples in in_groups(written, n)]

    def respond(
        self,
        questions: Questions,
        layers: Sequence[int] = (),
        n: int = 0,
        seed: int = 0,
        whole_answers: bool = False,
        advance: Advance = silent,
        fewest: int = 0,
    ) -> list[Response]:
        """The greedy answer, `n` samples and the last prompt token's states at `layers`, all from one pass.

        With `fewest`, `whole_answers` are finished and given only where that many samples share their first word.
        """
        rules, requests = self.rules, []
        stop = rules.word_and_line_ended if whole_answers else rules.word_ended
        for prompt in self.tokenize(questions):
            requests.append(Request(prompt, max_tokens=rules.max_tokens, positions=[-1]))
            requests += [Request(prompt, temperature=1, samples=n, stop=stop)] * bool(n)
        stream = self.stream(requests, self._longest_answer, top_k=self.top_k, seed=seed, layers=layers, positions=[])
        groups = in_groups(stream.generations, n + 1)
        siblings = {each: group[1:] for group in map(tuple, groups) for each in group[1:]} if fewest else {}
        for advanced in steps(stream, n + 1, advance):
            # After WORD_TOKENS all first words are over, and no more can turn out rare.
            early = (each for each in advanced if len(each.token_ids) <= WORD_TOKENS and not each.finish_reason)
            for samples in {siblings[each] for each in early if each in siblings}:
                for sample in with_rare_words(rules, samples, fewest):
                    stream.cancel(sample)
        self._refuse_thinking([greedy for greedy, *_ in groups])

        def lines(samples: Sequence[Generation]) -> list[str]:
            kept = with_recurring_words(rules, samples, fewest) if fewest else samples
            return [rules.line(each.token_ids[: rules.max_tokens]) for each in kept]

        return [
            Response(
                len(greedy.prompt_ids),
                rules.answer(greedy),
                list(map(rules.first_word, samples)),
                lines(samples) if whole_answers else None,
                np.array([greedy.states[layer][0] for layer in layers]).reshape(len(layers), self.width),
            )
            for greedy, *samples in groups
        ]

    def next_token_probabilities(self, questions: Questions) -> Tensor:
        """[questions, vocabulary]: what follows each question's prompt."""
        readings = self.read(self.tokenize(questions), positions=[-1], log_probs=False, logits=True)
        rows = [torch.as_tensor(reading.logits)[0].softmax(-1) for reading in readings]
        return torch.stack(rows) if rows else torch.empty(0, self.module.config.get_text_config().vocab_size)

    def flips(self, questions: Questions, layer: int, vectors: Any, advance: Advance = silent) -> np.ndarray:
        """[vectors, questions]: whether the greedy text changes when a vector is added to the output of
        block `layer`, at the last prompt token and at every generated one. Texts compare as in the paper."""
        self.checkpoint.check_layer(layer)
        if not len(matrix := as_matrix(vectors, "vectors")) or matrix.shape[1] != self.width:
            raise RivalryError(f"vectors must have the shape [1 or more, {self.width}], not {matrix.shape}.")
        variants = [[], *([Add(layer, vector, FROM_THE_LAST_TOKEN)] for vector in matrix)]
        requests = [Request(prompt, added) for prompt in self.tokenize(questions) for added in variants]
        stream, size = self.stream(requests, self.rules.max_tokens, log_probs=False), len(vectors) + 1
        groups = in_groups(stream.generations, size)
        baselines = {each: group[0] for group in groups for each in group}
        for advanced in steps(stream, size, advance):
            for generation in advanced:
                if _conflict(generation.text, baselines[generation].text):
                    stream.cancel(generation)
        flipped = [[_compared(each.text) != _compared(base.text) for each in steered] for base, *steered in groups]
        return np.array(flipped, dtype=bool).reshape(len(questions), len(vectors)).T

    def use_format_1_rules(self) -> None:
        """Read answers as a detector of format 1 was calibrated on them."""
        self.rules = Format1Rules(self.tokens.decode, self.rules.max_tokens)
        listed = self.module.generation_config.eos_token_id
        self.end_tokens = set(np.atleast_1d(self.tokenizer.eos_token_id if listed is None else listed).tolist())

    @property
    def _longest_answer(self) -> int:
        return max(self.rules.max_tokens, WORD_TOKENS)

    def _refuse_thinking(self, written: Sequence[Generation]) -> None:
        if 2 * sum(self.rules.thinks(each.token_ids) for each in written) > len(written):
            raise RivalryError(f"{self.checkpoint.label} thinks before it answers this prompt. {_THINKS}")


def in_groups(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def steps(stream: Stream, per_question: int, advance: Advance) -> Iterator[list[Generation]]:
    """A stream's steps, with its progress counted in questions."""
    finished = 0
    for advanced in stream:
        yield advanced
        before, finished = finished, finished + _count_finished(advanced)
        advance(finished // per_question - before // per_question)


def run(stream: Stream, per_question: int, advance: Advance) -> list[Generation]:
    for _ in steps(stream, per_question, advance):
        pass
    return stream.generations


def _count_finished(generations: Iterable[Generation]) -> int:
    return sum(each.finish_reason is not None for each in generations)


def _compared(text: str) -> str:
    return text.strip().lower()


def _conflict(first: str, second: str) -> bool:
    """Other tokens may still spell the same text, so two have parted only once neither starts the other."""
    if first == second:
        return False
    # A replacement mark at the end may be half of a character.
    first, second = (_compared(text).rstrip("\ufffd").rstrip().casefold() for text in (first, second))
    return not (first.startswith(second) or second.startswith(first))
