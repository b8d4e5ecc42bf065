"""Models of real shapes, and SAEs of Gemma Scope's, with random weights. Nothing is downloaded."""

import json
from importlib.resources import files

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, Gemma2Config, LlamaConfig, PreTrainedTokenizerFast

FACTS = files("rivalry.questions") / "facts.jsonl"
_SPECIAL = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
SHAPES = {
    "random-gemma": Gemma2Config(**_SPECIAL),  # its defaults are Gemma-2-2B's
    "random-smollm": LlamaConfig(  # SmolLM2-360M's
        vocab_size=49152,
        hidden_size=960,
        intermediate_size=2560,
        num_hidden_layers=32,
        num_attention_heads=15,
        num_key_value_heads=5,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
        **_SPECIAL,
    ),
}


def save_model(folder, shape):
    config = SHAPES[shape]
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    _tokenizer(config.vocab_size).save_pretrained(folder)
    return folder


def _tokenizer(size):
    """It spells the built-in questions. Of the made-up rest, every second token opens a word."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer, trained.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=4000, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    trained.train_from_iterator(FACTS.read_text(encoding="utf-8").splitlines(), trainer)
    layout = json.loads(trained.to_str())
    vocabulary = layout["model"]["vocab"]
    vocabulary |= {"\u0120" * (n % 2) + f"w{n}": n for n in range(len(vocabulary), size)}
    backend = Tokenizer.from_str(json.dumps(layout))
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")


def save_saes(folder, width=2304, features=16384):
    """With no bias, half of the features pass the paper's ReLU, which is the worst case for the statistics."""
    from rivalry.settings.study import PAPER

    random = np.random.default_rng(0)
    for name in PAPER["sae_ids"]:
        decoder = random.standard_normal((features, width), np.float32) / np.float32(width**0.5)
        zeros = np.zeros(features, np.float32)
        place = folder / name
        place.mkdir(parents=True)
        np.savez(
            place / "params.npz", W_enc=decoder.T, W_dec=decoder, b_enc=zeros, b_dec=zeros[:width], threshold=zeros
        )
    return folder
