"""The one form that every SAE format is read into: SAELens 6's config and weights."""

import copy
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from rivalry.errors import RivalryError

CONFIG, WEIGHTS = "cfg.json", "sae_weights.safetensors"


@dataclass(frozen=True)
class Parts:
    config: dict[str, Any]
    """As in cfg.json. Its keys depend on the architecture."""
    weights: dict[str, Tensor]

    @property
    def metadata(self) -> dict[str, Any]:
        return self.config["metadata"]

    def with_metadata(self, **changes: object) -> "Parts":
        return Parts(self.config | {"metadata": self.metadata | changes}, self.weights)

    def build(self, **changes: object) -> Any:
        """A frozen SAELens object that shares these weights."""
        from sae_lens import SAE

        with without_model_advice():
            module = SAE.from_dict(self.config | {"device": "meta", "dtype": "float32"} | changes)
        weights = dict(self.weights)
        module.process_state_dict_for_loading(weights)
        module.load_state_dict(weights, assign=True)
        return module.to(module.W_dec.device).requires_grad_(False)  # `to` updates the device that it records

    def write(self, folder: Path) -> None:
        from sae_lens import __version__

        # Under an older version's number, SAELens would read this layout as that version's and drop the metadata.
        config = self.with_metadata(sae_lens_version=__version__).config | {"device": "cpu", "dtype": "float32"}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / CONFIG).write_text(json.dumps(config, default=str))
        weights = {name: weight.cpu().contiguous() for name, weight in self.weights.items()}
        (folder / WEIGHTS).write_bytes(safetensors.torch.save(weights))  # save_file's are for their owner alone


def parts_of(module: Any, clone: bool = True) -> Parts:
    """A SAELens object, in its form for inference. With `clone`, nothing done to either can reach the other."""
    from sae_lens import SAE, TrainingSAE

    weights = {name: weight.to(torch.float32, copy=clone) for name, weight in module.state_dict().items()}
    if isinstance(module, TrainingSAE):
        module.process_state_dict_for_saving_inference(weights)
        return Parts(copy.deepcopy(module.cfg.get_inference_sae_cfg_dict()), weights)
    registered = SAE.get_sae_class_for_architecture(module.cfg.architecture())
    if (type(module).encode, type(module).decode) != (registered.encode, registered.decode):
        raise RivalryError(
            f"{type(module).__name__} encodes or decodes in its own way. "
            "Give it an architecture with sae_lens.register_sae_class, so that it can be copied."
        )
    module.process_state_dict_for_saving(weights)
    return Parts(copy.deepcopy(module.cfg.to_dict()), weights)


def with_relu(parts: Parts) -> Parts:
    """The same encoder and decoder, with a plain ReLU between them."""
    if parts.config.get("rescale_acts_by_decoder_norm"):
        module = Parts(parts.config, {name: weight.clone() for name, weight in parts.weights.items()}).build()
        module.fold_W_dec_norm()
        parts = parts_of(module, clone=False)
    config = parts.config | {"architecture": "standard", "rescale_acts_by_decoder_norm": False}
    return Parts(config, {name: parts.weights[name] for name in ("W_enc", "b_enc", "W_dec", "b_dec")})


@contextmanager
def without_model_advice() -> Iterator[None]:
    """SAELens warns that the model's weights should be centred. `Sae` centres the states instead."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "\nThis SAE has non-empty")
        yield
