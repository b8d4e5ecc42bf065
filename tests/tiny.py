"""Tiny random models and SAEs, in the formats that real ones come in."""

import json
from functools import cache
from importlib.resources import files

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

WIDTH, DEPTH = 32, 4
_SHAPE = {
    "hidden_size": WIDTH,
    "num_hidden_layers": DEPTH,
    "num_attention_heads": 4,
    "intermediate_size": 64,
    "max_position_embeddings": 256,
}
_GROUPED = _SHAPE | {"num_key_value_heads": 2, "head_dim": 8}
_LINEAR_ATTENTION = {
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
FAMILIES = {
    "llama": _GROUPED,
    "gemma2": _GROUPED | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 20.0, "query_pre_attn_scalar": 8},
    "gpt2": {
        "n_embd": WIDTH,
        "n_layer": DEPTH,
        "n_head": 4,
        "n_positions": 256,
        "scale_attn_by_inverse_layer_idx": True,
    },
    "mistral": _GROUPED,
    "qwen2": _GROUPED,
    "qwen3": _GROUPED,
    "gemma3_text": _GROUPED | {"layer_types": ["sliding_attention", "full_attention"] * 2},
    "gemma4_text": _GROUPED
    | {
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "global_head_dim": 16,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 700,
    },
    "gpt_neox": _SHAPE,
    "phi3": _GROUPED,
    "olmo2": _GROUPED,
    "mixtral": _GROUPED | {"num_local_experts": 4},
    "bloom": {"hidden_size": WIDTH, "n_layer": DEPTH, "n_head": 4},
    "lfm2": _GROUPED | {"layer_types": ["conv", "full_attention"] * 2, "block_multiple_of": 8},
    "qwen3_5_text": _GROUPED | {"layer_types": ["linear_attention", "full_attention"] * 2} | _LINEAR_ATTENTION,
}
WITHOUT_TREES = {"bloom", "lfm2", "qwen3_5_text"}  # ALiBi, and hybrids with convolutions and linear attention


@cache
def facts():
    from rivalry.questions.sources import load_questions  # the engine's tests run without the readers' libraries

    return load_questions("facts").questions


def raw_facts():
    return list(map(json.loads, (files("rivalry.questions") / "facts.jsonl").read_bytes().splitlines()))


@cache
def tokenizer(bos=True):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=700, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([f"Q: {fact['question']}\nA: {fact['answers'][0]}\n" for fact in raw_facts()], trainer)
    if bos:
        backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")


def config(family="llama", **changes):
    """Weights are larger than usual, so that the prompt matters and distributions are far from flat."""
    tokens = {"vocab_size": len(tokenizer()), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    options = FAMILIES[family] | tokens | {"initializer_range": 0.25, "tie_word_embeddings": False} | changes
    return AutoConfig.for_model(family, **options)


def save_model(folder, family="llama", sharpness=1.0, bos=True, **changes):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config(family, **changes))
    model.get_output_embeddings().weight.data *= sharpness
    model.save_pretrained(folder)
    tokenizer(bos).save_pretrained(folder)
    return folder


def save_gemma_scope(folder, layers, width=WIDTH, features=128):
    random = np.random.default_rng(0)
    for layer in layers:
        arrays = {
            "W_enc": random.normal(size=(width, features)) / width**0.5,
            "W_dec": random.normal(size=(features, width)),
            "b_enc": random.normal(size=features) - 1,
            "b_dec": random.normal(size=width),
            "threshold": random.uniform(0.5, 3, features),
        }
        place = folder / f"layer_{layer}" / "width_16k" / "average_l0_71"
        place.mkdir(parents=True)
        np.savez(place / "params.npz", **{name: array.astype(np.float32) for name, array in arrays.items()})
    return folder
