"""Models as people bring them: chat templates, odd special tokens, their own code, and too large for one GPU."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
import tiny
import torch
from huggingface_hub import errors
from reference import Reference
from tokenizers.processors import TemplateProcessing
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    Gemma3Config,
    Gemma3ForConditionalGeneration,
    Mistral3Config,
    Mistral3ForConditionalGeneration,
)

from rivalry import Model, RivalryError
from rivalry.answering.chat import chat_prompt
from rivalry.engine import loading
from rivalry.engine.checkpoint import find_checkpoint
from rivalry.engine.devices import choose_dtype
from rivalry.questions.prompts import PAPER_PROMPT

QUESTIONS = ["What is the capital of France?", "Who is {it}?"]
TEMPLATE = (
    "{{ bos_token }}{{ '{year ' + strftime_now('%Y') + '}' }}"
    "{% for turn in messages %}[{{ turn.role }}] {{ turn.content | trim }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}[model]{% if enable_thinking is not false %}<think>{% endif %}{% endif %}"
)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("tokenizer_adds_bos", [True, False])
def test_a_chat_prompt_has_the_templates_tokens_on_any_day(tmp_path, tokenizer_adds_bos):
    tiny.save_model(tmp_path, bos=tokenizer_adds_bos)
    with pytest.raises(RivalryError, match="no chat template"):
        chat_prompt(find_checkpoint(tmp_path), "{question}")
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE)
    (tokens,) = Model(tmp_path, chat_prompt(find_checkpoint(tmp_path), "Say: {question}")).tokenize(QUESTIONS[1:])
    expected = "<s>{year 2025}[user] Say: Who is {it}?</s>[model]"
    assert tokens == AutoTokenizer.from_pretrained(tmp_path)(expected, add_special_tokens=False)["input_ids"]


def test_any_of_several_end_tokens_ends_an_answer(tmp_path):
    tiny.save_model(tmp_path)
    whole = Model(tmp_path, PAPER_PROMPT).respond(QUESTIONS[:1])[0].greedy.continuation
    reference = Reference(tmp_path, PAPER_PROMPT)
    third = reference.model.generate(reference.ids(QUESTIONS[0]), max_new_tokens=3)[0, -1].item()
    edit_json(tmp_path / "generation_config.json", eos_token_id=[1, third])
    stopped = Model(tmp_path, PAPER_PROMPT).respond(QUESTIONS[:1])[0].greedy.continuation
    assert stopped == Reference(tmp_path, PAPER_PROMPT).greedy(QUESTIONS[0]) and len(stopped) < len(whole)


def test_a_model_with_no_special_tokens_runs(tmp_path):
    tiny.save_model(tmp_path, bos=False, bos_token_id=None, eos_token_id=None)
    edit_json(tmp_path / "tokenizer_config.json", bos_token=None, eos_token=None)
    found = Model(tmp_path, PAPER_PROMPT, add_bos=True).respond(QUESTIONS)
    assert [each.greedy.continuation for each in found] == list(
        map(Reference(tmp_path, PAPER_PROMPT).greedy, QUESTIONS)
    )


def test_an_end_token_that_the_tokenizer_appends_is_left_off(tmp_path):
    expected = Model(tiny.save_model(tmp_path)).tokenize(QUESTIONS)
    closing = AutoTokenizer.from_pretrained(tmp_path)
    closing.backend_tokenizer.post_processor = TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    closing.save_pretrained(tmp_path)
    model = Model(tmp_path)
    assert model.tokenizer("Who?")["input_ids"][-1] == 1 and model.tokenize(QUESTIONS) == expected


def test_a_template_that_always_thinks_is_refused_for_short_answers(tmp_path):
    (tiny.save_model(tmp_path) / "chat_template.jinja").write_text("{{ messages[0].content }}[model]<think>\n")
    with pytest.raises(RivalryError, match="always opens a thought"):
        chat_prompt(find_checkpoint(tmp_path), "{question}")


def test_the_tokenizers_and_the_templates_end_tokens_end_a_reply(tmp_path):
    tiny.save_model(tmp_path, eos_token_id=9)
    assert Model(tmp_path).end_tokens == {1, 9}
    (tmp_path / "chat_template.jinja").write_text("{% for turn in messages %}{{ turn.content }}<s>\n{% endfor %}")
    assert Model(tmp_path).end_tokens == {0, 1, 9}


def test_mistral3_answers_from_its_text_part(tmp_path):
    text = tiny.FAMILIES["mistral"] | {"model_type": "mistral", "vocab_size": 700, "initializer_range": 0.25}
    vision = {"model_type": "pixtral", "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = Mistral3Config(text_config=text, vision_config=vision | {"num_hidden_layers": tiny.DEPTH})
    whole = Mistral3ForConditionalGeneration(config).eval()
    whole.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    (reading,) = Model(tmp_path).read(QUESTIONS[:1], logits=True)
    assert reading.logits == pytest.approx(whole(torch.tensor([reading.token_ids])).logits[0].detach(), abs=1e-3)


def test_half_precision_is_kept_on_a_mac_and_inside_a_wrapper(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_macos_or_newer", lambda major, minor: True)
    assert choose_dtype("auto", "mps", Gemma3Config(text_config={"dtype": "bfloat16"})) == "bfloat16"
    assert choose_dtype("auto", "mps", Gemma3Config()) == "float32"


def test_a_device_that_holds_no_numbers_is_refused(llama):
    with pytest.raises(RivalryError, match="give cpu, cuda"):
        Model(llama, device="meta")


def hub_error(kind, status):
    return kind("", response=SimpleNamespace(status_code=status, headers={}, request=None))


@pytest.mark.parametrize(
    ("error", "cause", "message"),
    [
        (errors.LocalEntryNotFoundError(""), hub_error(errors.HfHubHTTPError, 429), "rate limit"),
        (errors.LocalEntryNotFoundError(""), hub_error(errors.HfHubHTTPError, 503), "status 503"),
        (errors.LocalEntryNotFoundError(""), ConnectionError(), "Check the network"),
        (hub_error(errors.RevisionNotFoundError, 404), None, "no branch, tag or commit 'v2'"),
        (hub_error(errors.GatedRepoError, 403), None, "accept its licence"),
        (hub_error(errors.RepositoryNotFoundError, 401), None, "If it is private"),
    ],
)
def test_a_failed_download_names_its_cause(monkeypatch, error, cause, message):
    def fail(*arguments, **options):
        raise error from cause

    monkeypatch.setattr("rivalry.engine.hub.hf_hub_download", fail)
    with pytest.raises(RivalryError, match=message):
        Model("some/model", revision="v2")


def test_a_multimodal_gemma_answers_from_its_text_part(tmp_path):
    text = tiny.FAMILIES["gemma3_text"] | {"vocab_size": len(tiny.tokenizer()), "initializer_range": 0.25}
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": tiny.DEPTH, "num_attention_heads": 1}
    config = Gemma3Config(text_config=text, vision_config=vision | {"image_size": 32}, mm_tokens_per_image=4)
    whole = Gemma3ForConditionalGeneration(config).eval()
    whole.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    model = Model(tmp_path, PAPER_PROMPT)
    expected = whole(torch.tensor(model.tokenize(QUESTIONS[:1]))).logits[:, -1].softmax(-1).detach()
    torch.testing.assert_close(model.next_token_probabilities(QUESTIONS[:1]), expected, atol=5e-5, rtol=1e-3)
    assert model.scheduler.uses_tree


def test_a_models_own_code_runs_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder, mark = tiny.save_model(tmp_path / "own"), tmp_path / "ran"
    expected = Model(folder).answer(QUESTIONS)
    (folder / "own.py").write_text(
        f"from transformers import LlamaConfig, LlamaForCausalLM\nopen({str(mark)!r}, 'w').close()\n"
        "class Config(LlamaConfig):\n    model_type = 'own'\n"
        "class Model(LlamaForCausalLM):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    edit_json(folder / "config.json", model_type="own", auto_map=classes)
    with pytest.raises(RivalryError, match="--trust-remote-code"):
        Model(folder)
    assert not mark.exists()
    assert Model(folder, trust_remote_code=True).answer(QUESTIONS) == expected and mark.exists()


def test_a_model_takes_several_gpus_only_if_it_needs_them(llama, monkeypatch):
    size = AutoModelForCausalLM.from_pretrained(llama, use_kernels=False).num_parameters() * 4
    checkpoint = replace(find_checkpoint(llama), device="cuda")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)

    def placement(memory, checkpoint=checkpoint):
        monkeypatch.setattr(loading, "memory_of", lambda device: memory)
        return loading.placement(checkpoint)

    assert placement(2 * size) == {"device_map": "cuda"}
    assert placement(size)["device_map"] == "balanced" and set(placement(size)["max_memory"]) == {0, 1}
    assert placement(size, replace(checkpoint, device="cuda:1")) == {"device_map": "cuda:1"}
    with pytest.raises(RivalryError, match="the GPUs have room"):
        placement(size // 2)
    checkpoint.config.quantization_config = {"quant_method": "awq", "bits": 4}
    assert placement(size // 2)["device_map"] == "balanced"


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it needs two GPUs")
def test_a_model_on_two_gpus_gives_the_same_answers(llama, monkeypatch):
    vectors = 4 * torch.eye(tiny.WIDTH)[:3]
    expected = Model(llama).flips(QUESTIONS, 1, vectors)
    blocks = {f"model.layers.{layer}": layer // 2 for layer in range(tiny.DEPTH)}
    places = {"model.embed_tokens": 0, "model.rotary_emb": 0, "model.norm": 1, "lm_head": 1} | blocks
    monkeypatch.setattr(loading, "placement", lambda checkpoint: {"device_map": places})
    model = Model(llama)
    assert model.scheduler.uses_tree and (model.flips(QUESTIONS, 1, vectors) == expected).all()
