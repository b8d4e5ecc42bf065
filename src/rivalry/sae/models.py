"""Whether an SAE was trained on a model, or on a base or tuned variant of it.

Only evidence refuses one. A fine-tune may have any name, so a name that says nothing is never held against it.
"""

import re
from typing import NamedTuple

from transformers import CONFIG_MAPPING, PreTrainedConfig

_NAME = re.compile(
    r"(?:meta-)?(?P<family>gpt2(?:-medium|-large|-xl)?|gpt-oss|pythia|gemma|llama|mistral|qwen|deepseek-r1-distill-llama)"
    r"(?:-?(?P<version>\d(?:\.\d)?)(?=-))?(?:-(?P<size>\d[\d.]*[bm](?:-a\d+b)?))?(?=-|$)"
)
_PYTHIA = re.compile(r"pythia-[\d.]+[bm](-deduped)?(-v0|-seed\d)?")
_MODEL_TYPES = {
    "gpt-oss": "gpt_oss",
    "pythia": "gpt_neox",
    "qwen1.5": "qwen2",
    "qwen2.5": "qwen2",
    "qwen3.5": "qwen3_5",
}


class _Name(NamedTuple):
    family: str
    version: str | None
    size: str | None

    @property
    def model_type(self) -> str:
        versioned = self.family + (self.version or "") if self.family in ("gemma", "qwen") else self.family
        return _MODEL_TYPES.get(versioned, versioned) + "_moe" * ("-a" in (self.size or ""))


class _Shape(NamedTuple):
    width: int
    depth: int
    vocabulary: int
    """Tuning may add tokens."""
    has_llama3_rope: bool = False


# Unrelated models share these ones' type and width, such as DistilGPT2, Llama 2 and Ministral.
_SHAPES = {
    _Name("gpt2", None, None): _Shape(768, 12, 50_257),
    _Name("llama", "3", "8b"): _Shape(4096, 32, 128_256),
    _Name("llama", "3.1", "8b"): _Shape(4096, 32, 128_256, has_llama3_rope=True),
    _Name("mistral", None, "7b"): _Shape(4096, 32, 32_000),
}


def is_other_model(trained_on: str | None, name: str, config: PreTrainedConfig) -> bool:
    theirs, ours, text = _parse(trained_on), _parse(name), config.get_text_config()
    if theirs is None or _last_part(trained_on) == _last_part(name):
        return False
    if theirs.model_type in CONFIG_MAPPING and text.model_type.removesuffix("_text") != theirs.model_type:
        return True
    if (shape := _SHAPES.get(theirs)) and text.hidden_size == shape.width and ours != theirs:
        has_llama3_rope = (getattr(text, "rope_parameters", None) or {}).get("rope_type") == "llama3"
        is_alike = (text.num_hidden_layers, has_llama3_rope) == (shape.depth, shape.has_llama3_rope)
        return not is_alike or text.vocab_size < shape.vocabulary
    if all(_PYTHIA.fullmatch(_last_part(each)) for each in (trained_on, name)):
        return True  # each was trained apart, with and without -deduped
    return ours is not None and any(a and b and a != b for a, b in zip(ours, theirs, strict=True))


def can_be_centred(trained_on: str | None) -> bool:
    """TransformerLens skips center_writing_weights for a model with RMSNorm, whatever its SAE's config asks."""
    name = _parse(trained_on)
    return name is None or name.family in ("gpt2", "pythia")


def _last_part(name: str | None) -> str:
    return re.split(r"[/\\]", name or "")[-1].lower()


def _parse(name: str | None) -> _Name | None:
    """None unless it starts as a well-known model's name does."""
    match = _NAME.match(_last_part(name))
    if match is None or not (match["size"] or match["family"].startswith("gpt2")):
        return None
    family, version, size = match.groups()
    if family.startswith("gpt2"):
        return _Name("gpt2", None, family.partition("-")[2] or None)
    if family.startswith("deepseek") or (family, version) == ("llama", "3.3"):  # both were tuned from Llama 3.1
        family, version = "llama", "3.1"
    return _Name(family, version, size)
