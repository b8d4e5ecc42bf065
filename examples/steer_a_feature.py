"""Find a text's strongest features, remove one, sweep its strength, and watch a later layer.

rivalry sae train --model HuggingFaceTB/SmolLM2-135M-Instruct --layers 22 --out saes
python examples/steer_a_feature.py HuggingFaceTB/SmolLM2-135M-Instruct saes/layer_22
"""

import sys

import numpy as np
from sae_lens import SAE
from transformers import AutoModelForCausalLM, AutoTokenizer

import rivalry

name, sae_folder = sys.argv[1:]
model = rivalry.Model(AutoModelForCausalLM.from_pretrained(name), tokenizer=AutoTokenizer.from_pretrained(name))
sae = rivalry.load_sae(SAE.load_from_disk(sae_folder))
text = model.render("What is the capital of Australia?")  # any text will do, and this is what the SAE was trained on
later = model.depth - 1

(reading,) = model.read([text], layers=[sae.layer, later])
activations = sae.encode(reading.states[sae.layer])[-1]  # at the last token
strongest = np.argsort(-activations)[:5]
print("Strongest features:", {int(each): round(float(activations[each]), 1) for each in strongest})

feature, scales = strongest[0], [0, 0.5, 1, 2, 4]  # 0 removes it, and 1 leaves it as it is
clamps = [rivalry.Clamp(sae, feature, scale * activations[feature], positions=[-1]) for scale in scales]
sweep = [rivalry.Request(text, [clamp]) for clamp in clamps]
for scale, written in zip(scales, model.generate(sweep, stop="\n", layers=[later], positions=[-1]), strict=True):
    moved = np.linalg.norm(written.states[later][0] - reading.states[later][-1])
    print(f"Feature {feature} at {scale} times its strength: {written.text!r}, and layer {later} moves by {moved:.0f}")
