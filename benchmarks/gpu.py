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
from unittest.mock import patch

import random_gemma
import torch

ROOT = Path(__file__).parents[1]


def time_study(folder, model):
    """Random weights are unsure of everything and never right, so a coin gives the conditions and the grades."""
    import rivalry
    from rivalry.answering.model import Model
    from rivalry.sae.sources import SaeSource

    lines = random_gemma.FACTS.read_text(encoding="utf-8").splitlines()
    questions = [json.loads(line) | {"coin": n % 4 < 2} for n, line in enumerate(lines)]
    options = {"preset": "paper", "model": model, "sae": random_gemma.save_saes(folder / "saes"), "limit": 2000}
    loading = []

    def timed(owner, name):
        original = getattr(owner, name)

        def call(*arguments, **named):
            start = time.perf_counter()
            result = original(*arguments, **named)
            loading.append(time.perf_counter() - start)
            return result

        return patch.object(owner, name, call)

    start = time.perf_counter()
    with timed(Model, "__init__"), timed(SaeSource, "load"):
        rivalry.run_study(
            **options,
            questions=questions,
            contrast="coin",
            grader=lambda _, said, __: len(said) % 2,
            out=folder / "run",
        )
    print(f"The study took {time.perf_counter() - start - sum(loading):.1f} s, and loading {sum(loading):.1f} s more.")
    stages = Counter()
    for name, seconds in json.loads((folder / "run/timings.json").read_text()).items():
        stages[name.rstrip("-0123456789")] += seconds
    print("Stages, with the SAEs that they load:", ", ".join(f"{name} {own:.1f}" for name, own in stages.most_common()))


def main():
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device.")
    tests = ["tests/test_engine.py", "tests/test_models.py", "tests/test_stats.py", "-k", "not real"]
    subprocess.run([sys.executable, "-m", "pytest", *tests], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as folder:
        model = random_gemma.save_model(Path(folder, "model"))
        subprocess.run([sys.executable, ROOT / "benchmarks/speed.py", "--model", model, "--paper"], check=True)
        time_study(Path(folder), model)


if __name__ == "__main__":
    main()
