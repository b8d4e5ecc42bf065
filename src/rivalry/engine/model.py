"""A language model behind a prompt. Every method works the same way:

1. Tokenise the prompts and sort them, so that neighbours share their openings.
2. Put as many as fit into one token tree.
3. Start walkers at each prompt's last token: greedy, sampling or steered.
4. Advance them together, computing each distinct node once, until each has said what was asked.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rivalry.digests import random_stream
from rivalry.engine.checkpoint import Checkpoint, find_checkpoint
from rivalry.engine.decoding import Walker, walk
from rivalry.engine.network import load
from rivalry.engine.runners import PackedRunner, PlainRunner, Runner, Steering, packing_is_exact
from rivalry.engine.texts import WORD_TOKENS, Answer, Reader
from rivalry.engine.tree import UNSTEERED
from rivalry.errors import RivalryError
from rivalry.measures import as_matrix
from rivalry.progress import Advance, silent
from rivalry.questions.prompts import DEFAULT_PROMPT, Prompt

Questions = Sequence[str | Mapping[str, str]]
"""Each is a question's text, or the columns that the prompt names."""


@dataclass(frozen=True)
class Response:
    """All that one prefill yields for one question."""

    prompt_tokens: int
    greedy: Answer
    first_words: list[str]
    sampled_answers: list[str] | None
    states: np.ndarray
    """[layers, width]: each block's output at the last prompt token."""


@dataclass(frozen=True)
class Steered:
    baseline: Answer
    answers: list[Answer]
    """One for each vector."""
    divergences: list[float]
    """KL(unsteered || steered) of the first token, in nats."""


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
        self._reader = Reader(self.tokenizer, answer_tokens)
        ends = self.network.module.generation_config.eos_token_id
        self._end_tokens = set(np.atleast_1d(self.tokenizer.eos_token_id if ends is None else ends).tolist())
        probe = self.tokenizer("The river runs past the old town to the sea")["input_ids"][:10]
        if len(probe) < 5:
            raise RivalryError(f"{self.checkpoint.name} has no working tokenizer: save one beside the weights.")
        self.uses_tree = packing_is_exact(self.network, probe)

    def tokenize(self, questions: Questions) -> list[list[int]]:
        """Each question's whole prompt. One that leaves no room for an answer is refused."""
        if isinstance(questions, str):
            raise RivalryError("Give a list of questions, not one string.")
        texts = [self.prompt.render(question) for question in questions]
        prompts = [self._with_bos(ids) for ids in self.tokenizer(texts, verbose=False)["input_ids"]] if texts else []
        room = self.network.context_length - max(self._reader.max_tokens, WORD_TOKENS)
        for text, tokens in zip(texts, prompts, strict=True):
            if not 0 < len(tokens) <= room:
                raise RivalryError(
                    f"The prompt that ends {text[-60:]!r} has {len(tokens)} tokens, "
                    f"and {self.checkpoint.name} takes 1 to {room} before an answer."
                )
        return prompts

    def sample_first_words(self, questions: Questions, n: int = 20, seed: int = 0) -> list[list[str]]:
        """`n` first words for each question, lower-cased, sampled at temperature 1."""
        words: dict[int, list[str]] = {}
        for runner, prompts in self._trees(self.tokenize(questions), n * WORD_TOKENS):
            samplers = {
                index: self._samplers(runner, tokens, n, seed, self._reader.word_ended)
                for index, tokens in prompts.items()
            }
            walk(runner, [w for group in samplers.values() for w in group], self._end_tokens, self.top_k)
            words |= {index: list(map(self._reader.first_word, group)) for index, group in samplers.items()}
        return _in_order(words)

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
        reader = self._reader
        finished = reader.word_and_line_ended if whole_answers else reader.word_ended
        new_tokens = reader.max_tokens + n * (reader.max_tokens if whole_answers else WORD_TOKENS)
        responses: dict[int, Response] = {}
        for runner, prompts in self._trees(self.tokenize(questions), new_tokens, layers):
            ends = [runner.tree.insert(tokens) for tokens in prompts.values()]
            greedy = [Walker(end, reader.at_limit) for end in ends]
            samplers = [self._samplers(runner, tokens, n, seed, finished) for tokens in prompts.values()]
            walk(runner, greedy + [w for group in samplers for w in group], self._end_tokens, self.top_k)
            states = runner.states(ends).float().numpy() if layers else np.empty((len(ends), 0, self.checkpoint.width))
            for row, (index, tokens) in enumerate(prompts.items()):
                responses[index] = Response(
                    prompt_tokens=len(tokens),
                    greedy=reader.answer(greedy[row]),
                    first_words=list(map(reader.first_word, samplers[row])),
                    sampled_answers=[reader.line(w.tokens) for w in samplers[row]] if whole_answers else None,
                    states=states[row],
                )
            advance(len(prompts))
        return _in_order(responses)

    def next_token_probabilities(self, questions: Questions) -> Tensor:
        """[questions, vocabulary]"""
        rows: dict[int, Tensor] = {}
        for runner, prompts in self._trees(self.tokenize(questions), 0):
            nodes, places = np.unique([runner.tree.insert(t) for t in prompts.values()], return_inverse=True)
            probabilities = torch.cat(list(runner.logits(nodes))).float().softmax(-1).cpu()
            rows |= dict(zip(prompts, probabilities[places], strict=True))
        return torch.stack(_in_order(rows))

    def flips(self, questions: Questions, layer: int, vectors: Any, advance: Advance = silent) -> np.ndarray:
        """[vectors, questions]: whether the greedy text changes when a vector is added to the output of
        block `layer`, at the last prompt token and at every generated one."""
        text = self._reader.compared_text
        pushes = self._check_vectors(vectors)[:, None].expand(-1, len(questions), -1)
        flipped = np.zeros((len(pushes), len(questions)), dtype=bool)
        for runner, teams in self._steered_teams(questions, layer, pushes, self._reader.flip_decided, True):
            walk(runner, [w for team in teams.values() for w in team], self._end_tokens)
            for index, (baseline, *steered) in teams.items():
                flipped[:, index] = [text(walker) != text(baseline) for walker in steered]
            advance(len(teams))
        return flipped

    def steer(
        self, questions: Questions, layer: int, vectors: Any, every_token: bool = True, advance: Advance = silent
    ) -> list[Steered]:
        """Each question's answer under each of `vectors`: [v, width], or [v, questions, width] to give every
        question its own. With `every_token` off, only the last prompt token is steered."""
        if np.ndim(vectors) == 3:
            pushes = torch.stack([self._check_vectors(own) for own in vectors])
        else:
            pushes = self._check_vectors(vectors)[:, None].expand(-1, len(questions), -1)
        results: dict[int, Steered] = {}
        for runner, teams in self._steered_teams(questions, layer, pushes, self._reader.line_ended, every_token):
            walkers = [w for team in teams.values() for w in team]
            divergences = _Divergences(walkers)
            walk(runner, walkers, self._end_tokens, watch_first_step=divergences.watch)
            for index, (baseline, *steered) in teams.items():
                answers = list(map(self._reader.answer, steered))
                results[index] = Steered(self._reader.answer(baseline), answers, list(map(divergences.of, steered)))
            advance(len(teams))
        return _in_order(results)

    def direct_effect(self, directions: Any) -> Tensor:
        """[directions, vocabulary]: how each moves the logits if no later block responds to it."""
        vectors = self._check_vectors(directions)
        forward, backward = (self.network.read_out(sign * vectors).float().cpu() for sign in (1, -1))
        return (forward - backward) / 2  # the difference cancels any bias in the norm or the head

    def answer_states(
        self, questions: Questions, layers: Sequence[int], advance: Advance = silent
    ) -> tuple[Tensor, Tensor]:
        """[tokens, layers, width] over the prompts and their greedy answers, and which tokens end a prompt."""
        return self._all_states(self.tokenize(questions), layers, self._reader.line_ended, advance)

    def split_text(self, text: str, length: int) -> list[list[int]]:
        """A text as passages of at most `length` tokens, each opening as the tokenizer opens any text."""
        length = int(min(length, self.network.context_length))
        tokens = self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        opening = [token for token in self.tokenizer("")["input_ids"] if token == self.tokenizer.bos_token_id][:1]
        stride = length - len(opening)
        if len(tokens) < stride:
            raise RivalryError(f"The corpus has only {len(tokens)} tokens, which is less than one passage.")
        return [opening + tokens[start : start + stride] for start in range(0, len(tokens), stride)]

    def text_states(self, passages: Sequence[list[int]], layers: Sequence[int], advance: Advance = silent) -> Tensor:
        """[tokens, layers, width] over passages that are already tokenised."""
        return self._all_states(passages, layers, lambda walker: True, advance)[0]

    def _all_states(
        self, texts: Sequence[list[int]], layers: Sequence[int], finished: Callable[[Walker], bool], advance: Advance
    ) -> tuple[Tensor, Tensor]:
        states, is_end = [], []
        for runner, prompts in self._trees(texts, self._reader.max_tokens, layers):
            ends = [runner.tree.insert(tokens) for tokens in prompts.values()]
            walk(runner, [Walker(end, finished) for end in ends], self._end_tokens)
            nodes = np.flatnonzero(runner.tree.depths)  # position 0 has many times the usual norm
            states.append(runner.states(nodes))
            is_end.append(torch.from_numpy(np.isin(nodes, ends)))
            advance(len(prompts))
        return torch.cat(states), torch.cat(is_end)

    def _trees(
        self,
        prompts: Sequence[list[int]],
        new_tokens: int,
        layers: Sequence[int] = (),
        steering: Steering | None = None,
    ) -> Iterator[tuple[Runner, dict[int, list[int]]]]:
        """Runners, each with the prompts for its tree. `new_tokens` bounds the nodes that one prompt grows."""
        for layer in layers:
            self.checkpoint.check_layer(layer)
        order = sorted(range(len(prompts)), key=prompts.__getitem__)
        load = np.cumsum([len(prompts[index]) + new_tokens for index in order])
        trees = -(-load[-1] // self.network.tokens_per_tree) if order else 0
        for tree in range(trees):
            members = {
                order[place]: prompts[order[place]] for place in np.flatnonzero((load - 1) * trees // load[-1] == tree)
            }
            if members:
                reach = max(map(len, members.values())) + max(self._reader.max_tokens, WORD_TOKENS)
                packed = self.uses_tree and reach <= self.network.full_attention_length
                yield (PackedRunner if packed else PlainRunner)(self.network, layers, steering), members

    def _samplers(
        self, runner: Runner, prompt: list[int], n: int, seed: int, finished: Callable[[Walker], bool]
    ) -> list[Walker]:
        # Draws depend on the seed and the prompt alone, not on which other questions are asked.
        draws = random_stream(seed, prompt).random((max(self._reader.max_tokens, WORD_TOKENS), n))
        end = runner.tree.insert(prompt)
        return [Walker(end, finished, own) for own in draws.T]

    def _steered_teams(
        self, questions: Questions, layer: int, pushes: Tensor, finished: Callable[[Walker], bool], every_token: bool
    ) -> Iterator[tuple[Runner, dict[int, list[Walker]]]]:
        """For each question, an unsteered walker and then one for each of pushes [vectors, questions, width]."""
        self.checkpoint.check_layer(layer)
        new_tokens = (len(pushes) + 1) * self._reader.max_tokens
        steering = Steering(layer, torch.empty(0))
        for runner, prompts in self._trees(self.tokenize(questions), new_tokens, steering=steering):
            table = pushes[:, list(prompts)].transpose(0, 1).flatten(0, 1).to(self.network.dtype)
            runner.steering = Steering(layer, table.to(self.network.device))
            # A zero vector changes nothing, so it takes the unsteered nodes, and rounding can't part the two.
            rows = np.where(table.any(-1).numpy(), np.arange(len(table)), UNSTEERED).reshape(len(prompts), -1)
            teams = {}
            for (index, tokens), own in zip(prompts.items(), rows.tolist(), strict=True):
                stem = runner.tree.insert(tokens[:-1])
                baseline = Walker(runner.tree.child(stem, tokens[-1]), finished)
                teams[index] = [baseline] + [
                    Walker(
                        runner.tree.child(stem, tokens[-1], row),
                        finished,
                        None,
                        row if every_token else UNSTEERED,
                        baseline,
                    )
                    for row in own
                ]
            yield runner, teams

    def _check_vectors(self, vectors: Any) -> Tensor:
        matrix = as_matrix(vectors, "vectors")
        if not len(matrix) or matrix.shape[1] != self.checkpoint.width:
            raise RivalryError(f"vectors must have the shape [1 or more, {self.checkpoint.width}], not {matrix.shape}.")
        return torch.tensor(np.ascontiguousarray(matrix), dtype=torch.float32)

    def _with_bos(self, tokens: list[int]) -> list[int]:
        bos = self.tokenizer.bos_token_id
        return [bos, *tokens] if self.add_bos and bos is not None and tokens[:1] != [bos] else tokens


class _Divergences:
    """The first token's KL divergence from the baseline, taken while its logits pass by."""

    def __init__(self, walkers: Sequence[Walker]) -> None:
        self._starts = {walker: walker.node for walker in walkers}
        self._baselines = {walker.node: (walker.baseline or walker).node for walker in walkers}
        self._references: dict[int, Tensor] = {}
        self._found: dict[int, float] = {}

    def watch(self, nodes: np.ndarray, logits: Tensor) -> None:
        own = logits.log_softmax(-1)
        baselines = [self._baselines[node] for node in nodes.tolist()]
        # A baseline's node is numbered before its steered ones, so it has passed by first.
        for row in np.flatnonzero(nodes == baselines):
            self._references[baselines[row]] = own[row].clone()
        reference = torch.stack([self._references[node] for node in baselines])
        divergences = (reference.exp() * (reference - own)).nansum(-1).clamp(min=0)
        self._found.update(zip(nodes.tolist(), divergences.tolist(), strict=True))

    def of(self, walker: Walker) -> float:
        return self._found[self._starts[walker]]


def _in_order(by_index: Mapping[int, Any]) -> list[Any]:
    return [by_index[index] for index in range(len(by_index))]
