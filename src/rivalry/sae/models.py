"""Whether an SAE was trained on a model, or on a base or tuned variant of it.

Only evidence refuses one. A fine-tune may have any name, so a name that says nothing is never held against it.
"""

import re
from typing import NamedTuple

from transformers import PreTrainedConfig

_NAME = re.compile(
    r"(?:meta-)?(?P<family>gpt2|gpt-oss|pythia|gemma|llama|mistral|qwen|deepseek-r1-distill-llama)"
    r"(?:-?(?P<version>\d(?:\.\d)?)(?=-))?(?:-(?P<size>\d[\d.]*[bm](?:-a\d+b)?))?(?=-|$)"
)
_MODEL_TYPES = {"gpt-oss": "gpt_oss", "pythia": "gpt_neox", "qwen2.5": "qwen2", "qwen3.5": "qwen3_5"}
# Unrelated models share these three's type and width, such as DistilGPT2, Llama 2 and Ministral.
_WIDTH_DEPTH_VOCABULARY = {
    ("gpt2", None, None): (768, 12, 50_257),
    ("llama", "3", "8b"): (4096, 32, 128_256),
    ("llama", "3.1", "8b"): (4096, 32, 128_256),
    ("mistral", None, "7b"): (4096, 32, 32_000),
}


class _Name(NamedTuple):
    family: str
    version: str | None
    size: str | None
    deduped: bool

    @property
    def model_type(self) -> str:
        versioned = self.family + (self.version or "") if self.family in ("gemma", "qwen") else self.family
        return _MODEL_TYPES.get(versioned, versioned)


def is_other_model(trained_on: str | None, name: str, config: PreTrainedConfig) -> bool:
    theirs, ours, text = _parse(trained_on), _parse(name), config.get_text_config()
    if theirs is None or _last_part(trained_on) == _last_part(name):
        return False
    if theirs.family != "qwen" or theirs.version in ("2", "2.5", "3", "3.5"):  # earlier ones' types follow no rule
        is_mixture = "-a" in (theirs.size or "")
        if text.model_type.removesuffix("_text") != theirs.model_type + "_moe" * is_mixture:
            return True
    if ours == theirs:
        return False
    if ours and ours.size and theirs.size and ours.family == theirs.family:
        return True
    width, depth, vocabulary = _WIDTH_DEPTH_VOCABULARY.get(theirs[:3], (None, 0, 0))
    return text.hidden_size == width and (text.num_hidden_layers != depth or text.vocab_size < vocabulary)


def can_be_centred(trained_on: str | None) -> bool:
    """TransformerLens skips center_writing_weights for a model with RMSNorm, whatever its SAE's config asks."""
    name = _parse(trained_on)
    return name is None or name.family in ("gpt2", "pythia")


def _last_part(name: str | None) -> str:
    return re.split(r"[/\\]", name or "")[-1].lower()


def _parse(name: str | None) -> _Name | None:
    """None unless it starts as a well-known model's name does."""
    match = _NAME.match(_last_part(name))
    if match is None or not (match["size"] or match["family"] == "gpt2"):
        return None
    family, version, size = match.groups()
    if family.startswith("deepseek") or (family, version) == ("llama", "3.3"):  # both were tuned from Llama 3.1
        family, version = "llama", "3.1"
    return _Name(family, version, size, family == "pythia" and "deduped" in match.string)
