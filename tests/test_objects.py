"""A loaded model and loaded SAEs stand wherever their names do."""

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from reference import Reference
from sae_lens import SAE
from transformers import AutoModelForCausalLM

import rivalry
from rivalry import Clamp, Detector, Model, RivalryError

pytestmark = pytest.mark.usefixtures("no_figure_files")


@pytest.fixture
def module(llama):
    return AutoModelForCausalLM.from_pretrained(llama, use_kernels=False)


@pytest.fixture
def saelens_saes(study, tmp_path):
    for layer in (1, 2):
        study.sae(layer).save(tmp_path / "saes")
    return [SAE.load_from_disk(tmp_path / f"saes/layer_{layer}") for layer in (1, 2)]


def test_a_study_of_objects_equals_that_of_their_names(small, module, saelens_saes, tmp_path):
    options = small | {"limit": 40, "pairs": 1, "steered_questions": 2, "layers": None}
    named = rivalry.run_study(**options | {"sae": tmp_path / "saes"}, out=tmp_path / "named")
    loaded = options | {"model": module, "tokenizer": tiny.tokenizer(), "sae": saelens_saes, "out": tmp_path / "loaded"}
    pd.testing.assert_frame_equal(rivalry.run_study(**loaded).questions, named.questions, atol=1e-3)
    assert rivalry.load_study(tmp_path / "loaded").sae(2).decoder == pytest.approx(named.sae(2).decoder)
    module.lm_head.weight.data[5, 5] += 0.01
    with pytest.raises(RivalryError, match="holds another study: model"):
        rivalry.run_study(**loaded)
    with pytest.raises(RivalryError, match="give its name or folder"):
        rivalry.run_study(**loaded | {"ray": True, "out": tmp_path / "on ray"})


def test_a_detector_takes_its_model_by_name_or_loaded(detector, fit_options, module, saelens_saes, tmp_path):
    def probability(judge):
        return judge.ask("What is the capital of Peru?", explain=False)[0].p_correct

    assert probability(Detector.load(detector.folder, module)) == pytest.approx(probability(detector), abs=1e-3)
    options = {name: value for name, value in fit_options.items() if name != "prompt"}
    model = Model(module, fit_options["prompt"])
    fitted = rivalry.fit_detector(**options | {"model": model, "limit": 300}, sae=saelens_saes[1], out=tmp_path / "fit")
    assert fitted.card.prompt == fit_options["prompt"]
    assert probability(Detector.load(tmp_path / "fit")) == pytest.approx(probability(fitted), abs=1e-3)
    module.lm_head.weight.data[5, 5] += 0.01
    for folder in (detector.folder, tmp_path / "fit"):
        with pytest.raises(RivalryError, match="Fit a detector for that model"):
            Detector.load(folder, module)


def test_a_clamp_equals_a_hook_with_saelens(llama, saelens_saes):
    theirs, model, text = saelens_saes[0], Model(llama), "Q: What is the capital of Peru?\nA:"
    sae = rivalry.load_sae(theirs)
    (before,) = model.read([text], [1])
    feature = np.argmax(sae.encode(before.states[1])[-1])

    def remove(states):
        activations = theirs.encode(states)
        return theirs.decode(activations.index_fill(1, torch.tensor(feature), 0)) + states - theirs.decode(activations)

    (after,) = model.read([text], [3], [Clamp(sae, feature, 0)])
    expected = Reference(llama).run(before.token_ids, [(1, None, remove)])[1][3][0]
    assert after.states[3] == pytest.approx(expected.numpy(), abs=5e-3)
    assert after.states[3] != pytest.approx(model.read([text], [3])[0].states[3], abs=5e-2)
    with pytest.raises(RivalryError, match="features are 0 to 95"):
        Clamp(sae, 96, 0)
