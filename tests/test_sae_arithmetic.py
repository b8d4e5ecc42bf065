"""Encoding, and editing a feature, against SAELens's own encode and decode."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from sae_lens import SAE, TrainingSAE
from sae_lens.registry import SAE_CLASS_REGISTRY, SAE_TRAINING_CLASS_REGISTRY

from rivalry import RivalryError, load_sae

WIDTH, FEATURES = 16, 40
STATES = torch.randn(12, WIDTH, generator=torch.Generator().manual_seed(0)) * torch.linspace(0.5, 6, 12)[:, None] + 1
ARCHITECTURES = [name for name in SAE_CLASS_REGISTRY if "transcoder" not in name and name != "temporal"]
NORMALISATIONS = ["none", "expected_average_only_in", "covariance_whitening", "layer_norm", "constant_norm_rescale"]
KINDS = [
    (architecture, normalisation, rescaled)
    for architecture in ARCHITECTURES
    for normalisation in (NORMALISATIONS if architecture != "befond" else ["none"])
    for rescaled in ([False, True] if "topk" in architecture else [False])
]


def random_sae(architecture="standard", normalisation="none", rescaled=False, kind=SAE, **metadata):
    """Its decoder rows differ in length, and no bias is zero."""
    config = {"architecture": architecture, "d_in": WIDTH, "d_sae": FEATURES, "k": 3, "block_size": 4}
    config |= {"normalize_activations": normalisation, "rescale_acts_by_decoder_norm": rescaled, "max_iterations": 4}
    torch.manual_seed(0)
    sae = kind.from_dict(config | {"matryoshka_widths": [8, FEATURES], "metadata": metadata})
    for name, weight in sae.named_parameters():
        if name != "noise_precision":
            weight.data += 0.1 * torch.rand_like(weight)
    sae.W_dec.data *= torch.linspace(0.3, 1.5, FEATURES)[:, None]
    return sae


def edited_by_saelens(sae, states, rows, features, values):
    activations = sae.encode(states)
    decoded = sae.decode(activations)
    sae.encode(states)  # each decode uses up the norms that an encode left
    return states + sae.decode(activations.index_put((rows, features), values)) - decoded


@pytest.mark.parametrize(("architecture", "normalisation", "rescaled"), KINDS)
def test_features_edits_and_gradients_equal_saelens(architecture, normalisation, rescaled, tmp_path):
    theirs = random_sae(architecture, normalisation, rescaled)
    sae = load_sae(theirs, 2)
    activations = theirs.encode(STATES).detach()
    error = (theirs.decode(activations) - STATES).square().sum().item()
    assert sae.encode(STATES) == pytest.approx(activations.numpy(), abs=1e-5)
    measured, health = sae.measure(STATES)
    assert measured.toarray() == pytest.approx(activations.numpy(), abs=1e-5)
    assert health.relative_error == pytest.approx(error / STATES.square().sum().item(), rel=1e-4)

    rows = torch.tensor([11, 3, 3, 7])
    features = activations[rows].abs().argsort(descending=True)[range(4), [0, 0, 1, -1]]
    values = torch.tensor([0.0, 0.0, 2.5, 4.0])
    assert activations[11, features[0]] != 0
    states = STATES.clone().requires_grad_()
    found, expected = (
        sae.clamp(states, rows, features, values),
        edited_by_saelens(theirs, states, rows, features, values),
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad((edited * STATES).sum(), states)[0] for edited in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)
    added = sae.encode(STATES)[11, features[0]] * sae.scales(STATES)[11] * sae.decoder[features[0]]
    assert added == pytest.approx((STATES - expected)[11].detach().numpy(), abs=1e-4)

    sae.save(tmp_path)
    for again in (load_sae(tmp_path), pickle.loads(pickle.dumps(sae))):
        assert np.array_equal(again.encode(STATES), sae.encode(STATES)) and again.fingerprint == sae.fingerprint


@pytest.mark.parametrize("architecture", SAE_TRAINING_CLASS_REGISTRY)
def test_an_sae_in_training_is_read_as_saelens_saves_it_for_inference(architecture, tmp_path):
    theirs = random_sae(architecture, rescaled=True, kind=TrainingSAE)
    before = copy.deepcopy(theirs.state_dict())
    found = load_sae(theirs, 0).encode(STATES)
    torch.testing.assert_close(theirs.state_dict(), before, atol=0, rtol=0)
    theirs.save_inference_model(tmp_path)
    assert found == pytest.approx(SAE.load_from_disk(tmp_path).encode(STATES).detach().numpy(), abs=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("model", "is_centred"), [("gpt2-small", True), (None, True), ("gemma-2-2b", False)])
def test_states_are_centred_where_transformerlens_centred_the_model(model, is_centred):
    theirs = random_sae(model_name=model, model_from_pretrained_kwargs={"center_writing_weights": True})
    shift = STATES.mean(1, keepdim=True) * is_centred
    edit = torch.tensor([4]), theirs.encode(STATES - shift)[4].argmax()[None], torch.zeros(1)
    expected = edited_by_saelens(theirs, STATES - shift, *edit) + shift
    torch.testing.assert_close(load_sae(theirs, 0).clamp(STATES, *edit), expected.detach())


def test_an_object_is_left_as_it_was(tmp_path):
    theirs = random_sae("topk", "layer_norm", rescaled=True).to(torch.bfloat16)
    weights, config, attributes = copy.deepcopy((theirs.state_dict(), theirs.cfg.to_dict(), set(vars(theirs))))
    random_state = torch.get_rng_state()
    with torch.inference_mode():
        sae = load_sae(theirs, 1)
    sae.with_gate("relu").measure(STATES)
    sae.save(tmp_path)
    sae.clamp(STATES.clone().requires_grad_(), torch.tensor([0]), torch.tensor([1]), torch.ones(1)).sum().backward()
    torch.testing.assert_close(theirs.state_dict(), weights, atol=0, rtol=0)
    assert theirs.cfg.to_dict() == config and set(vars(theirs)) == attributes
    assert all(weight.requires_grad and weight.grad is None for weight in theirs.parameters())
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_later_change_to_the_object_does_not_reach_the_copy():
    theirs = random_sae()
    sae = load_sae(theirs, 0)
    before = sae.encode(STATES)
    theirs.W_enc.data[3, 5] += 1
    assert np.array_equal(sae.encode(STATES), before) and load_sae(theirs, 0).fingerprint != sae.fingerprint


def test_states_of_any_type_and_shape():
    sae, states = load_sae(random_sae(), 0), STATES.bfloat16()
    expected = sae.encode(states.float())
    for given in (states, states.double().requires_grad_(), states.half().numpy(), states.tolist()):
        assert np.array_equal(sae.encode(given), expected)
    assert sae.encode(states.float().numpy()[::-1]) == pytest.approx(expected[::-1], abs=1e-5)
    assert sae.encode(states[0]).shape == (FEATURES,) and sae.encode(states[:0]).shape == (0, FEATURES)
    with pytest.raises(RivalryError, match=r"width 16, not \[16, 12\]"):
        sae.encode(states.T)


def test_a_feature_that_is_set_twice_keeps_the_last_value():
    sae = load_sae(random_sae(), 0)
    twice = sae.clamp(STATES, torch.tensor([11, -1]), torch.tensor([5, 5]), torch.tensor([9.0, 1.0]))
    assert torch.equal(twice, sae.clamp(STATES, torch.tensor([11]), torch.tensor([5]), torch.tensor([1.0])))
    assert torch.equal(twice[:11], STATES[:11])
    with pytest.raises(RivalryError, match="features 0 to 39, not -1"):
        sae.clamp(STATES, torch.tensor([0]), torch.tensor([-1]), torch.zeros(1))


def test_a_relu_gate_keeps_each_active_feature_and_is_saved(tmp_path):
    sae = load_sae(random_sae("topk", "layer_norm", rescaled=True), 0)
    own, relu = sae.encode(STATES), sae.with_gate("relu")
    assert relu.encode(STATES)[own > 0] == pytest.approx(own[own > 0], abs=1e-5)
    assert np.count_nonzero(relu.encode(STATES)) > 2 * np.count_nonzero(own)
    relu.save(tmp_path)
    assert np.array_equal(load_sae(tmp_path).encode(STATES), relu.encode(STATES))


@pytest.mark.parametrize("architecture", ["gated", "matching_pursuit", "befond"])
def test_a_relu_gate_needs_a_plain_encoder(architecture):
    with pytest.raises(RivalryError, match=f"{architecture}.*--gate own"):
        load_sae(random_sae(architecture), 0).with_gate("relu")


def test_saelens_is_imported_only_when_an_sae_is_loaded():
    code = "import sys, rivalry; rivalry.load_sae, rivalry.Sae, rivalry.Model; sys.exit('sae_lens' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_trainers_gradients_are_autograds_through_saelens(monkeypatch):
    from sae_lens import TopKTrainingSAE, TopKTrainingSAEConfig

    from rivalry.sae import training

    monkeypatch.setattr(training, "fast_in_bfloat16", lambda _: False)
    torch.manual_seed(0)
    sae, states = TopKTrainingSAE(TopKTrainingSAEConfig(d_in=12, d_sae=40, k=24)), torch.randn(30, 12)
    weights = [sae.W_enc, sae.b_enc, sae.W_dec, sae.b_dec]
    for weight in weights:
        weight.data.normal_()
    expected = torch.autograd.grad((sae.decode(sae.encode(states)) - states).square().sum(1).mean(), weights)
    found = training.gradients(states, 24, sae.W_enc.data.T, *(weight.data for weight in weights[1:]))
    torch.testing.assert_close([found[0].T, *found[1:]], list(expected), rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("rescaled", [False, True])
def test_a_plain_topk_sae_runs_without_saelens_under_the_same_fingerprint(rescaled, tmp_path, monkeypatch):
    theirs = random_sae("topk", rescaled=rescaled)
    load_sae(theirs, 2).save(tmp_path)
    code = "import sys, rivalry; print(rivalry.load_sae(sys.argv[1]).fingerprint); assert 'sae_lens' not in sys.modules"
    printed = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True, check=True).stdout
    monkeypatch.setattr("rivalry.sae.sae.is_plain_topk", lambda _: False)
    assert printed.strip() == load_sae(theirs, 2).fingerprint
