"""The engine's calls equal plain transformers with hooks. They need neither SAELens nor, mostly, a network."""

from dataclasses import dataclass

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import Reference

from rivalry import Add, Clamp, Model, Request
from rivalry.engine.capacity import Capacity

TEXTS = [
    "Q: What is the capital of France?\nA:",
    "Q: What is the capital of Burkina Faso?\nA: It is",
    "Q: What is the capital",  # the opening of another
    "Zoë's café",
]
SMALL = Capacity(tokens_per_tree=120, tokens_per_pass=7, logit_rows=2, scores_at_once=500)


@dataclass(eq=False)
class ReluSae:
    """The least that the engine asks of an SAE."""

    layer: int
    decoder: np.ndarray

    def __post_init__(self):
        self.n_features, self.width = self.decoder.shape

    def clamp(self, states, rows, features, values):
        rows, values = rows.to(states.device), values.to(states.device)
        directions = torch.as_tensor(self.decoder)[features].to(states.device)
        return states.index_add(0, rows, (values - (states[rows] * directions).sum(-1).relu())[:, None] * directions)

    def by_hand(self, **values):
        def change(states):
            decoder = torch.as_tensor(self.decoder)
            before = (states @ decoder.T).relu()
            after = before.clone()
            after[:, [int(name[1:]) for name in values]] = torch.tensor(list(values.values()))
            return after @ decoder + (states - before @ decoder)

        return change


def trials(model, length, size=4.0):
    """Lists of interventions, each with the same as the reference's edits, for a text of `length` tokens."""
    generator, last = torch.Generator().manual_seed(0), model.depth - 1
    units = torch.nn.functional.normalize(torch.randn(10, model.width, generator=generator))
    u, v = size * units[:2]
    sae, end = ReluSae(last // 2, units[2:].numpy()), length - 1
    return [
        ([], []),
        ([Add(0, u, positions=[2, 3])], [(0, [2, 3], u.add)]),
        ([Add(last, v.numpy())], [(last, None, v.add)]),
        ([Clamp(sae, 1, 0), Clamp(sae, 2, size)], [(sae.layer, None, sae.by_hand(f1=0.0, f2=size))]),
        (
            [Add(last - 1, v, slice(-2, None)), Add(sae.layer, u, -1), Clamp(sae, 3, size, [-1]), Add(0, v, [1])],
            [
                (last - 1, range(end - 1, 10**6), v.add),
                (sae.layer, [end], u.add),
                (sae.layer, [end], sae.by_hand(f3=size)),
                (0, [1], v.add),
            ],
        ),
    ]


def sweep(model, texts, size=4.0, only=slice(None)):
    cases = [(text, *trial) for text in texts for trial in trials(model, len(model.encode([text])[0]), size)[only]]
    return [Request(text, interventions) for text, interventions, _ in cases], [edits for *_, edits in cases]


def assert_close(found, expected, share=1e-3):
    found, expected = np.asarray(found), expected.detach().numpy()
    assert found.shape == expected.shape
    assert (np.linalg.norm(found - expected, axis=-1) <= share * np.linalg.norm(expected, axis=-1) + 1e-6).all()


def assert_reads_as_reference(model, reference, texts, **options):
    requests, all_edits = sweep(model, texts, **options)
    whole = model.read(requests, range(model.depth))
    early = model.read(requests, [model.depth // 2, 0], positions=[-1, 1], log_probs=False)
    for request, edits, reading, partial in zip(requests, all_edits, whole, early, strict=True):
        ids = reference.tokenizer(request.text)["input_ids"]
        logits, states = reference.run(ids, edits)
        assert reading.token_ids == ids and np.isnan(reading.log_probs[0])
        expected = logits[:-1].log_softmax(-1)[range(len(ids) - 1), ids[1:]]
        assert reading.log_probs[1:] == pytest.approx(expected.numpy(), abs=5e-3)
        for layer, state in enumerate(states):
            assert_close(reading.states[layer], state[0])
        for layer, state in partial.states.items():
            assert_close(state, states[layer][0, [-1, 1]])


def assert_writes_as_reference(model, reference, texts, count=4, **options):
    requests, all_edits = sweep(model, texts, **options)
    written = model.generate(requests, count, layers=[model.depth - 2])
    for edits, each in zip(all_edits, written, strict=True):
        assert each.token_ids == reference.write(each.prompt_ids, count, edits)
        logits, states = reference.run([*each.prompt_ids, *each.token_ids[:-1]], edits)
        expected = logits[len(each.prompt_ids) - 1 :].log_softmax(-1).amax(-1)
        assert each.log_probs == pytest.approx(expected.tolist(), abs=5e-3)
        assert each.text == reference.tokenizer.decode(each.token_ids, skip_special_tokens=True)
        assert_close(each.states[model.depth - 2], states[-2][0])
    assert len({each.text for each in written}) > len(texts)


def assert_gradients_equal_autograd(model, reference, text, answers, size=4.0):
    (ids,) = model.encode([text])
    interventions, edits = trials(model, len(ids), size)[-1]
    layers = [model.depth - 1, 0, model.depth // 2]
    found = model.attribute(text, answers, layers, interventions)
    lead, expected = 0, 0
    for sign, answer in zip((1, -1), answers, strict=True):
        said = reference.tokenizer(answer, add_special_tokens=False)["input_ids"] if isinstance(answer, str) else answer
        logits, states = reference.run([*ids, *said], edits, gradients=True)
        score = sign * logits[len(ids) - 1 : -1].log_softmax(-1)[range(len(said)), said].sum()
        gradients = torch.autograd.grad(score, [states[layer] for layer in layers])
        lead, expected = lead + score.item(), expected + torch.cat(gradients)[:, : len(ids)]
    assert found.lead == pytest.approx(lead, abs=5e-3)
    for layer, gradient in zip(layers, expected, strict=True):
        assert_close(found.gradients[layer].ravel(), gradient.ravel(), 2e-3)
        assert_close(found.states[layer], states[layer][0, : len(ids)])


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_family_equals_plain_transformers(family, tmp_path):
    model, reference = Model(tiny.save_model(tmp_path, family), dtype="float32"), Reference(tmp_path)
    assert model.scheduler.can_cut_tree == (family not in tiny.WITHOUT_TREES)
    assert model.scheduler.uses_tree or model.scheduler.can_cache
    assert_reads_as_reference(model, reference, TEXTS)
    assert_writes_as_reference(model, reference, TEXTS[::2])
    assert_gradients_equal_autograd(model, reference, TEXTS[0], (" Burkina Faso", " Peru"))
    assert_gradients_equal_autograd(model, reference, TEXTS[0], ([5], [9]))


def long_text(characters):
    return " ".join(fact["question"] for fact in tiny.raw_facts()[::7])[:characters]


@pytest.mark.parametrize(
    ("family", "changes"), [("llama", {}), ("gemma3_text", {"sliding_window": 700}), ("lfm2", {})], ids=str
)
def test_texts_of_thousands_of_tokens(tmp_path, family, changes):
    tiny.save_model(tmp_path, family, max_position_embeddings=4096, initializer_range=0.1, **changes)
    model, reference, text = Model(tmp_path), Reference(tmp_path), long_text(11000)
    reference.model.set_attn_implementation("sdpa")  # eager takes half a minute here
    assert len(model.encode([text])[0]) > 2500
    assert_reads_as_reference(model, reference, [text], only=slice(0, 5, 4))
    assert_writes_as_reference(model, reference, [text], count=2, only=slice(0, 5, 4))


@pytest.mark.parametrize("family", ["gemma2", "gemma3_text", "mistral", "phi3"])
@pytest.mark.parametrize("in_a_tree", [True, False])
def test_texts_past_a_sliding_window(tmp_path, family, in_a_tree):
    model, reference = Model(tiny.save_model(tmp_path, family, sliding_window=6)), Reference(tmp_path)
    assert model.network.longest_in_a_tree > 6
    model.scheduler.uses_tree = in_a_tree
    assert_reads_as_reference(model, reference, TEXTS[:2])
    assert_writes_as_reference(model, reference, TEXTS[1:2])


@pytest.mark.parametrize("in_a_tree", [True, False])
def test_a_rotation_that_changes_with_length(tmp_path, in_a_tree):
    factors = {"short_factor": [1.0] * 4, "long_factor": [1.0, 2.0, 4.0, 8.0]}
    rope = {"rope_type": "longrope", "rope_theta": 10000.0, "original_max_position_embeddings": 22} | factors
    model = Model(tiny.save_model(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=22))
    model.scheduler.uses_tree = in_a_tree
    assert_reads_as_reference(model, Reference(tmp_path), ["Who? Who?", "Who? " * 12])


def test_blocks_that_share_their_keys_are_steered_exactly(tmp_path):
    model = Model(tiny.save_model(tmp_path, "gemma4_text", num_kv_shared_layers=2))
    assert_reads_as_reference(model, Reference(tmp_path), TEXTS[:2])
    assert_writes_as_reference(model, Reference(tmp_path), TEXTS[:1])


def test_real_model_equals_plain_transformers(real):
    model, reference = real
    text = "The capital of Australia is"
    assert_reads_as_reference(model, reference, [text], size=150.0)
    assert_writes_as_reference(model, reference, [text], count=2, size=150.0)
    assert_gradients_equal_autograd(model, reference, text, (" Canberra", " Sydney"), size=30.0)


def test_small_trees_and_passes_change_nothing(llama):
    model = Model(llama)
    model.network.capacity = SMALL
    assert_reads_as_reference(model, Reference(llama), TEXTS)
    assert_writes_as_reference(model, Reference(llama), TEXTS[:2])


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_work_goes_on_where_it_was_after_memory_runs_out(tmp_path, family):
    model, calls = Model(tiny.save_model(tmp_path, family)), []
    assert model.scheduler.can_cut_tree or model.scheduler.can_cache

    def run_out(head, inputs):
        calls.append(None)
        if len(calls) == 3:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.module.get_output_embeddings().register_forward_pre_hook(run_out)
    before = model.network.capacity
    assert_writes_as_reference(model, Reference(tmp_path), TEXTS[:1])
    assert model.network.capacity == before.halved()
    model.network.capacity, calls[:] = Capacity(120, 20, 2, 500), []
    assert_reads_as_reference(model, Reference(tmp_path), TEXTS)
    assert model.network.capacity.tokens_per_pass == 10


@pytest.fixture(scope="module")
def in_each_runner(llama):
    models = [Model(llama) for _ in range(3)]
    for model, cached in zip(models[1:], (True, False), strict=True):
        model.scheduler.uses_tree, model.scheduler.can_cache = False, cached
    return models


STEERING = st.lists(st.tuples(st.integers(0, tiny.DEPTH - 1), st.integers(0, 2), st.integers(-3, 3)), max_size=3)


@given(st.lists(st.tuples(st.lists(st.integers(2, 4), min_size=1, max_size=8), STEERING), min_size=1, max_size=12))
def test_any_steered_tree_equals_plain_passes(in_each_runner, cases):
    vectors = 3 * np.eye(tiny.WIDTH)
    adds = {each: Add(each[0], vectors[each[1]], slice(each[2], None, 2)) for _, some in cases for each in some}
    requests = [Request(ids, [adds[each] for each in some], forced=[2, 3]) for ids, some in cases]
    packed, cached, plain = (model.generate(requests, 3, layers=range(tiny.DEPTH)) for model in in_each_runner)
    for found, expected in zip(packed + cached, plain + plain, strict=True):
        assert found.log_probs == pytest.approx(expected.log_probs, abs=1e-2)
        for layer, states in expected.states.items():
            assert_close(found.states[layer], torch.tensor(states))


def tokens_through_each_block(model, work):
    counts = [0] * model.depth
    for layer, block in enumerate(model.network.blocks):

        def count(mlp, inputs, layer=layer):
            counts[layer] += inputs[0].shape[1]

        block.mlp.register_forward_pre_hook(count)
    work()
    return counts


def test_a_sweep_shares_all_before_it_and_stops_after_the_last_block_needed(llama):
    model, ids = Model(llama), list(range(2, 22))
    assert model.scheduler.can_cut_tree
    requests = [Request(ids, [Add(1, np.full(tiny.WIDTH, strength), positions=[-3])]) for strength in range(10)]
    counts = tokens_through_each_block(model, lambda: model.read([*requests, [*ids[:5], 99]], [2], log_probs=False))
    assert counts == [21, 21, 21 + 9 * 3, 0]
