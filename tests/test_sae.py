import json
import shutil

import numpy as np
import published
import pytest
import sae_lens
import tiny
import torch
from sae_lens.loading.pretrained_sae_loaders import sparsify_disk_loader

from rivalry import RivalryError, load_sae
from rivalry.cli import main
from rivalry.engine.checkpoint import find_checkpoint
from rivalry.inputs.sae_corpus import reserve
from rivalry.questions.table import Question
from rivalry.sae.sources import SaeSource
from rivalry.sae.training import train_topk

STATES = np.random.default_rng(0).normal(1, 3, size=(50, tiny.WIDTH)).astype(np.float32)


@pytest.fixture
def checkpoint(llama):
    return find_checkpoint(llama)


def saelens_sae(hook, width=tiny.WIDTH, **metadata):
    config = sae_lens.StandardSAEConfig(d_in=width, d_sae=64)
    for name, value in (metadata | {"hook_name": hook}).items():
        config.metadata[name] = value
    return sae_lens.StandardSAE(config)


@pytest.mark.parametrize("gate", ["own", "relu"])
def test_gemma_scope_files_match_direct_numpy(tmp_path, checkpoint, gate):
    dictionary = SaeSource(tiny.save_gemma_scope(tmp_path, [2]), checkpoint).load(2, gate)
    weights = dict(np.load(next(tmp_path.rglob("params.npz"))))
    before = STATES @ weights["W_enc"] + weights["b_enc"]
    expected = before * (before > (weights["threshold"] if gate == "own" else 0))
    error = np.square(expected @ weights["W_dec"] + weights["b_dec"] - STATES).sum()
    features, health = dictionary.measure(STATES)
    assert features.toarray() == pytest.approx(expected, abs=1e-4)
    assert health.unexplained_variance == pytest.approx(error / STATES.var(axis=0).sum() / 50, rel=1e-4)
    assert health.active_per_prompt == (expected > 0).sum() / 50 and dictionary.needs_bos


@pytest.mark.parametrize("name", ["layers.1", "h.1", "transformer.h.1", "layers.1/seed0"])
@pytest.mark.parametrize("signed", [False, True])
def test_a_sparsify_folder_equals_saelens_reading_of_it(tmp_path, name, signed):
    published.sparsify(tmp_path / "saes" / name, signed=signed)
    known = shutil.copytree(tmp_path / "saes" / name, tmp_path / "layers.1")
    theirs = sae_lens.SAE.load_from_disk(known, dtype="float32", converter=sparsify_disk_loader)
    sae = load_sae(tmp_path / "saes")
    assert sae.layer == 1 and sae.fingerprint == load_sae(theirs).fingerprint
    assert sae.encode(STATES) == pytest.approx(theirs.encode(torch.tensor(STATES)).detach().numpy(), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "config", "cause"),
    [
        ("h.1.mlp", {}, "reads h.1.mlp"),
        ("layers.1.input_layernorm", {}, "reads layers.1.input_layernorm"),
        ("layers.1", {"transcode": True}, "is a transcoder"),
        ("layers.1", {"activation": "groupmax"}, "groupmax"),
    ],
)
def test_other_kinds_of_sparsify_folder_are_refused(tmp_path, name, config, cause):
    published.sparsify(tmp_path / name, **config)
    with pytest.raises(RivalryError, match=cause):
        load_sae(tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_resid_pre_reads_the_block_before_and_centred_weights_are_honoured(tmp_path, checkpoint):
    sae = saelens_sae("blocks.2.hook_resid_pre", model_from_pretrained_kwargs={"center_writing_weights": True})
    sae.save_model(tmp_path)
    source = SaeSource(tmp_path, checkpoint)
    expected = sae.encode(torch.tensor(STATES - STATES.mean(axis=1, keepdims=True))).detach().numpy()
    assert list(source.ids) == [1] and source.load(1).measure(STATES)[0].toarray() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("hook", "width", "layers", "cause"),
    [
        ("blocks.1.hook_resid_post", 48, None, "takes width 48.*has width 32"),
        ("blocks.9.hook_resid_post", 32, None, "for layer 9.*layers 0 to 3"),
        ("blocks.1.hook_resid_post", 32, [2], "no SAE for the output of block 2. It has 1"),
        ("blocks.1.hook_mlp_out", 32, None, "reads blocks.1.hook_mlp_out"),
        ("model.layers.1.mlp", 32, None, "reads model.layers.1.mlp"),
    ],
)
def test_a_wrong_sae_is_refused_with_the_cause(tmp_path, checkpoint, hook, width, layers, cause):
    saelens_sae(hook, width).save_model(tmp_path)
    with pytest.raises(RivalryError, match=cause):
        SaeSource(tmp_path, checkpoint, layers).check("own")


def test_objects_alone_in_a_list_or_by_layer(tmp_path, checkpoint):
    first, second, unplaced = (saelens_sae(hook) for hook in ("blocks.0.hook_resid_post", "model.layers.2", None))
    listed = SaeSource([second, load_sae(first)], checkpoint)
    assert list(listed.ids) == [0, 2] and listed.name == "SAELens blocks.0.hook_resid_post standard and 1 more"
    for layer in listed.ids:
        listed.load(layer).save(tmp_path)
    assert SaeSource(tmp_path, checkpoint).fingerprint == listed.fingerprint
    assert SaeSource({0: first, 2: tmp_path}, checkpoint).fingerprint == listed.fingerprint
    assert list(SaeSource({1: unplaced, 3: unplaced}, checkpoint).ids) == [1, 3]
    assert SaeSource(unplaced, checkpoint, [3]).load(3).layer == 3
    for source, cause in [
        (unplaced, "gives a layer"),
        ([first, first], "both for layer 0"),
        ({1: first}, "no SAE for the output of block 1"),
        ({"one": first}, "block's number"),
        ([], "a SAELens object, not"),
        (torch.nn.Linear(2, 2), "a SAELens object, not Linear"),
        (saelens_sae("blocks.0.hook_resid_post", model_name="gpt2-small"), "trained on gpt2-small"),
    ]:
        with pytest.raises(RivalryError, match=cause):
            SaeSource(source, checkpoint)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_fingerprint_follows_all_that_changes_the_features(tmp_path, checkpoint):
    saelens_sae("blocks.1.hook_resid_post").save_model(tmp_path)
    config = json.loads((tmp_path / "cfg.json").read_text())
    source = SaeSource(tmp_path, checkpoint)
    found = {source.fingerprint}
    (tmp_path / "cfg.json").write_text(json.dumps(config, indent=1))
    assert source.load(1).layer == 1
    for change in [
        {"apply_b_dec_to_input": False},
        {"normalize_activations": "layer_norm"},
        {"metadata": config["metadata"] | {"prepend_bos": True}},
        {"metadata": config["metadata"] | {"model_from_pretrained_kwargs": {"center_writing_weights": True}}},
    ]:
        (tmp_path / "cfg.json").write_text(json.dumps(config | change))
        found.add(SaeSource(tmp_path, checkpoint).fingerprint)
        with pytest.raises(RivalryError, match="changed while it was in use"):
            source.load(1)
    assert len(found) == 5


def test_a_relu_gate_on_a_gated_sae_is_refused_before_the_model_runs(tmp_path, llama, monkeypatch, capsys):
    sae_lens.GatedSAE(sae_lens.GatedSAEConfig(tiny.WIDTH, 64)).save_model(tmp_path / "layer_1")
    monkeypatch.delattr("rivalry.inputs.inputs.make_workers")
    options = ["--model", str(llama), "--sae", str(tmp_path / "layer_1"), "--gate", "relu"]
    for command in (["sae", "check"], ["study", "--out", str(tmp_path / "run")]):
        assert main([*command, *options]) == 2 and "Use --gate own" in capsys.readouterr().err


def test_training_learns_a_sparse_code_at_any_scale():
    random = np.random.default_rng(0)
    code = random.uniform(1, 2, (3000, 24)) * (random.random((3000, 24)) < 0.1)
    states = torch.tensor(40 * code @ random.normal(size=(24, tiny.WIDTH)) + 300, dtype=torch.float32)
    states[0] *= 100  # an attention sink
    sae = train_topk(states[:2500], torch.zeros(2500, dtype=torch.bool), 64, 6, 400, "cpu")
    health = load_sae(sae, 0).measure(states[2500:].numpy())[1]
    assert health.unexplained_variance < 0.15 and health.active_per_prompt <= 6


def test_a_small_file_is_topped_up_with_facts_that_it_does_not_ask():
    own = [Question(fact.text.upper()) for fact in tiny.facts()[::2]]
    corpus = reserve(own, 1500).questions
    reserved = [question for question in corpus if question in own]
    measured = {question.key for question in own} - {question.key for question in reserved}
    assert len(corpus) == 1500 and len(reserved) == pytest.approx(len(own) / 4, abs=3)
    assert measured.isdisjoint(question.key for question in corpus)


def test_train_on_a_text_then_check(llama, tmp_path, capsys):
    (tmp_path / "corpus.txt").write_text("\n".join(fact.text for fact in tiny.facts()[::20]))
    shared = ["--model", str(llama), "--layers", "0,2"]
    train = [
        "sae",
        "train",
        *shared,
        "--corpus",
        str(tmp_path / "corpus.txt"),
        "--sae-width",
        "64",
        "--sae-steps",
        "20",
    ]
    assert main([*train, "--out", str(tmp_path / "saes")]) == 0
    trained = capsys.readouterr().out
    assert main(["sae", "check", *shared, "--sae", str(tmp_path / "saes")]) == 0
    assert "unexplained_variance" in trained and trained.startswith(capsys.readouterr().out)
    assert sae_lens.SAE.load_from_disk(tmp_path / "saes/layer_2").cfg.metadata.hook_name == "blocks.2.hook_resid_post"
    assert main([*train, "--sae-k", "8", "--out", str(tmp_path / "saes")]) == 2
    assert "holds SAEs of another k" in capsys.readouterr().err
