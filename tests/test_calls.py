"""The engine's calls as people use them: kinds of text, sampling, stopping, streams, and mistakes."""

import pickle
from collections import Counter

import numpy as np
import pytest
import tiny
import torch
from reference import Reference
from scipy.stats import chisquare
from transformers import AutoModelForCausalLM

from rivalry import Add, Clamp, Model, Request, RivalryError
from rivalry.engine.capacity import Capacity

TEXT = "Q: What is the capital of France?\nA:"
TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}[{{ turn.role }}] {{ turn.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% if enable_thinking is not false %}<think>{% endif %}{% endif %}"
)
VECTOR = np.ones(tiny.WIDTH)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tiny.save_model(tmp_path_factory.mktemp("chat"), sharpness=2)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return Model(folder)


def test_offsets_lead_to_each_tokens_characters(model):
    (reading,) = model.read(["Who is it? 東"])
    spans = [reading.text[start:end] for start, end in reading.offsets]
    assert reading.tokens[0] == "<s>" and spans[0] == "" and spans[1:-3] == reading.tokens[1:-3]
    assert spans[-3:] == ["東"] * 3


def test_attribute_takes_a_requests_interventions(model):
    add = [Add(1, 5 * VECTOR, [-1])]
    given = [(TEXT, []), (TEXT, add), (Request(TEXT, add), [])]
    plain, by_call, by_request = (model.attribute(text, (" a", " b"), 2, each).lead for text, each in given)
    assert by_request == by_call != plain
    for mistake in (lambda: model.attribute([TEXT], (" a", " b"), 2), lambda: model.read([Request(TEXT, forced=" a")])):
        with pytest.raises(RivalryError, match=r"one text|forced"):
            mistake()


def test_a_conversation_is_read_as_its_template_writes_it_with_thinking_off(model):
    asked, replied = [{"role": "user", "content": "Who?"}], [{"role": "assistant", "content": "It is"}]
    open_turn, closed = model.read([asked, asked + replied])
    assert open_turn.text == "<s>[user] Who?</s>[assistant]" and open_turn.token_ids.count(0) == 1
    assert closed.text == open_turn.text + " It is</s>"
    (written,) = model.generate([asked + replied], 2)
    assert list(written.prompt_ids) == closed.token_ids[:-1]


def test_token_ids_of_any_kind_are_read_as_the_text_is(model):
    (expected,) = model.read([TEXT], [1])
    for found in model.read([expected.token_ids, np.array(expected.token_ids), torch.tensor(expected.token_ids)], 1):
        assert found.states[1] == pytest.approx(expected.states[1], abs=1e-4) and found.text == "<s>" + TEXT
    assert model.read([]) == [] and model.generate([]) == []
    assert pickle.loads(pickle.dumps(expected)).token_ids == expected.token_ids


def test_logits_are_kept_whole_or_for_chosen_tokens(model):
    expected = Reference(model.checkpoint.name).run(model.encode([TEXT])[0])[0].numpy()
    whole, some, none = model.read([Request(TEXT, logits=True), TEXT, Request(TEXT, logits=False)], logits=[9, 4])
    assert whole.logits == pytest.approx(expected, abs=1e-3) and none.logits is None
    assert some.logits == pytest.approx(expected[:, [9, 4]], abs=1e-3)
    (last,) = model.read([TEXT], 3, positions=-1, logits=np.array([9, 4]), log_probs=False)
    assert last.logits == pytest.approx(expected[-1:, [9, 4]], abs=1e-3)
    assert model.logit_lens(last.states[3], [9, 4]) == pytest.approx(last.logits, abs=1e-3)


@pytest.mark.parametrize("uses_tree", [True, False])
def test_log_probabilities_may_be_asked_for_some_tokens_alone(model, monkeypatch, uses_tree):
    monkeypatch.setattr(model.scheduler, "uses_tree", uses_tree)
    (whole,) = model.read([TEXT], 1)
    some, none = model.read([TEXT, Request(TEXT + " Paris", log_probs=False)], 1, positions=[2], log_probs=[0, -2])
    assert np.flatnonzero(~np.isnan(some.log_probs)).tolist() == [len(whole.tokens) - 2]
    assert some.log_probs[-2] == pytest.approx(whole.log_probs[-2], abs=1e-3) and np.isnan(none.log_probs).all()
    assert none.states[1] == pytest.approx(whole.states[1][[2]], abs=1e-3)


@pytest.mark.parametrize(("temperature", "top_k"), [(1, None), (2.5, None), (3, 4)])
def test_samples_follow_the_tempered_distribution(model, temperature, top_k):
    logits = torch.tensor(model.read([TEXT], positions=-1, logits=True)[0].logits[0]).double()
    top = logits.topk(top_k or len(logits))
    chances = (top.values / temperature).softmax(-1).numpy()
    written = model.generate([TEXT], 1, temperature=temperature, top_k=top_k, samples=3000)
    counts = Counter(each.token_ids[0] for each in written)
    common = [counts[token] for token in top.indices[:3].tolist()]
    assert chisquare([*common, 3000 - sum(common)], 3000 * np.array([*chances[:3], chances[3:].sum()])).pvalue > 1e-3
    assert set(counts) <= set(top.indices.tolist())
    assert written[0].log_probs == pytest.approx([logits.log_softmax(-1)[written[0].token_ids[0]].item()], abs=1e-3)


def test_a_sweeps_samples_differ_by_the_intervention_alone(model):
    faint = [Request(TEXT, [Add(1, 1e-6 * VECTOR)]) for _ in range(2)]
    plain, again, *steered = model.generate([TEXT, TEXT, *faint], 8, temperature=2, seed=5)
    assert [each.text for each in steered] == [plain.text] * 2 and again.text != plain.text


def test_each_way_of_stopping_is_named(model):
    (whole,) = model.generate([TEXT], 8)
    third = model.decode(whole.token_ids[2:3])
    by_text, by_function, by_end, by_context = model.generate(
        [
            Request(TEXT, stop=["never", third]),
            Request(TEXT, stop=lambda generation: len(generation.token_ids) == 2),
            Request(TEXT, forced=[7, model.tokenizer.eos_token_id, 7]),
            Request([5] * 253, forced=[5] * 9),
        ]
    )
    assert (whole.finish_reason, len(whole.token_ids)) == ("length", 8)
    assert (by_text.finish_reason, by_text.text) == ("stop", whole.text.partition(third)[0])
    assert (by_function.finish_reason, by_function.token_ids) == ("stop", whole.token_ids[:2])
    assert (by_end.finish_reason, by_end.text) == ("end", model.decode([7]))
    assert (by_context.finish_reason, len(by_context.token_ids)) == ("length", 3)


def test_a_text_that_nothing_looks_at_is_spelled_once(model, monkeypatch):
    stream, decode, spelled = model.stream([TEXT], 40), model.tokens.decode, []
    assert all(each.text == model.decode(each.token_ids) for (each,) in stream)
    monkeypatch.setattr(model.tokens, "decode", lambda ids: spelled.append(len(ids)) or decode(ids))
    (written,) = model.generate([TEXT], 40)
    assert spelled == [40] and written.text == stream.generations[0].text


def test_a_stream_steps_and_is_cancelled(model):
    texts = [TEXT, "Who?", "Where?"]
    expected, stream = model.generate(texts, 5, layers=1), model.stream(texts, 5, layers=1)
    first, second, third = stream.generations
    stream.cancel(third)
    assert set(stream.step()) == {first, second} and first.token_ids == expected[0].token_ids[:1]
    model.read(["Other work may come between two steps."])
    stream.step()
    stream.cancel(second)
    assert list(stream) == [[first]] * 3 and first.text == expected[0].text
    assert (second.finish_reason, second.token_ids, third.token_ids) == ("cancelled", expected[1].token_ids[:2], [])
    assert second.states[1] == pytest.approx(expected[1].states[1][:-3], abs=1e-3)
    abandoned = model.stream(texts, 5)
    abandoned.step()
    abandoned.cancel()
    assert abandoned.step() == []


def test_a_stream_goes_on_after_its_stop_function_raised(model):
    def stop(generation):
        if len(generation.token_ids) == 2 and not failed:
            failed.append(generation)
            raise KeyboardInterrupt

    texts, failed = [TEXT, "Who?"], []
    stream = model.stream(texts, 5, stop=stop)
    with pytest.raises(KeyboardInterrupt):
        stream.finish()
    for resumed, whole in zip(stream.finish(), model.generate(texts, 5), strict=True):
        assert resumed.token_ids == whole.token_ids and resumed.log_probs == pytest.approx(whole.log_probs, abs=1e-4)


@pytest.mark.parametrize("inside", ["watch", "stop"])
def test_a_generation_may_be_cancelled_inside_a_step(model, monkeypatch, inside):
    def cancel_the_second(*_):
        if len(first.token_ids) == 2 + (inside == "stop"):
            stream.cancel(second)

    monkeypatch.setattr(model.network, "capacity", Capacity(10_000, 1, 1, 500))
    stop, watch = (cancel_the_second if inside == name else None for name in ("stop", "watch"))
    stream = model.stream([Request(TEXT, stop=stop), "Who?"], 5, layers=[1], watch=watch)
    first, second = stream.generations
    stream.finish()
    (short,) = model.generate(["Who?"], 2, layers=[1])
    assert (first.finish_reason, second.finish_reason, second.text) == ("length", "cancelled", short.text)
    assert second.states[1] == pytest.approx(short.states[1], abs=1e-4)


def test_states_are_not_lost_when_memory_runs_out_as_they_are_fetched(model, monkeypatch):
    def run_out(_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    stream = model.stream([TEXT], 2, layers=[1])
    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
        patch.setattr("rivalry.engine.runners.fetch", run_out)
        stream.finish()
    assert np.array_equal(stream.finish()[0].states[1], model.generate([TEXT], 2, layers=[1])[0].states[1])


def test_a_loaded_model_with_an_offloaded_block_writes_the_same(llama, tmp_path):
    whole = Model(llama)
    parts = [
        "model.embed_tokens",
        "model.rotary_emb",
        "model.norm",
        "lm_head",
        *(f"model.layers.{n}" for n in range(4)),
    ]
    places = dict.fromkeys(parts, str(whole.module.device)) | {"model.layers.2": "disk"}
    loaded = AutoModelForCausalLM.from_pretrained(llama, device_map=places, offload_folder=tmp_path)
    offloaded = Model(loaded, tokenizer=whole.tokenizer)
    found, expected = (each.generate([TEXT], 5, [Add(1, VECTOR)])[0].log_probs for each in (offloaded, whole))
    assert found == pytest.approx(expected, abs=1e-4)
    with pytest.raises(RivalryError, match="offloaded"):
        offloaded.checkpoint.current_revision()


def test_the_calls_work_inside_inference_mode_and_after_it(llama):
    with torch.inference_mode():
        model = Model(llama)
        stream = model.stream([TEXT], 3, layers=1)
        stream.step()
        inside = model.attribute(TEXT, ([5], [9]), 1)
    assert len(list(stream)) == 2
    assert model.attribute(TEXT, ([5], [9]), 1).gradients[1] == pytest.approx(inside.gradients[1])


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda model: model.read(TEXT), "list of texts"),
        (lambda model: model.read([{"role": "user", "content": "Who?"}]), "one conversation"),
        (lambda model: model.read([None]), "A text is a string"),
        (lambda model: model.read([[]]), "has 0 tokens"),
        (lambda model: model.read([[5, 700]]), "700, which the model lacks"),
        (lambda model: model.read(["word " * 300]), "takes 1 to 256"),
        (lambda model: model.read(["x" * 10**8]), "100000000 characters"),
        (lambda model: model.read(["\ud800"]), "not valid Unicode"),
        (lambda model: model.read([[{"content": "Who?"}]]), '"role"'),
        (lambda model: model.read([TEXT], [4]), "no layer 4"),
        (lambda model: model.read([TEXT], [1.5]), "whole number"),
        (lambda model: model.read([TEXT], [1], positions=[99]), "no position 99"),
        (lambda model: model.read([TEXT], [1], positions=[True, False]), "whole number"),
        (lambda model: model.read([TEXT], interventions=[Add(1, VECTOR, [-99])]), "no position -99"),
        (lambda model: model.read([TEXT], interventions=[Add(4, VECTOR)]), "no layer 4"),
        (lambda model: model.read([TEXT], interventions=[Add(1, VECTOR[1:])]), "width 31"),
        (lambda model: model.read([TEXT], interventions=[Add(1, np.nan * VECTOR)]), "finite"),
        (lambda model: model.read([TEXT], interventions=[Add(1, np.eye(32))]), r"shape \[width\]"),
        (lambda model: model.read([TEXT], interventions=[VECTOR]), "an Add or a Clamp"),
        (lambda model: model.read([TEXT], interventions=[Clamp("my/saes", 1, 0)]), "load_sae"),
        (lambda model: model.generate([TEXT], 0), "max_tokens must be 1 or more"),
        (lambda model: model.generate([TEXT], samples=2), "temperature above 0"),
        (lambda model: model.generate([TEXT], temperature=-1), "0 or more"),
        (lambda model: model.generate([TEXT], stop=""), "stop takes"),
        (lambda model: model.attribute(TEXT, (" a", ""), 1), "Each answer must have"),
    ],
)
def test_a_mistake_is_named(model, use, cause):
    with pytest.raises(RivalryError, match=cause):
        use(model)
