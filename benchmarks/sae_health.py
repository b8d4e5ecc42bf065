"""SAE health on unseen questions, and the time that training takes.

python benchmarks/sae_health.py [--model ID] [--questions facts|FILE]     against width, sparsity, steps and layer
python benchmarks/sae_health.py --against CHECKOUT [--its-steps 600]      against another checkout's trainer
"""

import argparse
import os
import random
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from rivalry import Model
from rivalry.answering.capture import answer_states
from rivalry.inputs.sae_corpus import spread_layers
from rivalry.questions.sources import load_questions
from rivalry.sae.sources import load_sae
from rivalry.settings.model import ShapeOptions

OPTIONS = ShapeOptions()
DEFAULT = WIDTH, K, STEPS = OPTIONS.sae_width, OPTIONS.sae_k, OPTIONS.sae_steps
OTHER_SHAPES = [
    (WIDTH // 2, K, STEPS),
    (WIDTH * 2, K, STEPS),
    (WIDTH, K // 2, STEPS),
    (WIDTH, K * 2, STEPS),
    (WIDTH, K, 100),
    (WIDTH, K, 1500),
]
# It runs on the checkout's own code. A first, short call takes the imports out of the timing.
TRAIN = """
import pathlib, sys, time, torch
from rivalry.sae.training import train_topk
folder = pathlib.Path(sys.argv[1])
jobs, seconds = torch.load(folder / "jobs.pt"), []
train_topk(*jobs[0][:4], 3, jobs[0][-1])
for number, job in enumerate(jobs):
    start = time.perf_counter()
    sae = train_topk(*job)
    seconds.append(time.perf_counter() - start)
    sae.save_inference_model(folder / str(number))
torch.save(seconds, folder / "seconds.pt")
"""


def measure(checkout, trials, corpus, unseen, device):
    """Prints a row for each (layer, shape), and gives the seconds of them all."""
    states, is_end = corpus
    with TemporaryDirectory() as name:
        folder = Path(name)
        torch.save([(states[layer], is_end, *shape, device) for layer, shape in trials], folder / "jobs.pt")
        environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
        subprocess.run([sys.executable, "-c", TRAIN, folder], env=environment, check=True)
        seconds = torch.load(folder / "seconds.pt")
        for number, (layer, shape) in enumerate(trials):
            features, health = load_sae(folder / str(number), layer).measure(unseen[layer])
            common = ((features > 0).mean(axis=0) >= 0.05).sum()
            figures = [f"{health.unexplained_variance:.3f}", health.live_features, common, f"{seconds[number]:.1f}"]
            print("|", " | ".join(map(str, [checkout.name, layer, *shape, *figures])), "|", flush=True)
    return sum(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--questions", default="facts")
    parser.add_argument("--against", type=Path)
    parser.add_argument("--its-steps", type=int, default=600, help="that checkout's default")
    options = parser.parse_args()
    questions = random.Random(0).sample([q.text for q in load_questions(options.questions).questions], 1900)
    model = Model(options.model, dtype=options.dtype)
    spread = spread_layers(model.depth)
    layers = [spread[0], spread[len(spread) // 2], spread[-1]]
    states, is_end = answer_states(model, questions[:1500], layers)
    corpus = dict(zip(layers, states.unbind(1), strict=True)), is_end
    readings = model.read(model.tokenize(questions[1500:]), layers, positions=[-1], log_probs=False)
    unseen = {layer: torch.cat([torch.from_numpy(each.states[layer]) for each in readings]) for layer in layers}
    data = corpus, unseen, model.checkpoint.device

    print("| Trainer | Layer | Width | k | Steps | Unexplained variance | Live features | Firing on 5% | Seconds |")
    others = [] if options.against else [(layers[1], shape) for shape in OTHER_SHAPES]
    ours = measure(Path(__file__).resolve().parents[1], [(layer, DEFAULT) for layer in layers] + others, *data)
    if options.against:
        theirs = measure(options.against.resolve(), [(layer, (WIDTH, K, options.its_steps)) for layer in layers], *data)
        print(f"\nTraining is {theirs / ours:.1f} times as fast.")


if __name__ == "__main__":
    main()
