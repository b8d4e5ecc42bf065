"""A language model behind a prompt. All that is done with it works the same way:

1. Tokenise the prompts and sort them, so that neighbours share their openings.
2. Put as many as fit into one token tree.
3. Start walkers at each prompt's last token: greedy, sampling or steered.
4. Advance them together, computing each distinct node once, until each has said what was asked.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from rivalry.digests import random_stream
from rivalry.engine import steering
from rivalry.engine.checkpoint import Checkpoint, find_checkpoint
from rivalry.engine.decoding import Walker, Watch, walk
from rivalry.engine.network import load
from rivalry.engine.runners import PackedRunner, PlainRunner, Runner, packing_is_exact
from rivalry.engine.texts import WORD_TOKENS, Answer, Reader
from rivalry.errors import RivalryError
from rivalry.progress import Advance, silent
from rivalry.questions.prompts import DEFAULT_PROMPT, Prompt, Questions

T = TypeVar("T")
_Streams = dict[tuple[int, ...], np.random.Generator]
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
    ) -> None:
        self.prompt = Prompt(prompt)
        self.checkpoint = model if isinstance(model, Checkpoint) else find_checkpoint(model, None, device, dtype)
        self.network, self.tokenizer = load(self.checkpoint)
        self.top_k = top_k
        self.add_bos = add_bos
        self.reader = Reader(self.tokenizer, answer_tokens)
        self._longest_walk = max(answer_tokens, WORD_TOKENS)
        ends = self.network.module.generation_config.eos_token_id
        self._end_tokens = set(np.atleast_1d(self.tokenizer.eos_token_id if ends is None else ends).tolist())
        probe = self.tokenizer("The river runs past the old town to the sea")["input_ids"][:10]
        if len(probe) < 5:
            raise RivalryError(f"{self.checkpoint.name} has no working tokenizer: save one beside the weights.")
        self.uses_tree = packing_is_exact(self.network, probe)

    def sample_first_words(self, questions: Questions, n: int = 20, seed: int = 0) -> list[list[str]]:
        """`n` first words for each question, lower-cased, sampled at temperature 1."""
        words: dict[int, list[str]] = {}
        streams: _Streams = {}
        for runner, prompts in self.trees(self.tokenize(questions), n * WORD_TOKENS):
            samplers = [
                self._samplers(runner, tokens, n, seed, streams, self.reader.word_ended) for tokens in prompts.values()
            ]
            self.walk(runner, [walker for group in samplers for walker in group])
            words.update(zip(prompts, (list(map(self.reader.first_word, group)) for group in samplers), strict=True))
        return in_order(words)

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
        new_tokens = reader.max_tokens + n * (reader.max_tokens if whole_answers else WORD_TOKENS)
        responses: dict[int, Response] = {}
        streams: _Streams = {}
        for runner, prompts in self.trees(self.tokenize(questions), new_tokens, layers):
            ends = [runner.tree.insert(tokens) for tokens in prompts.values()]
            greedy = [Walker(end, reader.at_limit) for end in ends]
            samplers = [self._samplers(runner, tokens, n, seed, streams, finished) for tokens in prompts.values()]
            self.walk(runner, greedy + [walker for group in samplers for walker in group])
            states = runner.states(ends).float().cpu().numpy() if layers else np.empty((len(ends), 0, 0))
            for row, (index, tokens) in enumerate(prompts.items()):
                responses[index] = Response(
                    prompt_tokens=len(tokens),
                    greedy=reader.answer(greedy[row]),
                    first_words=list(map(reader.first_word, samplers[row])),
                    sampled_answers=[reader.line(w.tokens[: reader.max_tokens]) for w in samplers[row]]
                    if whole_answers
                    else None,
                    states=states[row],
                )
            advance(len(prompts))
        return in_order(responses)

    def answer(self, questions: Questions) -> list[Answer]:
        """Greedy answers alone, each stopped at the end of its line."""
        answers: dict[int, Answer] = {}
        for runner, prompts in self.trees(self.tokenize(questions), self.reader.max_tokens):
            walkers = [Walker(runner.tree.insert(tokens), self.reader.line_ended) for tokens in prompts.values()]
            self.walk(runner, walkers)
            answers.update(zip(prompts, map(self.reader.answer, walkers), strict=True))
        return in_order(answers)

    def next_token_probabilities(self, questions: Questions) -> Tensor:
        """[questions, vocabulary]"""
        rows: dict[int, Tensor] = {}
        for runner, prompts in self.trees(self.tokenize(questions), 0):
            ends = [runner.tree.insert(tokens) for tokens in prompts.values()]
            rows.update(zip(prompts, runner.logits_at(ends).softmax(-1).cpu(), strict=True))
        return torch.stack(in_order(rows))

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
        prompts = [self._with_bos(ids) for ids in self.tokenizer(cut, verbose=False)["input_ids"]] if texts else []
        for text, kept, tokens in zip(texts, cut, prompts, strict=True):
            if len(kept) < len(text) or not 0 < len(tokens) <= room:
                raise RivalryError(
                    f"The prompt that ends {text[-60:]!r} has {len(tokens)} tokens or more, "
                    f"and {self.checkpoint.name} takes 1 to {room} before an answer."
                )
        return prompts

    def trees(
        self,
        prompts: Sequence[list[int]],
        new_tokens: int,
        layers: Sequence[int] = (),
        steered: int | None = None,
        steps: int = 0,
    ) -> Iterator[tuple[Runner, dict[int, list[int]]]]:
        """Runners, each with the prompts for its tree. `new_tokens` bounds the nodes that one prompt grows,
        and `steps` the length of a walk, where that is more than an answer's."""
        for layer in layers if steered is None else [steered]:
            self.checkpoint.check_layer(layer)
        if not prompts:
            return
        order = np.array(sorted(range(len(prompts)), key=prompts.__getitem__))
        load = np.cumsum([len(prompts[index]) + new_tokens for index in order])
        count = -(-load[-1] // self.network.tokens_per_tree)
        homes = (load - 1) * count // load[-1]
        for home in np.unique(homes):
            members = {index: prompts[index] for index in order[homes == home].tolist()}
            yield (
                self.runner(max(map(len, members.values())) + max(self._longest_walk, steps), layers, steered),
                members,
            )

    def runner(self, longest: int, layers: Sequence[int] = (), steered: int | None = None) -> Runner:
        """A tree where that is exact for texts of up to `longest` tokens, and plain batches where it is not."""
        packed = self.uses_tree and longest <= self.network.full_attention_length
        return (PackedRunner if packed else PlainRunner)(self.network, layers, steered)

    def walk(self, runner: Runner, walkers: Sequence[Walker], watch: Watch | None = None) -> None:
        walk(runner, walkers, self._end_tokens, self.top_k, watch)

    def _samplers(
        self,
        runner: Runner,
        prompt: list[int],
        n: int,
        seed: int,
        streams: _Streams,
        finished: Callable[[Walker], bool],
    ) -> list[Walker]:
        # Draws ignore which other questions are asked. One that is asked again gets new ones.
        stream = streams.setdefault(tuple(prompt), random_stream(seed, prompt))
        draws = stream.random((self._longest_walk, n))
        end = runner.tree.insert(prompt)
        return [Walker(end, finished, own) for own in draws.T]

    def _with_bos(self, tokens: list[int]) -> list[int]:
        bos = self.tokenizer.bos_token_id
        return [bos, *tokens] if self.add_bos and bos is not None and tokens[:1] != [bos] else tokens


def in_order(by_index: Mapping[int, T]) -> list[T]:
    return [by_index[index] for index in range(len(by_index))]
