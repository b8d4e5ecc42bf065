"""Which model it is: edited weights, adapters, and models that the user has already loaded."""

import copy
import os
import shutil

import numpy as np
import pytest
import tiny
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoModelForCausalLM

from rivalry import Add, Model, RivalryError
from rivalry.engine.checkpoint import find_checkpoint
from rivalry.engine.loading import is_same_model
from rivalry.store import digests

TEXT = "Q: What is the capital of France?\nA:"


def load(folder, **options):
    return AutoModelForCausalLM.from_pretrained(folder, use_kernels=False, **options)


def assert_gives_the_logits_of(model, module):
    (reading,) = model.read([TEXT], logits=True)
    expected = module(torch.tensor([reading.token_ids], device=module.device)).logits[0].detach().cpu()
    assert reading.logits == pytest.approx(expected, abs=2e-3)


def change_one_byte(path):
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(before.st_size // 2 + 17_000)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_model_is_hashed_whole_and_once(tmp_path, monkeypatch):
    tiny.save_model(tmp_path, vocab_size=50_000)  # larger than evenly spaced pieces would cover
    monkeypatch.setattr(digests, "_CLOCK_SECONDS", 0)
    before = find_checkpoint(tmp_path).revision
    (tmp_path / "eval_results.json").write_text("{}")
    with monkeypatch.context() as patch:
        patch.delattr(digests, "digest_files")
        assert find_checkpoint(tmp_path).revision == before
    change_one_byte(tmp_path / "model.safetensors")
    edited = find_checkpoint(tmp_path).revision
    (tmp_path / "chat_template.jinja").write_text("{{ messages }}")
    assert len({before, edited, find_checkpoint(tmp_path).revision}) == 3


def test_weights_that_change_after_they_were_hashed_are_refused(tmp_path):
    checkpoint = find_checkpoint(tiny.save_model(tmp_path))
    assert checkpoint.revision
    change_one_byte(tmp_path / "model.safetensors")
    with pytest.raises(RivalryError, match="changed while it was read"):
        Model(checkpoint)


def tuned(folder, **options):
    torch.manual_seed(1)
    config = LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False, lora_dropout=0.5, **options)
    return get_peft_model(load(folder), config)


def test_an_adapter_that_reads_the_base_weights_runs(llama, tmp_path):
    adapted = tuned(llama, use_dora=True).eval()
    adapted.save_pretrained(tmp_path)
    assert_gives_the_logits_of(Model(tmp_path), adapted)


def test_an_adapter_loads_alone_or_beside_its_base_or_in_memory(llama, tmp_path):
    adapted = tuned(llama)
    adapted.save_pretrained(tmp_path / "alone")
    adapted.save_pretrained(shutil.copytree(llama, tmp_path / "beside"))
    models = [Model(tmp_path / "alone"), Model(tmp_path / "beside"), Model(adapted)]
    expected = copy.deepcopy(adapted).eval()
    for model in models:
        assert_gives_the_logits_of(model, expected)
    gradients = [model.attribute(TEXT, ([5], [9]), 0).gradients[0] for model in models]
    assert gradients[0] == pytest.approx(gradients[2], abs=1e-3)
    assert len({find_checkpoint(llama).revision, *(model.checkpoint.revision for model in models)}) == 4
    with adapted.disable_adapter():
        assert find_checkpoint(adapted).revision != models[2].checkpoint.revision


def test_an_adapter_loads_by_its_hub_name(llama, tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--some--adapter", "a" * 40
    adapted = tuned(llama).eval()
    adapted.save_pretrained(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    model = Model("some/adapter")
    assert_gives_the_logits_of(model, adapted)
    revision = model.checkpoint.revision
    assert (
        revision == f"{commit}+{find_checkpoint(llama).revision}" == find_checkpoint("some/adapter", revision).revision
    )


def test_an_adapter_that_lacks_weights_or_its_base_is_refused(tmp_path):
    tuned(tiny.save_model(tmp_path / "base")).save_pretrained(tmp_path / "adapter")
    weights = tmp_path / "adapter/adapter_model.safetensors"
    save_file({name: each for name, each in load_file(weights).items() if "q_proj" in name}, weights)
    with pytest.raises(RivalryError, match="lacks weights"):
        Model(tmp_path / "adapter")
    shutil.rmtree(tmp_path / "base")
    with pytest.raises(RivalryError, match="is an adapter, and its base model"):
        Model(tmp_path / "adapter")


def everything_about(module):
    parts = [
        {name: len(value) if isinstance(value, dict) else id(value) for name, value in vars(part).items()}
        for part in module.modules()
    ]
    weights = [(id(each), each.requires_grad, each.grad, each.tolist()) for each in module.parameters()]
    return parts, weights, dict(vars(module.config)), module.generation_config.to_dict()


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "lfm2"])
def test_a_loaded_model_runs_as_it_is_and_is_left_as_it_was(tmp_path, family):
    module = load(tiny.save_model(tmp_path, family)).train()  # GPT-2 has dropout, and this Gemma ignores its cap
    evaluated, before = copy.deepcopy(module).eval(), everything_about(module)
    model, steering = Model(module, tokenizer=tiny.tokenizer()), [Add(1, np.ones(tiny.WIDTH))]
    assert model.scheduler.uses_tree == (family not in tiny.WITHOUT_TREES)
    assert_gives_the_logits_of(model, evaluated)
    model.generate([TEXT], 3, steering)
    model.attribute(TEXT, (" Paris", " Lyon"), [0, 2], steering)
    with pytest.raises(RivalryError, match="not finite"):
        model.generate([TEXT], 3, [Add(1, np.full(tiny.WIDTH, 3e38))] * 2)
    assert everything_about(module) == before
    module.save_pretrained(tmp_path / "again")


def test_a_loaded_model_is_the_named_one_until_it_is_edited(llama):
    module, named = load(llama), find_checkpoint(llama)
    stored = find_checkpoint(module).revision
    assert is_same_model(named, named.name, stored, 2) and find_checkpoint(Model(llama)).revision == stored
    assert is_same_model(find_checkpoint(module), named.name, named.revision, 2)
    module.model.layers[2].mlp.up_proj.weight.data[3, 3] += 1e-3
    assert not is_same_model(find_checkpoint(module), named.name, named.revision, 2)
    assert not is_same_model(named, named.name, find_checkpoint(module).revision, 2)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda folder: Model(AutoModel.from_pretrained(folder)), "not a LlamaModel"),
        (lambda folder: Model(None), "not a NoneType"),
        (lambda folder: Model(load(folder), tiny.tokenizer()), "as tokenizer="),
        (lambda folder: Model(load(folder), dtype="bfloat16"), "left as it is"),
        (lambda folder: Model(AutoModelForCausalLM.from_config(tiny.config())), "tokenizer too"),
        (lambda folder: Model(folder, tokenizer=tiny.tokenizer()), "goes with a loaded model"),
    ],
)
def test_a_mistake_with_a_loaded_model_is_named(llama, make, cause):
    with pytest.raises(RivalryError, match=cause):
        make(llama)
