"""SAE health on unseen questions against width, sparsity, training length and layer.

python benchmarks/sae_health.py [--model ID] [--questions facts|FILE]
"""

import argparse
import random
import time

from rivalry import Model
from rivalry.answering.capture import answer_states
from rivalry.questions.sources import load_questions
from rivalry.sae.sources import load_sae
from rivalry.sae.training import train_topk

SHAPES = [
    (1024, 32, 600),
    (2048, 32, 150),
    (2048, 32, 600),
    (2048, 32, 1500),
    (2048, 16, 600),
    (2048, 64, 600),
    (4096, 32, 600),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--questions", default="facts")
    options = parser.parse_args()
    questions = random.Random(0).sample([q.text for q in load_questions(options.questions).questions], 1900)
    model = Model(options.model)
    depth = model.checkpoint.depth
    layers = [depth // 2, 0, depth - 1]
    states, is_end = answer_states(model, questions[:1500], layers)
    unseen, unseen_is_end = answer_states(model, questions[1500:], layers)
    print("| Layer | Width | k | Steps | Unexplained variance | Live features | Firing on 5% | Seconds |")
    for place, (width, k, steps) in [(0, shape) for shape in SHAPES] + [(1, SHAPES[2]), (2, SHAPES[2])]:
        start = time.perf_counter()
        sae = train_topk(states[:, place], is_end, width, k, steps, model.checkpoint.device)
        seconds = time.perf_counter() - start
        dictionary = load_sae(sae, layers[place])
        features, health = dictionary.measure(unseen[unseen_is_end, place].float().numpy())
        common = ((features > 0).mean(axis=0) >= 0.05).sum()
        figures = [f"{health.unexplained_variance:.3f}", health.live_features, common, f"{seconds:.0f}"]
        print("|", " | ".join(map(str, [layers[place], width, k, steps, *figures])), "|", flush=True)


if __name__ == "__main__":
    main()
