"""A transformers model, and one forward pass that can read, edit or skip its blocks."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from rivalry.engine.capacity import capacity_for, layer_sizes
from rivalry.errors import RivalryError

Edit = Callable[[Tensor], Tensor]
"""Takes a block's output, and gives what the next block sees."""

_CACHE_NAMES = ("past_key_values", "cache", "cache_params")  # by the version of transformers, and the family


class Network:
    def __init__(self, module: Any) -> None:
        self.module = module.eval()
        self.config = module.config.get_text_config()
        self.device: torch.device = module.device
        """Where inputs go and logits come back. The blocks may lie on several devices."""
        self.dtype: torch.dtype = module.dtype
        self.blocks = _find_blocks(module, self.config.num_hidden_layers)
        self.capacity = capacity_for(module)
        self.applies_window = False
        """Whether the attention function is told of the sliding window, which some models put only in a mask."""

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
        return torch.as_tensor(values, device=self.device)

    @torch.inference_mode()
    def forward(
        self, tokens: Tensor, keep: Tensor, edits: Mapping[int, Edit], skip: Iterable[int] = (), **inputs: Any
    ) -> tuple[Tensor, dict[str, Any]]:
        """The logits [len(keep), vocabulary] at the positions `keep` of the flattened `tokens`.

        With `use_cache`, also the model's cache, under the name by which it takes it back.
        """
        with ExitStack() as undo:
            for layer in skip:
                undo.enter_context(replaced(self.blocks[layer], "forward", _pass_through))
            for layer, edit in edits.items():
                undo.enter_context(self.blocks[layer].register_forward_hook(partial(_apply_edit, edit)))
            # Rows are chosen at the head, so whatever the model does around it (norm, cap, scale) still runs.
            head = self.module.get_output_embeddings()
            undo.enter_context(head.register_forward_pre_hook(partial(_choose_rows, keep)))
            output = self.module(input_ids=tokens, **{"use_cache": False} | inputs)
        return output.logits[0], {name: output[name] for name in _CACHE_NAMES if name in output.keys()}  # noqa: SIM118

    def read_out(self, states: Tensor, skip: Iterable[int] = ()) -> Tensor:
        """The logits that each of [n, width] would give as the last block's output."""
        rows = torch.arange(len(states), device=self.device)
        edits = {len(self.blocks) - 1: lambda hidden: states.to(hidden)[:, None]}
        return self.forward(torch.zeros_like(rows)[:, None], rows, edits, skip)[0]


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _find_blocks(module: Any, depth: int) -> nn.ModuleList:
    for part in module.get_decoder().modules():
        if isinstance(part, nn.ModuleList) and len(part) == depth:
            return part
    raise RivalryError(f"Can't find the {depth} decoder blocks of {type(module).__name__}.")


def _pass_through(hidden_states: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return hidden_states


def _choose_rows(keep: Tensor, head: nn.Module, args: Any) -> Tensor:
    return args[0].flatten(0, 1)[None, keep.to(args[0].device)]


def _apply_edit(edit: Edit, block: nn.Module, args: Any, output: Any) -> Any:
    hidden = output if isinstance(output, Tensor) else output[0]
    if hidden.dim() != 3:
        raise RivalryError(f"{type(block).__name__} has several residual streams, and an SAE reads one.")
    return edit(hidden) if hidden is output else (edit(hidden), *output[1:])
