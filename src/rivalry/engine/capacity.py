"""How much work a device takes at once. It follows from the model and the device alone, so runs repeat."""

from dataclasses import dataclass
from typing import Any

import torch

_CPU_STORE_BYTES = 3 * 2**30
_SMALLEST_PASS = 16


@dataclass(frozen=True)
class Capacity:
    tokens_per_tree: int
    """For their keys and values. Recorded states take some of that room."""
    tokens_per_pass: int
    logit_rows: int
    """Rows of float32 logits at once."""
    scores_at_once: int
    """Attention scores."""

    @property
    def head_rows(self) -> int:
        """Rows of logits in the model's own precision. Fewer would waste a pass over the head's weights."""
        return 6 * self.logit_rows

    @property
    def is_smallest(self) -> bool:
        return self.tokens_per_pass <= _SMALLEST_PASS

    def halved(self) -> "Capacity":
        return Capacity(*(-(-size // 2) for size in vars(self).values()))


def layer_sizes(config: Any, name: str) -> list[Any]:
    """A setting's value in each layer, or once where all are alike. It is None where the model lacks it."""
    layers = config.per_layer_config if getattr(config, "is_heterogeneous", False) else [config]
    return [getattr(layer, name, None) for layer in layers]


def key_values_per_token(config: Any) -> int:
    def most(name: str) -> int:
        return max(size or 0 for size in layer_sizes(config, name))

    heads = most("num_attention_heads") or 1
    key_width = (most("head_dim") or config.hidden_size // heads) * (most("num_key_value_heads") or heads)
    return 2 * key_width * config.num_hidden_layers


def capacity_for(module: Any) -> Capacity:
    config = module.config.get_text_config()
    token_bytes = key_values_per_token(config) * module.dtype.itemsize
    # Offloaded weights lie on "meta" until their turn.
    resident = [weights for weights in module.parameters() if weights.device.type not in ("cpu", "meta")]
    if not (devices := {weights.device for weights in resident}):  # a CPU is fastest on what fits its cache
        return Capacity(min(_CPU_STORE_BYTES // token_bytes, 30_000), 1024, 32, 2**21)
    spare = max(sum(map(memory_of, devices)) - sum(weights.nbytes for weights in resident), 2**28)
    # A quarter is for keys and values, and a quarter for copies of the logits.
    per_pass = max(min(spare // len(devices) // (64 * config.vocab_size), 8192), 4 * _SMALLEST_PASS)
    return Capacity(min(spare // 4 // token_bytes, 200_000), per_pass, per_pass // 4, per_pass * 2**15)


def memory_of(device: torch.device) -> int:
    return torch.mps.recommended_max_memory() if device.type == "mps" else torch.cuda.mem_get_info(device)[1]


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA has an error class for it."""
    return isinstance(error, torch.OutOfMemoryError) or any(
        words in str(error) for words in ("out of memory", "can't allocate memory", "CUBLAS_STATUS_ALLOC_FAILED")
    )
