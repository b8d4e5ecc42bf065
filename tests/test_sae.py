import json

import numpy as np
import pytest
import sae_lens
import tiny
import torch
from safetensors.torch import save_file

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


def test_sparsify_folder(tmp_path, checkpoint):
    folder = tmp_path / "layers.1"
    folder.mkdir()
    shapes = {"encoder.weight": (64, 32), "encoder.bias": (64,), "W_dec": (64, 32), "b_dec": (32,)}
    weights = {name: torch.randn(shape) for name, shape in shapes.items()}
    save_file(weights, folder / "sae.safetensors")
    (folder / "cfg.json").write_text(json.dumps({"d_in": 32, "num_latents": 64, "k": 4, "expansion_factor": 2}))
    before = (torch.tensor(STATES) - weights["b_dec"]) @ weights["encoder.weight"].T + weights["encoder.bias"]
    expected = before * (before >= before.topk(4).values[:, -1:])
    assert SaeSource(tmp_path, checkpoint).load(1).measure(STATES)[0].toarray() == pytest.approx(
        expected.numpy(), abs=1e-3
    )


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


def test_gemma_scopes_mlp_kind_is_refused(tmp_path, checkpoint):
    with pytest.raises(RivalryError, match="mlp"):
        SaeSource(tiny.save_gemma_scope(tmp_path / "gemma-scope-2b-pt-mlp", [1]), checkpoint)


def test_training_learns_a_sparse_code_at_any_scale(checkpoint):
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
