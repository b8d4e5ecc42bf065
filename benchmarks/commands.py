"""Time and peak memory of whole commands, on some questions and on ten times as many. It needs Linux.

python benchmarks/commands.py QUESTIONS.jsonl [--model ID] [--count 1000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(title, *arguments):
    start = time.perf_counter()
    command = [sys.executable, "-m", "rivalry", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(command)}")
    print(f"{title}: {time.perf_counter() - start:.2f} s, {usage.ru_maxrss / 1e6:.2f} GB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--count", type=int, default=1000)
    options = parser.parse_args()
    source, counts = ["--model", options.model, "--questions", options.questions], (options.count, 10 * options.count)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["RIVALRY_CACHE"] = str(folder / "cache")
        measure("--help", "--help")
        measure("questions", "questions", options.questions)
        measure("sae train", "sae", "train", *source)
        for count in counts:
            study = ["study", *source, "--limit", count, "--out", folder / f"run-{count}"]
            measure(f"study of {count:,}", *study)
            measure("  the same again", *study)
            measure("  report", "report", study[-1])
        measure(
            f"fit on {3 * options.count:,}", "fit", *source, "--limit", 3 * options.count, "--out", folder / "detector"
        )
        measure("ask", "ask", folder / "detector", "Who wrote Emma?")
        for count in counts:
            (folder / "some.jsonl").write_bytes(b"\n".join(options.questions.read_bytes().splitlines()[:count]))
            measure(
                f"score {count:,}", "score", folder / "detector", folder / "some.jsonl", "--out", folder / str(count)
            )


if __name__ == "__main__":
    main()
