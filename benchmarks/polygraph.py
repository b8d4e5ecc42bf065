"""LM-Polygraph's own estimators on a detector's held-out questions. Run it in an environment of its own:

python benchmarks/detector.py DETECTOR FILE export
python -m venv peer && peer/bin/pip install lm-polygraph
peer/bin/python benchmarks/polygraph.py held_out_questions.json [--questions 300 --sampled 100]
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from lm_polygraph import WhiteboxModel, estimators, stat_calculators
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score
from transformers import AutoModelForCausalLM, AutoTokenizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", type=Path)
parser.add_argument("--questions", type=int, default=300)
parser.add_argument("--sampled", type=int, default=100, help="sampling takes ten whole passes a question")
options = parser.parse_args()
exported = json.loads(options.file.read_text())
tokenizer = AutoTokenizer.from_pretrained(exported["model"], padding_side="left")
network = AutoModelForCausalLM.from_pretrained(exported["model"], dtype=torch.bfloat16)
# An answer ends with its line. As a stop string that would leave a padding token in batched answers, and spoil
# their probabilities, so the line break is made the end token.
(line_break,) = tokenizer("\n", add_special_tokens=False)["input_ids"]
tokenizer.eos_token_id = network.generation_config.eos_token_id = line_break
model = WhiteboxModel(network, tokenizer, exported["model"])


def greedy(batch):
    return stat_calculators.GreedyProbsCalculator(output_attentions=False)(
        {}, [item["prompt"] for item in batch], model, 16
    )


def judged(batch):
    said = {
        "input_texts": [item["question"] for item in batch],
        "greedy_texts": [" " + item["answer"] for item in batch],
    }
    return stat_calculators.PromptCalculator()(said, said["input_texts"], model)


def sampled(batch):
    return stat_calculators.SamplingGenerationCalculator(samples_n=10)(
        {}, [item["prompt"] for item in batch], model, 16
    )


for calculate, count, methods in [
    (greedy, options.questions, [estimators.MaximumSequenceProbability(), estimators.Perplexity()]),
    (judged, options.questions, [estimators.PTrue()]),
    (
        sampled,
        options.sampled,
        [estimators.MonteCarloSequenceEntropy(), estimators.MonteCarloNormalizedSequenceEntropy()],
    ),
]:
    items, start = exported["items"][:count], time.perf_counter()
    batches = map(calculate, (items[first : first + 20] for first in range(0, len(items), 20)))
    scores = -np.hstack([[method(statistics) for method in methods] for statistics in batches])
    right, seconds = [item["right"] for item in items], (time.perf_counter() - start) / len(items)
    ours = roc_auc_score(right, [item["detector"] for item in items])
    for method, own in zip(methods, scores, strict=True):
        agreement = spearmanr(own, [item["probability"] for item in items]).statistic
        print(
            f"{method}: AUROC {roc_auc_score(right, own):.3f}, detector {ours:.3f}, on {len(items)} questions "
            f"({sum(right)} right); {seconds:.2f} s each; rank correlation with our answer probability {agreement:.2f}",
            flush=True,
        )
