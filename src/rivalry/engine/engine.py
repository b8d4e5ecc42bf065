"""The engine's public calls. `read` and `generate` both work this way:

1. Tokenise the texts, and find the tokens on which each intervention falls (`tokens.py`, `requests.py`).
2. Sort them, so that neighbours share their openings, and put as many as fit into one tree (`scheduling.py`).
3. Compute each distinct node once, and below an intervention only the unedited ones (`packed.py`).
4. To generate, choose a token at each sequence's node, add it as a child, and go back to 3 (`decoding.py`).
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from rivalry.engine import gradients
from rivalry.engine.branches import Branch
from rivalry.engine.checkpoint import Checkpoint
from rivalry.engine.decoding import Decoding, GrowingBranch, Stream, Watch
from rivalry.engine.interventions import Intervention, Positions, resolve
from rivalry.engine.layout import lay_out_for_cpu
from rivalry.engine.loading import load_module, load_tokenizer
from rivalry.engine.network import Network
from rivalry.engine.reading import ReadBranch, read_trees
from rivalry.engine.records import Attribution, Generation, Reading, Request, Stop, Text
from rivalry.engine.requests import (
    Placer,
    Randomness,
    as_requests,
    checked_layers,
    checked_stop,
    positive,
    setting,
    unforced,
)
from rivalry.engine.runners import Wanted
from rivalry.engine.scheduling import Scheduler
from rivalry.engine.tokens import Tokens
from rivalry.engine.transfers import fetch
from rivalry.errors import RivalryError
from rivalry.progress import Advance, silent
from rivalry.stats.measures import as_matrix

_MOST_TOKENS = 2**20


class Engine:
    """A language model that reads, writes and is steered, on any text."""

    @torch.inference_mode(False)  # weights made inside it could take no part in a gradient
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.tokenizer = load_tokenizer(checkpoint)
        self.module = load_module(checkpoint)
        """The transformers model."""
        if checkpoint.loaded is None:
            lay_out_for_cpu(self.module)
        self.network = Network(self.module)
        self.depth, self.width = checkpoint.depth, checkpoint.width
        self.context_length = int(min(self.network.context_length, _MOST_TOKENS))
        self.tokens = Tokens(self.tokenizer, checkpoint.label, self.module.get_input_embeddings().weight.shape[0])
        listed = np.atleast_1d(self.module.generation_config.eos_token_id).tolist()
        self.end_tokens = {*listed, self.tokenizer.eos_token_id, *self.tokens.end_of_turn()} - {None}
        """The ids that end a generation."""
        self.scheduler = Scheduler(self.network, self.tokens.sample[:10])

    def read(
        self,
        texts: Iterable[Text | Request],
        layers: int | Iterable[int] = (),
        interventions: Iterable[Intervention] = (),
        *,
        positions: Positions = None,
        log_probs: bool | Positions = True,
        logits: bool | Sequence[int] = False,
        advance: Advance = silent,
    ) -> list[Reading]:
        """A reading of each text, with the output of the blocks `layers` at `positions` (by default, all).

        A text is a string, a conversation, token ids or a `Request`. `log_probs` may name positions too.
        `logits` keeps the next token's logits at `positions`: all, or those of some token ids. With no log
        probabilities or logits, the pass stops after the last of `layers`. `advance` is told of finished texts.
        """
        requests, layers = unforced(as_requests(texts)), checked_layers(self.checkpoint, layers)
        logit_tokens = [self._logit_tokens(setting(request.logits, logits)) for request in requests]
        scoring = [setting(request.log_probs, log_probs) for request in requests]
        wanted = Wanted(layers, any(each is not False for each in scoring) or any(logit_tokens) or not layers)
        placer, branches = Placer(self.checkpoint, interventions, wanted.last_block), []
        encoded = self.tokens.encode([request.text for request in requests], self.context_length, to_continue=False)
        for request, (_, ids, _), scored, columns in zip(requests, encoded, scoring, logit_tokens, strict=True):
            size = len(ids)
            recorded = resolve(setting(request.positions, positions), size, size)
            places = range(size * scored) if isinstance(scored, bool) else resolve(scored, size, size)
            branches.append(ReadBranch(ids, placer.place(request, size, size), recorded, 0, places, columns))
        for count in read_trees(self.scheduler, branches, wanted):
            advance(count)
        spelled = {ids: [self.tokens.decode((token,), True) for token in ids] for ids in {b.tokens for b in branches}}
        return [
            Reading(
                text=self.tokens.decode(ids, special=True) if text is None else text,
                token_ids=list(ids),
                tokens=spelled[ids],
                offsets=offsets,
                log_probs=branch.log_probs,
                positions=np.array(branch.recorded, dtype=int),
                states=branch.states,
                logits=branch.logits,
            )
            for (text, ids, offsets), branch in zip(encoded, branches, strict=True)
        ]

    def stream(
        self,
        texts: Iterable[Text | Request],
        max_tokens: int = 20,
        interventions: Iterable[Intervention] = (),
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        samples: int = 1,
        seed: int = 0,
        stop: Stop = (),
        layers: int | Iterable[int] = (),
        positions: Positions = None,
        log_probs: bool = True,
        watch: Watch | None = None,
    ) -> Stream:
        """What `generate` does, as a stream to step through and cancel. It takes the same arguments."""
        requests, wanted = as_requests(texts), Wanted(checked_layers(self.checkpoint, layers))
        placer, randomness, branches = Placer(self.checkpoint, interventions), Randomness(seed), []
        encoded = self.tokens.encode([request.text for request in requests], self.context_length - 1, to_continue=True)
        for request, (_, ids, _) in zip(requests, encoded, strict=True):
            steps = min(positive(setting(request.max_tokens, max_tokens), "max_tokens"), self.context_length - len(ids))
            placed = placer.place(request, len(ids), len(ids) + steps)
            recorded = resolve(setting(request.positions, positions), len(ids), len(ids) + steps)
            heat, count = setting(request.temperature, temperature), setting(request.samples, samples)
            rules: dict[str, Any] = {
                "forced": self.tokens.continuation(ids, request.forced),
                "stop": checked_stop(setting(request.stop, stop)),
                "temperature": heat,
            }
            branches += [
                GrowingBranch(ids, placed, recorded, steps, generation=Generation(ids), uniforms=uniforms, **rules)
                for uniforms in randomness.uniforms(request, ids, heat, positive(count, "samples"), steps)
            ]
        top_k = positive(top_k, "top_k") if top_k else None
        return Stream(
            self.scheduler, branches, Decoding(wanted, self.end_tokens, self.tokens.decode, top_k, log_probs, watch)
        )

    def generate(
        self,
        texts: Iterable[Text | Request],
        max_tokens: int = 20,
        interventions: Iterable[Intervention] = (),
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        samples: int = 1,
        seed: int = 0,
        stop: Stop = (),
        layers: int | Iterable[int] = (),
        positions: Positions = None,
        log_probs: bool = True,
        watch: Watch | None = None,
    ) -> list[Generation]:
        """A continuation of each text, or `samples` of them in a row. It is greedy unless `temperature` is above 0.

        It ends at an end token, after `max_tokens`, at the end of the model's context, or by `stop`: strings, or
        a function of the generation. `layers` and `positions` keep states, as in `read`. `watch` is called with
        generations and their next logits, before each step's choice.
        """
        return self.stream(
            texts,
            max_tokens,
            interventions,
            temperature=temperature,
            top_k=top_k,
            samples=samples,
            seed=seed,
            stop=stop,
            layers=layers,
            positions=positions,
            log_probs=log_probs,
            watch=watch,
        ).finish()

    def attribute(
        self,
        text: Text | Request,
        answers: tuple[str | Sequence[int], str | Sequence[int]],
        layers: int | Iterable[int],
        interventions: Iterable[Intervention] = (),
    ) -> Attribution:
        """The lead of the first of two `answers` after `text`, and its gradient at the output of the blocks `layers`.

        An answer is a string or token ids, of any length. Each is scored whole.
        """
        if isinstance(answers, str) or len(answers) != 2 or not (layers := checked_layers(self.checkpoint, layers)):
            raise RivalryError("attribute takes two answers, and one layer or more.")
        if isinstance(text, list | tuple) and any(isinstance(each, str | Request) for each in text):
            raise RivalryError("attribute takes one text, not a list of them.")
        (request,) = unforced(as_requests([text]))
        (ids,) = self.encode([request.text])
        first, second = (self.tokens.continuation(ids, answer) for answer in answers)
        longest = len(ids) + max(len(first), len(second))
        if not first or not second or longest > self.context_length:
            raise RivalryError(f"Each answer must have 1 to {self.context_length - len(ids)} tokens.")
        placed = Placer(self.checkpoint, interventions).place(request, len(ids), longest)
        branch, in_a_tree = Branch(tuple(ids), placed, ()), self.scheduler.fits_a_tree(longest)
        return gradients.attribute(self.network, branch, first, second, layers, in_a_tree)

    def logit_lens(self, states: Any, token_ids: Sequence[int] | None = None) -> np.ndarray:
        """[rows, vocabulary or `token_ids`]: the logits that states [rows, width] would give as the last block's output."""
        network, matrix = self.network, as_matrix(states, "states")
        if matrix.shape[1] != self.width:
            raise RivalryError(f"states must have the shape [rows, {self.width}], not {list(matrix.shape)}.")
        columns = slice(None) if token_ids is None else list(self.tokens.continuation((), token_ids))
        rows = torch.tensor(np.ascontiguousarray(matrix)) if len(matrix) else torch.zeros(1, self.width)
        # Only with a tree is skipping the blocks known to be safe.
        found = (network.logits(some, self.scheduler.uses_tree) for some in rows.split(network.capacity.head_rows))
        return np.concatenate(fetch(logits[:, columns] for logits in found))[: len(matrix)]

    def encode(self, texts: Iterable[Text], room: int = 1, add_bos: bool = False) -> list[list[int]]:
        """Each text's token ids, as `generate` takes them. One that leaves less than `room` to write in is refused.

        `add_bos` opens each with the BOS token, if it has none. Some SAEs were trained that way.
        """
        bos = self.tokenizer.bos_token_id if add_bos else None
        given = [request.text for request in as_requests(texts)]
        encoded = self.tokens.encode(given, self.context_length - room - (bos is not None), to_continue=True)
        return [[*ids] if bos in (None, ids[0]) else [bos, *ids] for _, ids, _ in encoded]

    def encode_after(self, token_ids: Sequence[int], text: str) -> tuple[int, ...]:
        """The token ids that spell `text` where it follows `token_ids`."""
        return self.tokens.continuation(token_ids, text)

    def decode(self, token_ids: Sequence[int], special: bool = False) -> str:
        """Token ids as text. Special tokens are left out, unless `special` is set."""
        return self.tokens.decode(token_ids, special)

    def _logit_tokens(self, logits: bool | Sequence[int]) -> Any:
        if isinstance(logits, str) or (isinstance(logits, list) and any(isinstance(each, str) for each in logits)):
            raise RivalryError(f"logits takes True or a list of token ids, not {logits!r:.60}.")
        return (logits or ()) if isinstance(logits, bool) else self.tokens.continuation((), logits)
