"""All the GPU checks: exactness, the engine against its peers, and a whole study of the paper's size and shape.

    python benchmarks/gpu.py

Nothing is downloaded. Only the last step needs SAELens and the report's libraries.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import random_weights
import torch

ROOT = Path(__file__).parents[1]


def time_study(folder, model):
    """Random weights are unsure of everything and never right, so a coin gives the conditions and the grades."""
    import rivalry

    lines = random_weights.FACTS.read_text(encoding="utf-8").splitlines()
    questions = [json.loads(line) | {"coin": n % 4 < 2} for n, line in enumerate(lines)]
    options = {"preset": "paper", "model": model, "sae": random_weights.save_saes(folder / "saes"), "limit": 2000}
    start = time.perf_counter()
    rivalry.run_study(
        **options, questions=questions, contrast="coin", grader=lambda _, said, __: len(said) % 2, out=folder / "run"
    )
    print(f"The study took {time.perf_counter() - start:.1f} s, with the loading of its model and SAEs.")
    stages = Counter()
    for name, seconds in json.loads((folder / "run/timings.json").read_text()).items():
        stages[name.rstrip("-0123456789")] += seconds
    print(
        "Stages, with the SAEs that they load:",
        ", ".join(f"{name} {seconds:.1f}" for name, seconds in stages.most_common()),
    )


def main():
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device.")
    tests = [f"tests/test_{name}.py" for name in ("engine", "mixing", "calls", "answering", "models", "stats")]
    subprocess.run([sys.executable, "-m", "pytest", *tests, "-k", "not real"], cwd=ROOT, check=True)
    speed = [sys.executable, ROOT / "benchmarks/speed.py", "--model"]
    subprocess.run([*speed, "random-smollm"], check=True)  # so small a model shows what Python costs
    with tempfile.TemporaryDirectory() as folder:
        model = random_weights.save_model(Path(folder, "model"), "random-gemma")
        subprocess.run([*speed, model, "--paper"], check=True)
        time_study(Path(folder), model)


if __name__ == "__main__":
    main()
