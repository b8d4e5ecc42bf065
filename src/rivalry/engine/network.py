"""A transformers model, and one forward pass that can read, edit or skip its blocks. The model is left as it was."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rivalry.engine.capacity import capacity_for, layer_sizes
from rivalry.engine.transfers import send
from rivalry.engine.widening import widening
from rivalry.errors import RivalryError

Hook = Callable[[Tensor], Tensor]
"""Takes a block's output [tokens, width], and gives what the next block sees."""

_CACHE_NAMES = ("past_key_values", "cache", "cache_params")  # by the version of transformers, and the family
# A user's config may ask for more.
_ONLY_LOGITS = {"use_cache": False, "return_dict": True, "output_hidden_states": False, "output_attentions": False}


class Output(NamedTuple):
    logits: Tensor
    """[kept tokens, vocabulary]"""
    cache: dict[str, Any]
    """With `use_cache`, the model's cache, under the name by which it takes it back."""
    states: Tensor = torch.empty(0)
    """With `last_block`, its output [tokens, width]."""


class _Stop(Exception):
    """Leaves the model's forward pass once the last needed block has run."""


class Network:
    def __init__(self, module: Any) -> None:
        self.module = module
        self.config = module.config.get_text_config()
        self.device: torch.device = module.device
        """Where inputs go and logits come back. The blocks may lie on several devices."""
        self.dtype: torch.dtype = module.dtype
        self.blocks = _find_blocks(module, self.config.num_hidden_layers)
        self.capacity = capacity_for(module)
        self.applies_window = False
        """Whether the attention function is told of the sliding window, which some models put only in a mask."""
        self.caps_scores = self.config._attn_implementation != "sdpa"
        """Whether the model, as it was loaded, honours Gemma-2's cap on attention scores."""
        self._parts = list(module.modules())

    @property
    def context_length(self) -> float:
        limits = (getattr(self.config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
        return next(filter(None, limits), math.inf)

    @cached_property
    def longest_in_a_tree(self) -> float:
        """Past this length a token sees only some of those before it, in a way that a tree is not told of."""
        limits = [
            *([] if self.applies_window else layer_sizes(self.config, "sliding_window")),
            *layer_sizes(self.config, "attention_chunk_size"),
        ]
        return min([self.longest_of_one_rotation, *filter(None, limits)])

    @property
    def longest_of_one_rotation(self) -> float:
        """Past this length Phi-3 rotates all of a text's tokens in another way, so earlier keys no longer serve."""
        rope = getattr(self.config, "rope_parameters", None) or {}
        return (
            rope.get("original_max_position_embeddings", math.inf) if rope.get("rope_type") == "longrope" else math.inf
        )

    def tensor(self, values: Any) -> Tensor:
        return send(values, self.device)

    def forward(
        self,
        tokens: Tensor,
        keep: Tensor,
        hooks: Mapping[int, Hook],
        first_block: int = 0,
        last_block: int | None = None,
        gradients: bool = False,
        **inputs: Any,
    ) -> Output:
        """The logits at the positions `keep` of the flattened `tokens` [texts, tokens].

        Blocks before `first_block` are skipped, so a hook must give its input. With `last_block` there are no logits.
        """
        with ExitStack() as undo:
            undo.enter_context(torch.set_grad_enabled(gradients))
            for part in self._parts:
                if part.training:  # dropout
                    undo.enter_context(replaced(part, "training", False))
            for block in islice(self.blocks, first_block):
                undo.enter_context(replaced(block, "forward", _pass_through))
            # What is skipped sees stand-ins, which are not for the user's hooks.
            for part in [self.module.get_input_embeddings(), *islice(self.blocks, first_block)] if first_block else []:
                for name in ("_forward_hooks", "_forward_pre_hooks"):
                    if getattr(part, name):
                        undo.enter_context(replaced(part, name, OrderedDict()))
            for layer, hook in hooks.items():
                undo.enter_context(self.blocks[layer].register_forward_hook(partial(_apply_hook, hook)))
            if last_block is not None:
                undo.enter_context(self.blocks[last_block].register_forward_hook(_stop))
            # Rows are chosen at the head, so whatever the model does around it (norm, cap, scale) still runs.
            head = self.module.get_output_embeddings()
            undo.enter_context(head.register_forward_pre_hook(partial(_choose_rows, keep)))
            undo.enter_context(widening(self.device, self.dtype, tokens.numel()))
            try:
                output = self.module(input_ids=tokens, **_ONLY_LOGITS | inputs)
            except _Stop as stop:
                return Output(torch.empty(0), {}, stop.args[0])
        return Output(output.logits[0], {name: output[name] for name in _CACHE_NAMES if name in output.keys()})  # noqa: SIM118

    def logits(self, states: Tensor, skip_blocks: bool = True) -> Tensor:
        """What the model makes of `states` [1 or more, width] as its last block's output."""
        rows, depth = torch.arange(len(states), device=self.device), len(self.blocks)
        return self.forward(torch.zeros_like(rows)[:, None], rows, {depth - 1: states.to}, depth * skip_blocks).logits


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Shadow an attribute of an instance for a while."""
    attributes = vars(owner)
    original = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        attributes.update(original)
        if not original:
            del attributes[name]


def _find_blocks(module: Any, depth: int) -> nn.ModuleList:
    for part in module.get_decoder().modules():
        if isinstance(part, nn.ModuleList) and len(part) == depth:
            return part
    raise RivalryError(f"Can't find the {depth} decoder blocks of {type(module).__name__}.")


def _pass_through(hidden_states: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return hidden_states


def _stop(block: nn.Module, args: Any, output: Any) -> None:
    raise _Stop(_residual_stream(block, output).flatten(0, 1))


def _choose_rows(keep: Tensor, head: nn.Module, args: Any) -> Tensor:
    return args[0].flatten(0, 1)[None, keep.to(args[0].device)]


def _residual_stream(block: nn.Module, output: Any) -> Tensor:
    hidden = output if isinstance(output, Tensor) else output[0]
    if hidden.dim() != 3:
        raise RivalryError(f"{type(block).__name__} has several residual streams, and an SAE reads one.")
    return hidden


def _apply_hook(hook: Hook, block: nn.Module, args: Any, output: Any) -> Any:
    hidden = _residual_stream(block, output)
    edited = hook(hidden.flatten(0, 1)).unflatten(0, hidden.shape[:2])
    return edited if hidden is output else (edited, *output[1:])
