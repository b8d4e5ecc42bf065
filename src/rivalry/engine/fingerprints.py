"""What makes a model the one that it is: its files, or its tensors if it is already loaded."""

import hashlib
import re
from pathlib import Path
from typing import Any

import torch

from rivalry.errors import RivalryError
from rivalry.store.digests import digest

IN_MEMORY = "tensors-"
"""The start of a loaded model's fingerprint."""

_FORMAT_1_FILE = r"[^.].*\.(safetensors|model)|pytorch_model.*\.bin|(?!\.).*(config|token|vocab|index).*\.json"
_MODEL_FILE = rf"{_FORMAT_1_FILE}|adapter_model\.bin|merges\.txt|vocab\.txt|[^.].*\.(jinja|tiktoken)"
_MODEL_CODE = r"[^.].*\.py"
# They say how a model was saved or is called, and leave its outputs as they are.
_INCIDENTAL = {"_name_or_path", "transformers_version", "architectures", "dtype", "use_cache", "pad_token_id"}
_PIECES, _PIECE_BYTES = 256, 16_384


def model_files(folder: Path, with_code: bool = False) -> list[Path]:
    """Not the logs and results that gather beside them."""
    pattern = f"{_MODEL_FILE}|{_MODEL_CODE}" if with_code else _MODEL_FILE
    return [path for path in folder.iterdir() if re.fullmatch(pattern, path.name) and path.is_file()]


def digest_loaded(module: Any, tokenizer: Any) -> str:
    content = hashlib.sha256()
    for name, tensor in sorted(module.state_dict().items()):
        if tensor.is_meta:
            raise RivalryError(
                f"The weights {name} are offloaded. A study or a detector needs the whole model in memory."
            )
        dense = tensor.to_dense().cpu().contiguous().reshape(-1)
        content.update(f"{name}:{tensor.dtype}:{tuple(tensor.shape)}".encode())
        content.update(dense.view(torch.uint8).numpy().data)
    config = module.config.get_text_config().to_diff_dict()
    settings = {name: str(value) for name, value in config.items() if name not in _INCIDENTAL}
    # An adapter's strength, and whether it is switched on, are in no tensor.
    adapters = [
        (str(getattr(part, "scaling", None)), part.active_adapters, part.disable_adapters)
        for part in module.modules()
        if hasattr(part, "adapter_layer_names")
    ]
    spelling = tokenizer.get_vocab(), tokenizer("A text")["input_ids"], tokenizer.chat_template
    return IN_MEMORY + digest(content.hexdigest(), settings, adapters, spelling, module.generation_config.eos_token_id)


def format_1_digest(folder: Path) -> str:
    """A local model as SAEs and detectors of format 1 name it: by evenly spaced pieces of its files."""
    content = hashlib.sha256()
    for path in sorted(path for path in folder.iterdir() if re.fullmatch(_FORMAT_1_FILE, path.name)):
        size = path.stat().st_size
        content.update(f"{path.name}:{size}".encode())
        with path.open("rb") as file:
            for offset in range(0, size, max(size // _PIECES, _PIECE_BYTES)):
                file.seek(offset)
                content.update(file.read(_PIECE_BYTES))
    return content.hexdigest()[:16]
