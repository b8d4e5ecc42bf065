"""One layer's SAE, whatever format it came in: features, decoder directions and health."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from scipy import sparse

from rivalry.engine.checkpoint import Checkpoint
from rivalry.errors import RivalryError

Gate = Literal["own", "relu"]
_ROWS_PER_BATCH = 512


@dataclass(frozen=True)
class Health:
    """Measured at the last token of the prompts."""

    width: int
    active_per_prompt: float
    live_features: int
    unexplained_variance: float
    """Squared error over the variance between prompts. At 1, their mean would do as well."""
    relative_error: float
    """Squared error over the squared norm."""


def layer_of(hook: str) -> int | None:
    """The block whose output a hook point reads, or None if it reads something else."""
    match = re.fullmatch(r"blocks\.(\d+)\.hook_resid_(pre|post)|(?:[\w.]+\.)?(?:layers|h)\.(\d+)", hook)
    if match is None:
        return None
    layer = int(match[1] or match[3]) - (match[2] == "pre")
    return layer if layer >= 0 else None


class Sae:
    def __init__(self, sae: Any, name: str, layer: int, checkpoint: Checkpoint, gate: Gate = "own") -> None:
        config, hook = sae.cfg, sae.cfg.metadata.hook_name
        if hook and (layer_of(hook) is None or config.metadata.hook_name_out):
            raise RivalryError(
                f"The SAE {name} is for {config.metadata.hook_name_out or hook}, not a block's output in the residual stream."
            )
        if hook and layer_of(hook) != layer:
            raise RivalryError(f"The SAE {name} reads the output of block {layer_of(hook)}, not of block {layer}.")
        if config.d_in != checkpoint.width:
            raise RivalryError(
                f"The SAE {name} takes width {config.d_in}, but {checkpoint.name} has width {checkpoint.width}."
            )
        if config.architecture() == "temporal":
            raise RivalryError(f"The SAE {name} needs whole sequences, and a study reads one token of each prompt.")
        if gate == "relu" and not hasattr(sae, "b_enc"):
            raise RivalryError(f"The SAE {name} has no plain encoder for a ReLU gate. Use --gate own.")
        self.name, self._layer = name, layer
        self.needs_bos = bool(config.metadata.prepend_bos)
        self._sae = sae.to(device=checkpoint.device, dtype=torch.float32)
        self._gate = gate
        self._centred = bool((config.metadata.model_from_pretrained_kwargs or {}).get("center_writing_weights"))

    @cached_property
    def decoder(self) -> np.ndarray:
        """[features, width]: what one unit of each feature adds to the residual stream."""
        rows = self._sae.W_dec.detach()
        if getattr(self._sae.cfg, "rescale_acts_by_decoder_norm", False):
            rows = torch.nn.functional.normalize(rows)
        return rows.cpu().numpy()

    def save(self, folder: Path) -> None:
        """In SAELens's format, whatever format it came in."""
        metadata = self._sae.cfg.metadata
        metadata.hook_name = metadata.hook_name or f"blocks.{self._layer}.hook_resid_post"
        getattr(self._sae, "save_inference_model", self._sae.save_model)(folder / f"layer_{self._layer}")

    @torch.inference_mode()
    def measure(self, states: np.ndarray) -> tuple[sparse.csr_array, Health]:
        """The features [prompts, features] of states [prompts, width], and how well they describe them."""
        sae = self._sae
        inputs = torch.as_tensor(states, dtype=torch.float32)
        if self._centred:
            inputs = inputs - inputs.mean(-1, keepdim=True)
        mean, batches = inputs.mean(0).to(sae.device), []
        error = variance = size = 0.0
        for batch in (rows.to(sae.device) for rows in inputs.split(_ROWS_PER_BATCH)):
            if self._gate == "relu":
                features = (sae.process_sae_in(batch) @ sae.W_enc + sae.b_enc).relu()
            else:
                features = sae.encode(batch)
            error += float((sae.decode(features) - batch).square().sum())
            variance += float((batch - mean).square().sum())
            size += float(batch.square().sum())
            batches.append(_to_sparse(features))
        matrix = sparse.vstack(batches, format="csr")
        return matrix, Health(
            width=matrix.shape[1],
            active_per_prompt=matrix.nnz / len(inputs),
            live_features=int(np.count_nonzero(np.bincount(matrix.indices))),
            unexplained_variance=error / variance if variance else np.nan,
            relative_error=error / size,
        )


def _to_sparse(features: torch.Tensor) -> sparse.csr_array:
    """The zeros are dropped on the device."""
    rows, columns = features.nonzero().T
    starts = torch.nn.functional.pad(features.count_nonzero(1).cumsum(0), (1, 0))
    parts = (features[rows, columns], columns.int(), starts.int())
    return sparse.csr_array(tuple(part.cpu().numpy() for part in parts), tuple(features.shape))
