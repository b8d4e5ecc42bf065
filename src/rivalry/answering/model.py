"""A language model behind a prompt. All that is done with it works the same way:

1. Tokenise the prompts and sort them, so that neighbours share their openings.
2. Put as many as fit into one token tree.
3. Start walkers at each prompt's last token: greedy, sampling or steered.
4. Advance them together, computing each distinct node once, until each has said what was asked.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from rivalry.answering import steering
from rivalry.answering.texts import WORD_TOKENS, Answer, Reader
from rivalry.engine.checkpoint import Checkpoint, find_checkpoint
from rivalry.engine.decoding import Walker, Watch, walk
from rivalry.engine.loading import lay_out_for_processor, load_module, load_tokenizer
from rivalry.engine.network import Network
from rivalry.engine.runners import Runner
from rivalry.engine.scheduling import Plan, Prompts, Scheduler
from rivalry.errors import RivalryError
from rivalry.progress import Advance, silent
from rivalry.questions.prompts import DEFAULT_PROMPT, Prompt, Questions
from rivalry.store.digests import random_stream

T = TypeVar("T")
_MOST_CHARACTERS_A_TOKEN = 100


@dataclass(frozen=True)
class Response:
    """All that one prefill yields for one question."""

    prompt_tokens: int
    greedy: Answer
    first_words: list[str]
    sampled_answers: list[str] | None
    states: np.ndarray
    """[layers, width]: each block's output at the last prompt token."""


class Model:
    def __init__(
        self,
        model: str | Path | Checkpoint,
        prompt: str = DEFAULT_PROMPT,
        dtype: str = "auto",
        device: str = "auto",
        *,
        top_k: int | None = None,
        answer_tokens: int = 10,
        add_bos: bool = False,
        trust_remote_code: bool = False,
    ) -> None:
        self.prompt = Prompt(prompt)
        self.checkpoint = (
            model if isinstance(model, Checkpoint) else find_checkpoint(model, None, device, dtype, trust_remote_code)
        )
        self.tokenizer = load_tokenizer(self.checkpoint)
        self.network = Network(load_module(self.checkpoint))
        lay_out_for_processor(self.network.module)
        self._known_tokens = self.network.module.get_input_embeddings().weight.shape[0]
        self.top_k = top_k
        self.add_bos = add_bos
        self.reader = Reader(self.tokenizer, answer_tokens)
        self._longest_walk = max(answer_tokens, WORD_TOKENS)
        ends = self.network.module.generation_config.eos_token_id
        self._end_tokens = set(np.atleast_1d(self.tokenizer.eos_token_id if ends is None else ends).tolist())
        probe = self.tokenizer("The river runs past the old town to the sea")["input_ids"]
        # A tokenizer saved for fine-tuning may close each text, and no answer would follow that.
        self._closes_texts = probe[-1:] == [self.tokenizer.eos_token_id]
        if len(probe) < 5:
            raise RivalryError(f"{self.checkpoint.name} has no working tokenizer: save one beside the weights.")
        self.scheduler = Scheduler(self.network, probe[:10])

    def sample_first_words(self, questions: Questions, n: int = 20, seed: int = 0) -> list[list[str]]:
        """`n` first words for each question, lower-cased, sampled at temperature 1."""
        prompts = self.tokenize(questions)
        draws = _Draws(prompts, seed, n, self._longest_walk)

        def sample(runner: Runner, own: Prompts) -> list[list[str]]:
            teams = [draws.walkers(runner, index, self.reader.word_ended) for index in own]
            self.walk(runner, [walker for team in teams for walker in team])
            return [list(map(self.reader.first_word, team)) for team in teams]

        return self.for_each(prompts, Plan(n, WORD_TOKENS), sample)

    def respond(
        self,
        questions: Questions,
        layers: Sequence[int] = (),
        n: int = 0,
        seed: int = 0,
        whole_answers: bool = False,
        advance: Advance = silent,
    ) -> list[Response]:
        """The greedy answer, `n` samples and the activations at `layers`, all from one prefill."""
        reader = self.reader
        finished = reader.word_and_line_ended if whole_answers else reader.word_ended
        prompts = self.tokenize(questions)
        draws = _Draws(prompts, seed, n, self._longest_walk)

        def respond(runner: Runner, own: Prompts) -> Iterable[Response]:
            ends = [runner.tree.insert(tokens) for tokens in own.values()]
            greedy = [Walker(end, reader.at_limit) for end in ends]
            teams = [draws.walkers(runner, index, finished) for index in own]
            self.walk(runner, greedy + [walker for team in teams for walker in team])
            states = runner.states(ends).float().cpu().numpy() if layers else np.empty((len(ends), 0, 0))
            for tokens, walker, team, own_states in zip(own.values(), greedy, teams, states, strict=True):
                answers = [reader.line(each.tokens[: reader.max_tokens]) for each in team] if whole_answers else None
                words = list(map(reader.first_word, team))
                yield Response(len(tokens), reader.answer(walker), words, answers, own_states)

        return self.for_each(prompts, Plan(n + 1, self._longest_walk, layers), respond, advance)

    def answer(self, questions: Questions) -> list[Answer]:
        """Greedy answers alone, each stopped at the end of its line."""

        def answer(runner: Runner, own: Prompts) -> Iterable[Answer]:
            walkers = [Walker(runner.tree.insert(tokens), self.reader.line_ended) for tokens in own.values()]
            self.walk(runner, walkers)
            return map(self.reader.answer, walkers)

        return self.for_each(self.tokenize(questions), Plan(1, self.reader.max_tokens), answer)

    def next_token_probabilities(self, questions: Questions) -> Tensor:
        """[questions, vocabulary]"""

        def look(runner: Runner, own: Prompts) -> Tensor:
            return runner.logits_at([runner.tree.insert(tokens) for tokens in own.values()]).softmax(-1).cpu()

        rows = self.for_each(self.tokenize(questions), Plan(1, 1), look)
        return torch.stack(rows) if rows else torch.empty(0, self.network.config.vocab_size)

    def flips(self, questions: Questions, layer: int, vectors: Any, advance: Advance = silent) -> np.ndarray:
        """[vectors, questions]: whether the greedy text changes when a vector is added to the output of
        block `layer`, at the last prompt token and at every generated one."""
        return steering.flips(self, questions, layer, vectors, advance)

    def tokenize(self, questions: Questions) -> list[list[int]]:
        """Each question's whole prompt. One that leaves no room for an answer is refused."""
        if isinstance(questions, str):
            raise RivalryError("Give a list of questions, not one string.")
        texts = [self.prompt.render(question) for question in questions]
        room = self.network.context_length - self._longest_walk
        # A text far too long is cut first, so that refusing it takes no time.
        cut = [text[: int(min(len(text), (room + 1) * _MOST_CHARACTERS_A_TOKEN))] for text in texts]
        prompts = [self._framed(ids) for ids in self.tokenizer(cut, verbose=False)["input_ids"]] if texts else []
        for question, text, kept, tokens in zip(questions, texts, cut, prompts, strict=True):
            name = f"The prompt of {(question if isinstance(question, str) else question['question'])[:60]!r}"
            if len(kept) < len(text) or not 0 < len(tokens) <= room:
                raise RivalryError(
                    f"{name} has {len(tokens)} tokens or more, and {self.checkpoint.name} takes 1 to {room} before an answer."
                )
            if max(tokens) >= self._known_tokens:
                raise RivalryError(
                    f"{name} has the token {self.tokenizer.decode(max(tokens))!r}, which the model lacks."
                )
        return prompts

    def for_each(
        self,
        prompts: Sequence[list[int]],
        plan: Plan,
        work: Callable[[Runner, Prompts], Iterable[T]],
        advance: Advance = silent,
    ) -> list[T]:
        """A result for each prompt. `work` gets a runner and the prompts for its tree, and gives theirs."""
        for layer in plan.layers if plan.steered is None else [plan.steered]:
            self.checkpoint.check_layer(layer)
        results: dict[int, T] = {}
        for own, found in self.scheduler.trees(prompts, plan, lambda runner, own: list(work(runner, own))):
            results.update(zip(own, found, strict=True))
            advance(len(own))
        return [results[index] for index in range(len(prompts))]

    def walk(
        self, runner: Runner, walkers: Sequence[Walker], watch: Watch | None = None, tokens_only: bool = False
    ) -> None:
        walk(runner, walkers, self._end_tokens, self.top_k, watch, tokens_only)

    def _framed(self, tokens: list[int]) -> list[int]:
        tokens = tokens[:-1] if self._closes_texts else tokens
        bos = self.tokenizer.bos_token_id
        return [bos, *tokens] if self.add_bos and bos is not None and tokens[:1] != [bos] else tokens


class _Draws:
    """Each prompt's random numbers. They ignore which other prompts are asked, and a repeat gets new ones."""

    def __init__(self, prompts: Sequence[list[int]], seed: int, n: int, steps: int) -> None:
        self._prompts, self._seed, self._shape = prompts, seed, (steps, n)
        seen: Counter[tuple[int, ...]] = Counter()
        self._repeats = []
        for prompt in map(tuple, prompts):
            self._repeats.append(seen[prompt])
            seen[prompt] += 1

    def walkers(self, runner: Runner, index: int, finished: Callable[[Walker], bool]) -> list[Walker]:
        prompt, repeat = self._prompts[index], self._repeats[index]
        draws = random_stream(self._seed, prompt, repeat) if repeat else random_stream(self._seed, prompt)
        end = runner.tree.insert(prompt)
        return [Walker(end, finished, own) for own in draws.random(self._shape).T]
