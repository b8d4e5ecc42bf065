"""From a checkpoint to a transformers model and its tokenizer, on the devices that it needs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer
from transformers.utils import cached_file

from rivalry.engine.capacity import is_out_of_memory, memory_of
from rivalry.engine.checkpoint import Checkpoint, find_checkpoint, why_not_loaded, without_peft_wrapper
from rivalry.engine.devices import DTYPES
from rivalry.engine.fingerprints import IN_MEMORY, digest_loaded, format_1_digest
from rivalry.errors import RivalryError

_WEIGHTS_SHARE = 0.85


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    if checkpoint.loaded:
        return checkpoint.loaded.tokenizer
    name, commit = checkpoint.name, checkpoint.commit
    try:
        if checkpoint.base and not cached_file(
            name, "tokenizer_config.json", revision=commit, _raise_exceptions_for_missing_entries=False
        ):
            return load_tokenizer(checkpoint.base)
        return AutoTokenizer.from_pretrained(
            name, config=checkpoint.config, revision=commit, trust_remote_code=checkpoint.remote_code
        )
    except Exception as error:  # a damaged or unusual file may raise anything
        raise RivalryError(f"Can't load the tokenizer of {name}: {why_not_loaded(error)}") from error


def load_module(checkpoint: Checkpoint) -> Any:
    """The model as transformers gives it. An adapter is not merged in, since half precision would round it away."""
    if checkpoint.loaded:
        return checkpoint.loaded.module
    try:
        if checkpoint.base:
            module, missing = _adapt(load_module(checkpoint.base), checkpoint)
        else:
            # Only eager attention honours Gemma-2's cap on attention scores.
            capped = getattr(checkpoint.config.get_text_config(), "attn_logit_softcapping", None)
            module, loading = _auto_class(checkpoint).from_pretrained(
                checkpoint.name,
                revision=checkpoint.commit,
                trust_remote_code=checkpoint.remote_code,
                dtype=DTYPES[checkpoint.dtype],
                attn_implementation="eager" if capped else None,
                output_loading_info=True,
                use_kernels=False,  # newer transformers would download and run kernels from the Hub
                **placement(checkpoint),
            )
            missing = loading["missing_keys"]
    except RivalryError:
        raise
    except Exception as error:
        full = is_out_of_memory(error)
        cause = f"it does not fit in the memory of {checkpoint.device}." if full else why_not_loaded(error)
        raise RivalryError(f"Can't load {checkpoint.name} as a causal model: {cause}") from error
    if missing:
        raise RivalryError(f"{checkpoint.name} lacks weights that would be left random, such as {min(missing)}.")
    # Once something has been filed under the revision, these must be the weights that it names.
    if "revision" in vars(checkpoint) and checkpoint.current_revision() != checkpoint.revision:
        raise RivalryError(f"{checkpoint.name} changed while it was read. Try again once it has been written.")
    return module.eval().requires_grad_(False)


def _adapt(base: Any, adapter: Checkpoint) -> tuple[Any, list[str]]:
    """The model with the adapter's layers, and the weights that the adapter lacks."""
    from peft import PeftConfig, PeftModel

    adapted = PeftModel(base, PeftConfig.from_pretrained(adapter.name, revision=adapter.commit))
    missing = adapted.load_adapter(adapter.name, "default", revision=adapter.commit).missing_keys
    return without_peft_wrapper(adapted), missing


def is_same_model(checkpoint: Checkpoint, name: str, revision: str, stored_format: int) -> bool:
    """Whether this is the model that a stored folder names. A loaded model and a named one compare by their tensors."""
    if checkpoint.revision == revision:
        return True
    if revision.startswith(IN_MEMORY):
        return not checkpoint.loaded and _tensors_digest(checkpoint) == revision
    if checkpoint.loaded:
        named = find_checkpoint(name, revision, "cpu", checkpoint.dtype)
        return is_same_model(named, name, revision, stored_format) and _tensors_digest(named) == checkpoint.revision
    return stored_format == 1 and not checkpoint.commit and format_1_digest(Path(checkpoint.name)) == revision


def _tensors_digest(checkpoint: Checkpoint) -> str:
    on_cpu = replace(checkpoint, device="cpu", base=checkpoint.base and replace(checkpoint.base, device="cpu"))
    return digest_loaded(load_module(on_cpu), load_tokenizer(on_cpu))


def _auto_class(checkpoint: Checkpoint) -> Any:
    """Some wrappers around a language model, such as Mistral3, are listed only among those that take images too."""
    from transformers import (  # slow, and a finished study loads no model
        MODEL_FOR_CAUSAL_LM_MAPPING,
        MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
        AutoModelForCausalLM,
        AutoModelForImageTextToText,
    )

    kind = type(checkpoint.config)
    wrapped = kind not in MODEL_FOR_CAUSAL_LM_MAPPING and kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return AutoModelForImageTextToText if wrapped and not checkpoint.config.is_encoder_decoder else AutoModelForCausalLM


def placement(checkpoint: Checkpoint) -> dict[str, Any]:
    """One device where the weights leave room to work, and otherwise all the GPUs, unless one was named."""
    if checkpoint.device != "cuda" or torch.cuda.device_count() < 2:
        return {"device_map": checkpoint.device}
    rooms = {n: int(_WEIGHTS_SHARE * memory_of(torch.device("cuda", n))) for n in range(torch.cuda.device_count())}
    shared = {"device_map": "balanced", "max_memory": rooms}
    if any(
        getattr(each, "quantization_config", None) for each in (checkpoint.config, checkpoint.config.get_text_config())
    ):
        return shared  # only its quantiser knows its size
    with torch.device("meta"):
        outline = _auto_class(checkpoint).from_config(checkpoint.config, trust_remote_code=checkpoint.remote_code)
    size = outline.num_parameters() * DTYPES[checkpoint.dtype].itemsize
    if size > sum(rooms.values()):
        raise RivalryError(
            f"{checkpoint.name} takes {size / 1e9:.0f} GB, and the GPUs have room for {sum(rooms.values()) / 1e9:.0f}."
        )
    return {"device_map": "cuda"} if size <= rooms[0] else shared
