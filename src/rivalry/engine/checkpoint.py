"""What is known of a model before its weights are loaded: where it is, its shape, and how to run it."""

import json
import textwrap
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from transformers import AutoConfig, AutoTokenizer, PreTrainedConfig

from rivalry.engine.devices import choose_device, choose_dtype, dtype_name
from rivalry.engine.fingerprints import IN_MEMORY, digest_loaded, model_files
from rivalry.engine.hub import ADAPTER_CONFIG, CONFIG, download_config
from rivalry.errors import RivalryError, first_line
from rivalry.store.digests import digest_weights

_WITH_BASE = "+"


class Loaded(NamedTuple):
    module: Any
    tokenizer: Any


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """A Hub name, or a folder's absolute path. For a loaded model, what it was loaded from."""
    config: PreTrainedConfig
    device: str
    dtype: str
    remote_code: bool = False
    """Whether the user allows the model's own Python code to run."""
    commit: str | None = None
    """On the Hub."""
    base: "Checkpoint | None" = None
    """For an adapter, the model that it adapts."""
    loaded: Loaded | None = None
    """The user's own objects, which must be left as they are."""

    @cached_property
    def revision(self) -> str:
        """What tells this model from any other: a Hub commit, or a fingerprint of all its files or tensors."""
        return self.current_revision()

    def current_revision(self) -> str:
        if self.loaded:
            return digest_loaded(*self.loaded)
        files = self.commit or digest_weights(model_files(Path(self.name), self.remote_code))
        return f"{files}{_WITH_BASE}{self.base.current_revision()}" if self.base else files

    @property
    def label(self) -> str:
        """The name without a local folder's path, which a shared page should not show."""
        return Path(self.name).name if Path(self.name).is_absolute() else self.name

    @cached_property
    def depth(self) -> int:
        return self.config.get_text_config().num_hidden_layers

    @cached_property
    def width(self) -> int:
        return self.config.get_text_config().hidden_size

    def check_layer(self, layer: int) -> None:
        if not 0 <= layer < self.depth:
            raise RivalryError(f"{self.name} has no layer {layer}: its layers are 0 to {self.depth - 1}.")


def find_checkpoint(
    model: Any,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    remote_code: bool = False,
    tokenizer: Any = None,
) -> Checkpoint:
    """`model` is a Hub name, a folder, a loaded transformers model, or a `rivalry.Model`."""
    device, dtype = str(device), dtype_name(dtype)
    if isinstance(getattr(model, "checkpoint", None), Checkpoint):
        return _of_loaded(model.module, tokenizer or model.tokenizer, device, dtype, model.checkpoint.name)
    if not isinstance(model, str | Path):
        return _of_loaded(model, tokenizer, device, dtype)
    if tokenizer is not None:
        raise RivalryError("A tokenizer goes with a loaded model. A name or a folder brings its own.")

    # A stored revision may be a fingerprint, which the Hub doesn't know, or an adapter's with its base model's.
    pinned, _, of_base = ("" if not revision or revision.startswith(IN_MEMORY) else revision).partition(_WITH_BASE)
    folder = Path(model).expanduser()
    if folder.is_dir():
        name, commit = str(folder.resolve()), None
    else:
        name, folder = str(model), download_config(str(model), pinned or None).parent
        commit = folder.name
    if (folder / CONFIG).is_file():  # transformers applies an adapter that lies beside the weights
        try:
            config = AutoConfig.from_pretrained(name, revision=commit, trust_remote_code=remote_code)
        except Exception as error:  # a damaged or unusual file may raise anything
            raise RivalryError(f"Can't read the config of {name}: {why_not_loaded(error)}") from error
        device = choose_device(device)
        return Checkpoint(name, config, device, choose_dtype(dtype, device, config), remote_code, commit)
    if not (folder / ADAPTER_CONFIG).is_file():
        raise RivalryError(f"{folder} has no {CONFIG}: give a folder written by save_pretrained().")
    try:
        adapter = json.loads((folder / ADAPTER_CONFIG).read_bytes())
        base_name, base_revision = adapter["base_model_name_or_path"], of_base or adapter.get("revision")
        base = find_checkpoint(base_name or "(none is named)", base_revision, device, dtype, remote_code)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise RivalryError(f"{name} is an adapter, and its base model can't be had. {first_line(error)}") from error
    return replace(base, name=name, commit=commit, base=base)


def _of_loaded(module: Any, tokenizer: Any, device: str, dtype: str, name: str = "") -> Checkpoint:
    module = without_peft_wrapper(module) if hasattr(module, "get_base_model") else module
    if not hasattr(module, "get_output_embeddings") or getattr(module, "generation_config", None) is None:
        raise RivalryError(
            f"A model is a name, a folder, or what AutoModelForCausalLM loads, and not a {type(module).__name__}."
        )
    if module.config.is_encoder_decoder or module.device.type == "meta":
        raise RivalryError(f"This {type(module).__name__} is not a causal model with its weights on a device.")
    name = name or module.name_or_path or type(module).__name__
    name = str(Path(name).resolve()) if Path(name).is_dir() else name
    on, precision = str(module.device), dtype_name(module.dtype)
    for asked, actual in ((device, (on, module.device.type)), (dtype, (precision,))):
        if asked not in ("auto", *actual):
            raise RivalryError(f"{asked} is wanted, but a loaded model is left as it is, and this has {actual[0]}.")
    if tokenizer is None:
        try:
            tokenizer = AutoTokenizer.from_pretrained(module.name_or_path, trust_remote_code=False)
        except Exception as error:  # a model may come from anywhere
            raise RivalryError("Give the loaded model's tokenizer too, as tokenizer=.") from error
    tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # a processor holds one
    if not hasattr(tokenizer, "eos_token_id"):
        raise RivalryError(f"tokenizer must be what AutoTokenizer loads, not a {type(tokenizer).__name__}.")
    return Checkpoint(name, module.config, on, precision, loaded=Loaded(module, tokenizer))


def without_peft_wrapper(adapted: Any) -> Any:
    """The adapters are layers of the model inside it."""
    if adapted.active_peft_config.is_prompt_learning:
        raise RivalryError("Prompt tuning adds tokens of its own, and can't be read. LoRA adapters can.")
    return adapted.get_base_model()


def why_not_loaded(error: Exception) -> str:
    if "trust_remote_code" in str(error):
        return "it needs its own Python code. If you have read that code and trust it, give --trust-remote-code."
    return textwrap.shorten(f"{error} ({type(error).__name__})", 400)
