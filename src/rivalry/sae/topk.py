"""The arithmetic of a plain TopK SAE, such as those trained here. Importing SAELens for it would take two seconds."""

import torch
from torch import Tensor

from rivalry.sae.parts import Parts

_SETTINGS = {"architecture", "d_in", "d_sae", "k", "apply_b_dec_to_input", "rescale_acts_by_decoder_norm"}
_WITHOUT_EFFECT = {"dtype", "device", "metadata"}
_SWITCHED_OFF = {"normalize_activations": "none", "reshape_activations": "none"}


def is_plain_topk(parts: Parts) -> bool:
    """Anything else, or anything amiss, is for SAELens to run or to refuse."""
    config = parts.config
    if config.keys() != {*_SETTINGS, *_WITHOUT_EFFECT, *_SWITCHED_OFF} or config["architecture"] != "topk":
        return False
    width, features = config["d_in"], config["d_sae"]
    shapes = {"W_enc": (width, features), "b_enc": (features,), "W_dec": (features, width), "b_dec": (width,)}
    found = {name: tuple(weight.shape) for name, weight in parts.weights.items()}
    return found == shapes and all(config[name] == value for name, value in _SWITCHED_OFF.items())


class TopK:
    """It has the names of SAELens's TopKSAE, and its results."""

    def __init__(self, parts: Parts) -> None:
        self._config, self._weights = parts.config, {name: each.detach() for name, each in parts.weights.items()}
        self.W_dec = self._weights["W_dec"]
        self._gains = self.get_W_dec_norm() if parts.config["rescale_acts_by_decoder_norm"] else 1

    def get_W_dec_norm(self) -> Tensor:
        return self.W_dec.norm(dim=-1).clamp(min=1e-8)

    def encode(self, states: Tensor) -> Tensor:
        weights = self._weights
        inputs = states - weights["b_dec"] if self._config["apply_b_dec_to_input"] else states
        before = (inputs @ weights["W_enc"] + weights["b_enc"]) * self._gains
        values, features = before.topk(self._config["k"], sorted=False)
        return torch.zeros_like(before).scatter_(-1, features, values.relu())

    def decode(self, activations: Tensor) -> Tensor:
        return (activations / self._gains) @ self.W_dec + self._weights["b_dec"]
