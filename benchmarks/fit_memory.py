"""The peak memory of one fit on many questions, with a tiny random model, so that the fit's own memory shows.

python benchmarks/fit_memory.py [--questions 100000]
"""

import argparse
import json
import os
import resource
import runpy
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import rivalry

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--questions", type=int, default=100_000)
count = parser.parse_args().questions
tiny = runpy.run_path(str(Path(__file__).parents[1] / "tests/tiny.py"))

with TemporaryDirectory() as name:
    folder, facts = Path(name), tiny["facts"]()
    os.environ["RIVALRY_CACHE"] = str(folder / "cache")
    with (folder / "questions.jsonl").open("w") as file:
        for number in range(count):
            fact = facts[number % len(facts)]
            print(json.dumps({"question": f"{fact.text} ({number})", "answers": fact.answers}), file=file)
    rivalry.fit_detector(
        model=tiny["save_model"](folder / "model", sharpness=4),
        questions=folder / "questions.jsonl",
        prompt="Q: {question}\nA:",
        grader=lambda question, answer, gold: answer[:1].lower() < "k",  # a random model is never right
        max_error=0.2,
        out=folder / "detector",
    )
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(f"{count:,} questions: a peak of {peak / 1e9:.2f} GB, in {time.process_time():.0f} s of CPU")
