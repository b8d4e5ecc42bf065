"""Published SAEs, with no download: SAELens's list, and random weights in the Hub's cache."""

import re
import shutil
import stat
from collections import Counter
from dataclasses import replace

import huggingface_hub
import numpy as np
import published
import pytest
import sae_lens
import torch
from sae_lens.loading import pretrained_sae_loaders as loaders
from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory
from transformers import AutoConfig

from rivalry import RivalryError, load_sae
from rivalry.engine.checkpoint import find_checkpoint
from rivalry.sae import hub as hub_module
from rivalry.sae.sources import SaeSource
from rivalry.settings.study import PAPER

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sae_lens")
RELEASES = get_pretrained_saes_directory()
STATES = torch.randn(20, published.WIDTH, generator=torch.Generator().manual_seed(0)) * 3 + 1


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """An offline Hub. Given a repository's name, it returns the folder of its files in the cache."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    # SAELens has the real sizes of some releases built in, and asks the Hub for those of others.
    sizes, defaults = {"d_in": published.WIDTH, "d_sae": published.FEATURES}, loaders.handle_config_defaulting
    monkeypatch.setattr("sae_lens.saes.sae.handle_config_defaulting", lambda config: defaults(config | sizes))
    monkeypatch.setattr(loaders, "get_safetensors_tensor_shapes", lambda *_: {"w_enc": list(sizes.values())})

    def snapshot(repository, kind=None, commit=None):
        root, commit = tmp_path / "hub" / f"{kind or 'model'}s--{repository.replace('/', '--')}", commit or "a" * 40
        (root / "refs").mkdir(parents=True, exist_ok=True)
        (root / "refs/main").write_text(commit)
        return root / "snapshots" / commit

    return snapshot


@pytest.fixture(scope="module")
def model(llama):
    tiny = find_checkpoint(llama)

    def described(name, model_type, **config):
        return replace(tiny, name=name, config=AutoConfig.for_model(model_type, **config))

    return described


def documented_choice(release):
    """docs/saes.md's rule, with each SAE's layer taken from its path or id. Empty where none reads a block's output."""
    kinds = r"transcoder|clt|temporal|mlp|[-_.]att|\battn|hook.z|resid.mid|embedding|LX[AM]-"
    by_layer = {}
    for name, path in release.saes_map.items():
        if not re.search(kinds, f"{release.repo_id}/{path}/{name}"):
            layer = int(re.search(r"(?:blocks\.|layer_?|^l)(\d+)", name)[1]) - ("resid_pre" in name)
            l0 = release.expected_l0[name] or int([1000, *re.findall(r"average_l0_(\d+)", path)][-1])
            by_layer.setdefault(layer, []).append((("step" in name, "16k" not in name, abs(l0 - 71)), name))
    return {layer: min(saes, key=lambda sae: sae[0])[1] for layer, saes in sorted(by_layer.items()) if layer >= 0}


def test_every_release_picks_the_documented_saes_or_is_refused_with_the_cause(model, monkeypatch):
    monkeypatch.delattr(sae_lens.SAE, "from_pretrained")
    causes = {
        "transcoder|clt": "is a transcoder",
        "temporal": "is a temporal SAE",
        "mlp|lxm": "reads an MLP",
        "att|hook-z|lxa": "reads attention",
        "resid-mid": "reads the middle of a block",
    }
    outcomes = Counter()
    for title, release in RELEASES.items():
        own_model = model(release.model, "llama", num_hidden_layers=80)
        if expected := documented_choice(release):
            assert SaeSource(title, own_model, list(expected)).ids == expected, title
            default = SaeSource(title, own_model).ids
            assert default.items() <= expected.items() and min(len(expected), 7) <= len(default) <= 13, title
        else:
            cause = next(cause for kind, cause in causes.items() if re.search(kind, title))
            with pytest.raises(RivalryError, match=f"of {re.escape(title)} can't be used: it {cause}"):
                SaeSource(title, own_model)
        outcomes[bool(expected)] += 1
    assert outcomes[True] >= 85 and outcomes[False] >= 87


def test_choices_that_can_be_read_off_the_list(model):
    gemma_2, gemma_3 = model("g", "gemma2"), model("g", "gemma3_text")
    assert SaeSource("gemma-scope-2-1b-pt-res", gemma_3, [13]).ids == {13: "layer_13_width_16k_l0_medium"}
    assert SaeSource("gpt2-small-res-jb", model("g", "gpt2"), [5]).ids == {5: "blocks.6.hook_resid_pre"}
    paper = SaeSource(PAPER["sae"], gemma_2, ids=PAPER["sae_ids"])
    assert list(paper.ids) == list(range(0, 26, 2)) and paper.ids[10] == "layer_10/width_16k/average_l0_77"
    assert paper.neuronpedia_page(10) == "https://neuronpedia.org/gemma-2-2b/10-gemmascope-res-16k"
    assert not any((paper.neuronpedia_page(layer) or "").endswith("-res-16k") for layer in (0, 2, 4, 14))
    with pytest.raises(RivalryError, match="Did you mean gpt2-small-res-jb"):
        load_sae("gpt2-small-resjb")
    with pytest.raises(RivalryError, match="several layers.*layer=0"):
        load_sae("gpt2-small-res-jb")
    with pytest.raises(RivalryError, match="reads the embedding"):
        load_sae("gpt2-small-res-jb", id="blocks.0.hook_resid_pre")
    with pytest.raises(RivalryError, match="Can't load the SAE blocks.4.hook_resid_pre of gpt2-small-res-jb"):
        load_sae("gpt2-small-res-jb", 3)


def publish(hub, title, layer, **config):
    """Writes the SAEs of a layer where the release has them, and returns the repository's folder."""
    release, chosen = RELEASES[title], documented_choice(RELEASES[title])[layer]
    folder = hub(release.repo_id, release.repo_type, (release.config_overrides or {}).get("revision"))
    for name, path in release.saes_map.items():
        if re.findall(r"\d+", name)[:1] == re.findall(r"\d+", chosen)[:1] and "embedding" not in name:
            getattr(published, release.conversion_func or "sae_lens")(folder / path, layer, **config)
    return folder, chosen


DOWNLOADS = [
    ("gpt2-small-res-jb", 3, {}),
    ("gpt2-small-res-jb-feature-splitting", 7, {}),
    ("mistral-7b-res-wg", 7, {"model": "mistral-7b", "normalize_activations": True}),
    ("gemma-2b-res-jb", 12, {"hook_point": "blocks.12.hook_resid_post", "normalize_activations": True}),
    ("gemma-scope-2b-pt-res", 12, {}),
    ("gemma-scope-2-1b-pt-res", 13, {}),
    ("llama_scope_lxr_8x", 4, {}),
    ("llama_scope_r1_distill", 4, {}),
    ("sae_bench_pythia70m_sweep_topk_ctx128_0730", 4, {}),
    ("deepseek-r1-distill-llama-8b-qresearch", 19, {}),
    ("goodfire-llama-3.1-8b-instruct", 19, {}),
    ("qwen-scope-3-1.7b-base-w32k-l50", 2, {}),
    ("gemma-2-2b-res-befond-50m", 12, {}),
]


def test_every_loader_of_an_accepted_release_has_a_download_here():
    accepted = {release.conversion_func for release in RELEASES.values() if documented_choice(release)}
    assert accepted == {RELEASES[title].conversion_func for title, *_ in DOWNLOADS}


@pytest.mark.parametrize(("title", "layer", "config"), DOWNLOADS, ids=[title for title, *_ in DOWNLOADS])
def test_a_release_its_downloads_and_a_saved_copy_give_saelens_features(hub, tmp_path, title, layer, config):
    cached, chosen = publish(hub, title, layer, **config)
    states = STATES - STATES.mean(1, keepdim=True) if title.startswith("gpt2") else STATES
    theirs = sae_lens.SAE.from_pretrained(title, chosen)
    expected = theirs.encode(states).detach().numpy()
    assert np.count_nonzero(expected) > len(STATES)
    repository = RELEASES[title].repo_id
    load_sae(title, layer).save(tmp_path / "copy")
    sources = [title, theirs, cached, tmp_path / "copy"]
    for name in [repository, title] if "qwen" in title else [repository, title, "renamed"]:
        sources.append(shutil.copytree(cached, tmp_path / "downloads" / name))
    saes = [load_sae(source, layer) for source in sources] + [load_sae(repository, id=RELEASES[title].saes_map[chosen])]
    for source, sae in zip([*sources, repository], saes, strict=True):
        assert sae.encode(STATES) == pytest.approx(expected, rel=1e-4, abs=1e-4), source
    assert len({sae.fingerprint for sae in saes}) == 1


def test_a_renamed_download_that_fits_several_releases_is_refused(hub, tmp_path):
    shutil.copytree(publish(hub, "qwen-scope-3-1.7b-base-w32k-l50", 2)[0], tmp_path / "saes")
    with pytest.raises(RivalryError, match="fits several releases.*qwen-scope-3-1.7b-base-w32k-l100"):
        load_sae(tmp_path / "saes")


def test_a_folder_that_only_shares_a_published_name_keeps_its_own_settings(tmp_path):
    published.sae_lens(place := tmp_path / "blocks.4.hook_resid_pre", 3, model_from_pretrained_kwargs={})
    expected = sae_lens.SAE.load_from_disk(place).encode(STATES).detach().numpy()
    assert load_sae(tmp_path).encode(STATES) == pytest.approx(expected, abs=1e-4)


def test_copies_of_an_sae_from_saelens_5_stay_centred_and_readable(tmp_path):
    centring = {"model_from_pretrained_kwargs": {"center_writing_weights": True}}
    published.sae_lens(tmp_path / "old", 3, sae_lens_version="5.10.5", **centring)
    theirs = sae_lens.SAE.load_from_disk(tmp_path / "old")
    theirs.save_model(tmp_path / "format-1")  # as a detector of that format stored it
    load_sae(tmp_path / "old").save(tmp_path / "copy")
    expected = theirs.encode(STATES - STATES.mean(1, keepdim=True)).detach().numpy()
    for folder in ("old", "format-1", "copy"):
        assert load_sae(tmp_path / folder).encode(STATES) == pytest.approx(expected, abs=1e-4)
    assert sae_lens.SAE.load_from_disk(tmp_path / "copy/layer_3").cfg.metadata.to_dict().items() >= centring.items()
    (tmp_path / "plain").touch()
    assert len({stat.S_IMODE(file.stat().st_mode) for file in [tmp_path / "plain", *tmp_path.glob("copy/*/*")]}) == 1


@pytest.mark.parametrize(
    ("path", "write", "cause"),
    [
        ("gemma-scope-2b-pt-mlp/layer_1/width_16k/average_l0_50", published.gemma_2, "reads an MLP"),
        ("gemma-scope-2b-pt-transcoders/layer_1/width_16k/average_l0_65", published.gemma_2, "is a transcoder"),
        ("x/mlp_out/layer_1_width_16k_l0_big", lambda *at: published.gemma_3(*at, "mlp.output"), "reads model.*mlp"),
        ("x/Llama3_1-8B-Base-L1A-8x", published.llama_scope, "reads attention"),
    ],
)
def test_a_download_of_another_kind_is_refused(tmp_path, path, write, cause):
    write(tmp_path / path, 1)
    with pytest.raises(RivalryError, match=f"can't be used: it {cause}"):
        load_sae(tmp_path)


def test_a_hub_repository_downloads_only_the_chosen_weights(hub, tmp_path, monkeypatch):
    folder, fetched = hub("someone/saes"), []
    for name in ("h.1", "h.2", "h.2.mlp"):
        published.sparsify(folder / name)
    published.sae_lens(folder / "wide/third", 3)
    monkeypatch.setattr(hub_module, "hf_hub_download", lambda _, file, revision: fetched.append((file, revision)))
    assert load_sae("someone/saes", 2).fingerprint == load_sae(folder / "h.2").fingerprint
    assert load_sae("someone/saes", id="wide/third").layer == 3
    assert fetched == [("h.2/sae.safetensors", folder.name), ("wide/third/sae_weights.safetensors", folder.name)]
    with pytest.raises(RivalryError, match="someone/else is not a folder or a SAELens release, and the Hub"):
        load_sae("someone/else")


LLAMA_3 = {"vocab_size": 128_256}
ROPE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA_3_1 = LLAMA_3 | {"rope_parameters": ROPE | {"rope_theta": 5e5, "original_max_position_embeddings": 1024}}


@pytest.mark.parametrize(
    ("title", "name", "model_type", "config", "is_accepted"),
    [
        ("gpt2-small-res-jb", "openai-community/gpt2", "gpt2", {}, True),
        ("gpt2-small-res-jb", "lvwerra/gpt2-imdb", "gpt2", {}, True),
        ("gpt2-small-res-jb", "EleutherAI/pythia-160m", "gpt_neox", {"hidden_size": 768}, False),
        ("gpt2-small-res-jb", "distilbert/distilgpt2", "gpt2", {"n_layer": 6}, False),
        ("pythia-70m-deduped-res-sm", "EleutherAI/pythia-70m", "gpt_neox", {}, False),
        ("pythia-70m-deduped-res-sm", "/models/pythia-70m-sft", "gpt_neox", {}, True),
        ("gemma-scope-2b-pt-res", "google/gemma-2-2b-it", "gemma2", {}, True),
        ("gemma-scope-2b-pt-res", "/models/gemma-2b-tuned", "gemma2", {}, True),
        ("gemma-2b-res-jb", "google/gemma-3n-E2B", "gemma3n_text", {}, False),
        ("gemma-scope-2-4b-pt-res-all", "google/gemma-3-4b-it", "gemma3", {}, True),
        ("llama_scope_lxr_8x", "meta-llama/Llama-3.1-8B-Instruct", "llama", LLAMA_3_1, True),
        ("llama_scope_lxr_8x", "/models/llama3-8b-sft", "llama", LLAMA_3_1, True),
        ("llama_scope_r1_distill", "/models/mine", "llama", LLAMA_3_1, True),
        ("llama_scope_lxr_8x", "meta-llama/Meta-Llama-3-8B", "llama", LLAMA_3, False),
        ("llama_scope_lxr_8x", "lmsys/vicuna-7b-v1.5", "llama", {}, False),
        ("llama_scope_lxr_8x", "mistralai/Mistral-7B-v0.1", "mistral", {}, False),
        ("qwen-scope-3-1.7b-base-w32k-l50", "Qwen/Qwen3-1.7B", "qwen3", {}, True),
        ("qwen-scope-3-1.7b-base-w32k-l50", "Qwen/Qwen3-30B-A3B", "qwen3_moe", {}, False),
        ("qwen-scope-3.5-35b-a3b-base-w32k-l50", "Qwen/Qwen3.5-35B-A3B", "qwen3_5_moe", {}, True),
        ("qwen2.5-7b-instruct-andyrdt", "Qwen/Qwen2-7B", "qwen2", {}, False),
    ],
)
def test_a_release_suits_its_model_and_variants_alone(model, title, name, model_type, config, is_accepted):
    checkpoint, layers = model(name, model_type, **config), [min(documented_choice(RELEASES[title]))]
    if is_accepted:
        assert list(SaeSource(title, checkpoint, layers).ids) == layers
    else:
        with pytest.raises(RivalryError, match=f"was trained on {RELEASES[title].model}, and {name} is neither"):
            SaeSource(title, checkpoint, layers)
