"""Repositories of random SAEs, laid out as the published ones are."""

import json

import numpy as np
import torch
from safetensors.torch import save_file

WIDTH, FEATURES = 32, 64


def _random(**shapes):
    return {name.replace("__", "."): torch.randn(shape) for name, shape in shapes.items()}


def _plain():
    return _random(W_enc=(WIDTH, FEATURES), b_enc=FEATURES, W_dec=(FEATURES, WIDTH), b_dec=WIDTH)


def _linear(encoder="encoder", decoder="decoder"):
    shapes = {f"{encoder}__weight": (FEATURES, WIDTH), f"{encoder}__bias": FEATURES}
    return _random(**shapes, **{f"{decoder}__weight": (WIDTH, FEATURES), f"{decoder}__bias": WIDTH})


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".json":
        path.write_text(json.dumps(content))
    elif path.suffix == ".safetensors":
        save_file(content, path)
    elif path.suffix == ".npy":
        np.save(path, content.numpy())
    elif path.suffix == ".npz":
        np.savez(path, **{name: weight.numpy() for name, weight in content.items()})
    else:
        torch.save(content, path)


def sae_lens(place, layer, model="gpt2-small", **config):
    """As SAELens wrote them before version 6."""
    sizes = {"d_in": WIDTH, "d_sae": FEATURES, "dtype": "torch.float32"}
    hook = {"model_name": model, "hook_point": f"blocks.{layer + 1}.hook_resid_pre"}
    _write(place / "cfg.json", sizes | hook | config)
    _write(place / "sae_weights.safetensors", _plain())


def sparsify(place, **config):
    """Returns the weights."""
    _write(place / "cfg.json", {"d_in": WIDTH, "num_latents": FEATURES, "expansion_factor": 32, "k": 4} | config)
    weights = _random(encoder__weight=(FEATURES, WIDTH), encoder__bias=FEATURES, W_dec=(FEATURES, WIDTH), b_dec=WIDTH)
    _write(place / "sae.safetensors", weights)
    return weights


def gemma_2(place, layer):
    _write(place / "params.npz", _plain() | {"threshold": torch.rand(FEATURES)})


def gemma_3(place, layer, hook="output"):
    config = {"architecture": "jump_relu", "model_name": "google/gemma-3-1b-pt"}
    _write(place / "config.json", config | {"hf_hook_point_in": f"model.layers.{layer}.{hook}"})
    weights = {name.lower(): weight for name, weight in _plain().items()}
    _write(place / "params.safetensors", weights | {"threshold": torch.rand(FEATURES)})
    _write(place / "examples.safetensors", _random(tokens=3))


def llama_scope(place, layer):
    config = {"d_model": WIDTH, "d_sae": FEATURES, "hook_point_in": f"blocks.{layer}.hook_resid_post"}
    thresholds = {"jump_relu_threshold": 0.4, "dataset_average_activation_norm": {"in": 3.0}}
    _write(place / "hyperparams.json", config | thresholds)
    _write(place / "checkpoints/final.safetensors", _linear())


def llama_scope_r1_distill(place, layer):
    config = {"d_model": WIDTH, "expansion_factor": 2, "hook_point_in": f"blocks.{layer}.hook_resid_post"}
    _write(place / "config.json", config)
    _write(place / "sae_weights.safetensors", _linear() | _random(log_jumprelu_threshold=FEATURES))


def dictionary_learning_1(place, layer):
    trainer = {"layer": layer, "dict_class": "AutoEncoderTopK", "k": 5, "lm_name": "google/gemma-2-2b"}
    sizes = {"activation_dim": WIDTH, "dict_size": FEATURES}
    _write(place / "config.json", {"trainer": trainer | sizes, "buffer": {"ctx_len": 128}})
    weights = _linear()
    _write(place / "ae.pt", {"b_dec": weights.pop("decoder.bias")} | weights)


def deepseek_r1(place, layer):
    _write(place, _linear())


def goodfire(place, layer):
    _write(place, _linear("encoder_linear", "decoder_linear"))


def qwen_scope(place, layer):
    _write(place, {name: weight.t() for name, weight in _plain().items()})


def befond(place, layer):
    run, model = place.parents[1], {"input_dim": WIDTH, "num_latents": FEATURES, "inference_integrator": "etd1"}
    _write(run / "config.json", {"model": model, "evaluation": {"steps": 3}})
    _write(place, _random(decoder=(WIDTH, FEATURES), log_variance=WIDTH, prior_logits=FEATURES))
    for name, array in {
        "mean": torch.ones(WIDTH),
        "whitener": torch.eye(WIDTH),
        "dewhitener": torch.eye(WIDTH),
    }.items():
        _write(run / f"normalization/{name}.npy", array)
