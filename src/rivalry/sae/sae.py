"""One layer's SAE, whatever format it came in: features, what each adds to the state, and health."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from rivalry.engine.transfers import send
from rivalry.errors import RivalryError
from rivalry.sae.models import can_be_centred
from rivalry.sae.parts import Parts, with_relu
from rivalry.sae.topk import TopK, is_plain_topk
from rivalry.store.digests import digest

Gate = Literal["own", "relu"]
_ROWS_PER_BATCH = 512
_LAYER_NORM_EPSILON = 1e-5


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


class Sae:
    """A sparse autoencoder for one block's output, as `load_sae` returns it. It computes in float32."""

    @torch.inference_mode(False)  # weights made in that mode could pass no gradient to the states
    def __init__(self, parts: Parts, name: str, layer: int, device: str | torch.device | None = None) -> None:
        weights = {
            key: weight.to(device, torch.float32, copy=weight.is_inference()).contiguous()
            for key, weight in parts.weights.items()
        }
        hook = parts.metadata.get("hook_name") or f"blocks.{layer}.hook_resid_post"
        self._parts = Parts(parts.config, weights).with_metadata(hook_name=hook)
        # SAELens keeps each row's norm on the object between encode and decode. Here no call leaves any state.
        self._normalisation = parts.config.get("normalize_activations", "none")
        is_plain = is_plain_topk(self._parts)
        self._module: Any = TopK(self._parts) if is_plain else self._parts.build(normalize_activations="none")
        self._directions = self._module.W_dec.detach()
        if parts.config.get("rescale_acts_by_decoder_norm"):
            self._directions = self._directions / self._module.get_W_dec_norm()[:, None]

        self.name = name
        self.layer = layer
        """The block whose output it reads."""
        self.n_features: int = len(self._directions)
        self.width: int = self._directions.shape[1]
        """That of the model's states."""
        self.device = self._directions.device
        self.model_name: str | None = parts.metadata.get("model_name")
        """The model that it was trained on, where it says so."""
        self.needs_bos = bool(parts.metadata.get("prepend_bos"))
        """Whether the texts that it was trained on began with a BOS token."""
        processing = parts.metadata.get("model_from_pretrained_kwargs") or {}
        self._centred = bool(processing.get("center_writing_weights")) and can_be_centred(self.model_name)

    def __repr__(self) -> str:
        return f"Sae({self.name!r}, layer={self.layer}, n_features={self.n_features}, width={self.width})"

    def __reduce__(self) -> tuple[type["Sae"], tuple[Parts, str, int]]:
        return Sae, (self._parts, self.name, self.layer)  # SAELens's objects can't be pickled

    @cached_property
    def decoder(self) -> np.ndarray:
        """[features, width]: what one unit of each feature adds to the decoded state, before `scales`."""
        return self._directions.cpu().numpy()

    @cached_property
    def fingerprint(self) -> str:
        """Names the whole weights and every setting that changes the features, wherever they came from."""
        weights = {
            key: hashlib.sha256(weight.cpu().numpy().data).hexdigest() for key, weight in self._parts.weights.items()
        }
        config = self._parts.config if isinstance(self._module, TopK) else self._module.cfg.to_dict()
        settings = config | {"metadata": None, "device": None, "dtype": "float32"}
        return digest(weights, settings, self._normalisation, self._centred, self.needs_bos, self.layer)

    def to(self, device: str | torch.device) -> "Sae":
        """The same SAE on a device. This one stays where it is."""
        moves = torch.empty(0, device=device).device != self.device
        return Sae(self._parts, self.name, self.layer, device) if moves else self

    def with_gate(self, gate: Gate) -> "Sae":
        """With "relu", a copy with the plain ReLU that the paper puts in place of the activation function."""
        if gate == "own":
            return self
        if "b_enc" not in self._parts.weights:
            kind = self._parts.config["architecture"]
            raise RivalryError(f"The SAE {self.name} ({kind}) has no plain encoder for a ReLU gate. Use --gate own.")
        return Sae(with_relu(self._parts), self.name, self.layer)

    def save(self, folder: str | Path) -> None:
        """Write it to the subfolder layer_N in SAELens's format, whatever format it came in."""
        self._parts.write(Path(folder).expanduser() / f"layer_{self.layer}")

    @torch.no_grad()
    def encode(self, states: Any) -> np.ndarray:
        """The activations [rows, features] of states [rows, width], which may be an array or a tensor."""
        states = self._as_tensor(states)
        batches = states.reshape(-1, self.width).split(_ROWS_PER_BATCH)
        activations = [self._encode(batch.to(self.device))[0].cpu() for batch in batches]
        return torch.cat(activations).reshape(*states.shape[:-1], self.n_features).numpy()

    @torch.no_grad()
    def scales(self, states: Any) -> np.ndarray:
        """[rows]: a feature adds activation × scale × its decoder row. It is 1 unless the SAE normalises its input."""
        return self._normalise(self._as_tensor(states))[1][..., 0].cpu().numpy()

    def clamp(self, states: Tensor, rows: Tensor, features: Tensor, values: Tensor) -> Tensor:
        """New states [n, width], in which features[i] of rows[i] is set to values[i] and the SAE's error is kept.

        That is states + decode(edited activations) - decode(activations). Gradients pass to the states.
        Where a feature of a row is listed twice, the last value holds.
        """
        self._check_width(states)
        # Sorted out on the host, so that a decoding step need not wait for a GPU.
        rows, features, values = (torch.as_tensor(each).cpu() for each in (rows, features, values))
        if len(rows) == 0:
            return states.clone()
        if len(unknown := features[(features < 0) | (features >= self.n_features)]):
            raise RivalryError(f"The SAE {self.name} has features 0 to {self.n_features - 1}, not {int(unknown[0])}.")
        edited, places = torch.arange(len(states))[rows].unique(return_inverse=True)
        last = _last_of_each(places * self.n_features + features)
        edited, rows = send(edited, states.device), send(edited[places[last]], states.device)
        places, features, values = (send(each[last], self.device) for each in (places, features, values.float()))

        activations, scales, _ = self._encode(states[edited].to(self.device, torch.float32))
        changes = (values - activations[places, features])[:, None] * scales[places] * self._directions[features]
        return states.index_add(0, rows, changes.to(states))

    @torch.no_grad()
    def errors(self, states: Any) -> tuple[np.ndarray, np.ndarray]:
        """What decoding the features misses of states [rows, width], and that as a share of each row's variance.

        The variance is taken about the state that has no features, which lies near the mean of the training states.
        """
        errors, shares, nothing = [], [], self._module.decode(self._directions.new_zeros(1, self.n_features))
        for rows in self._centre(self._as_tensor(states)).split(_ROWS_PER_BATCH):
            activations, scales, offsets = self._encode(batch := rows.to(self.device))
            errors.append(batch - self._module.decode(activations) * scales - offsets)
            shares.append(errors[-1].square().sum(-1) / (batch - nothing * scales - offsets).square().sum(-1))
        return torch.cat(errors).cpu().numpy(), torch.cat(shares).cpu().numpy()

    @torch.no_grad()
    def measure(self, states: Any) -> tuple[sparse.csr_array, Health]:
        """The activations [prompts, features] of states [prompts, width], and how well they describe them."""
        inputs = self._centre(self._as_tensor(states))
        mean, batches = inputs.mean(0).to(self.device), []
        error = variance = size = 0.0
        for batch in (rows.to(self.device) for rows in inputs.split(_ROWS_PER_BATCH)):
            activations, scales, offsets = self._encode(batch)
            error += float((self._module.decode(activations) * scales + offsets - batch).square().sum())
            variance += float((batch - mean).square().sum())
            size += float(batch.square().sum())
            batches.append(_to_sparse(activations))
        matrix = sparse.vstack(batches, format="csr")
        return matrix, Health(
            width=matrix.shape[1],
            active_per_prompt=matrix.nnz / len(inputs),
            live_features=int(np.count_nonzero(np.bincount(matrix.indices))),
            unexplained_variance=error / variance if variance else np.nan,
            relative_error=error / size if size else np.nan,
        )

    def _encode(self, states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inputs, scales, offsets = self._normalise(states)
        return self._module.encode(inputs), scales, offsets

    def _normalise(self, states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The encoder's input, and the scale and offset [rows, 1] that take the decoder's output back."""
        states, zeros = self._centre(states), states.new_zeros(*states.shape[:-1], 1)
        if self._normalisation == "layer_norm":
            mean = states.mean(-1, keepdim=True)
            spread = (states - mean).std(-1, keepdim=True)
            return (states - mean) / (spread + _LAYER_NORM_EPSILON), spread, mean
        if self._normalisation == "constant_norm_rescale":
            norms, target = states.norm(dim=-1, keepdim=True), self.width**0.5
            factors = target / norms.masked_fill(norms == 0, target)
            return states * factors, 1 / factors, zeros
        return states, zeros + 1, zeros

    def _centre(self, states: Tensor) -> Tensor:
        return states - states.mean(-1, keepdim=True) if self._centred else states

    def _as_tensor(self, states: Any) -> Tensor:
        if not isinstance(states, Tensor):
            states = torch.from_numpy(np.require(states, np.float32, ["C", "W"]))
        self._check_width(states)
        return states.float()

    def _check_width(self, states: Tensor) -> None:
        if states.shape[-1:] != (self.width,):
            raise RivalryError(f"The SAE {self.name} takes states of width {self.width}, not {list(states.shape)}.")


def _last_of_each(keys: Tensor) -> Tensor:
    """The place where each distinct key occurs last."""
    ordered, order = keys.sort(stable=True)
    return order[ordered.unique_consecutive(return_counts=True)[1].cumsum(0) - 1]


def _to_sparse(features: Tensor) -> sparse.csr_array:
    """The zeros are dropped on the device."""
    rows, columns = features.nonzero().T
    starts = torch.nn.functional.pad(features.count_nonzero(1).cumsum(0), (1, 0))
    parts = (features[rows, columns], columns.int(), starts.int())
    return sparse.csr_array(tuple(part.cpu().numpy() for part in parts), tuple(features.shape))
