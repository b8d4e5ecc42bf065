"""A loaded transformers model, and one forward pass that can read, edit or skip its blocks."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

from rivalry.engine.checkpoint import DTYPES, Checkpoint
from rivalry.errors import RivalryError, first_line

Edit = Callable[[Tensor], Tensor]
"""Takes a block's output, and gives what the next block sees."""


def load(checkpoint: Checkpoint) -> tuple["Network", Any]:
    """The network and its tokenizer."""
    source: dict[str, Any] = {"trust_remote_code": False}
    if not Path(checkpoint.name).is_absolute():
        source["revision"] = checkpoint.revision
    # Only eager attention honours Gemma-2's cap on attention scores.
    capped = getattr(checkpoint.config.get_text_config(), "attn_logit_softcapping", None)
    try:
        tokenizer = AutoTokenizer.from_pretrained(checkpoint.name, **source)
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            checkpoint.name,
            dtype=DTYPES[checkpoint.dtype],
            device_map=checkpoint.device,
            attn_implementation="eager" if capped else None,
            output_loading_info=True,
            use_kernels=False,  # newer transformers would download and run kernels from the Hub
            **source,
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise RivalryError(f"Can't load {checkpoint.name} as a causal model: {first_line(error)}") from error
    module, loading = loaded
    if missing := sorted(loading["missing_keys"]):
        raise RivalryError(f"{checkpoint.name} lacks weights that would be left random, such as {missing[0]}.")
    return Network(module), tokenizer


class Network:
    def __init__(self, module: Any) -> None:
        self.module = module.eval()
        self.config = module.config.get_text_config()
        self.device: torch.device = module.device
        self.dtype: torch.dtype = module.dtype
        self.blocks = _find_blocks(module, self.config.num_hidden_layers)
        on_cpu = self.device.type == "cpu"
        # A processor is fastest on what fits its cache; a GPU needs more to be kept busy.
        self.tokens_per_pass = 1024 if on_cpu else 4096
        self.rows_per_draw = 32 if on_cpu else 1024
        self.tokens_per_tree = 20_000 if on_cpu else 40_000

    @property
    def context_length(self) -> float:
        return getattr(self.config, "max_position_embeddings", None) or math.inf

    @property
    def full_attention_length(self) -> float:
        """Up to this length every token sees all those before it, and its rotation ignores the batch."""
        rope = getattr(self.config, "rope_parameters", None) or {}
        limits = [
            getattr(self.config, "sliding_window", None),
            getattr(self.config, "attention_chunk_size", None),
            rope.get("original_max_position_embeddings") if rope.get("rope_type") == "longrope" else None,
        ]
        return min((limit for limit in limits if limit), default=math.inf)

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.device)

    @torch.inference_mode()
    def forward(
        self, tokens: Tensor, keep: Tensor, edits: Mapping[int, Edit], skip: Iterable[int] = (), **inputs: Any
    ) -> Tensor:
        """The logits [len(keep), vocabulary] at the positions `keep` of the flattened `tokens`."""
        with ExitStack() as undo:
            for layer in skip:
                undo.enter_context(replaced(self.blocks[layer], "forward", _pass_through))
            for layer, edit in edits.items():
                undo.enter_context(self.blocks[layer].register_forward_hook(partial(_apply_edit, edit)))
            # Rows are chosen at the head, so whatever the model does around it (norm, cap, scale) still runs.
            head = self.module.get_output_embeddings()
            undo.enter_context(head.register_forward_pre_hook(lambda _, args: args[0].flatten(0, 1)[None, keep]))
            return self.module(input_ids=tokens, use_cache=False, **inputs).logits[0]

    def read_out(self, states: Tensor) -> Tensor:
        """The logits that each of [n, width] would give as the last block's output."""
        rows = torch.arange(len(states), device=self.device)
        states = states.to(self.device, self.dtype)[:, None]
        return self.forward(torch.zeros_like(rows)[:, None], rows, {len(self.blocks) - 1: lambda _: states})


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


def _apply_edit(edit: Edit, block: nn.Module, args: Any, output: Any) -> Any:
    return edit(output) if isinstance(output, Tensor) else (edit(output[0]), *output[1:])
