"""Time and peak memory of each command that takes rows, on some rows and on ten times as many. It needs Linux.

python benchmarks/commands.py [--questions facts|FILE] [--model ID|tiny] [--count 120] [--only WORD]

With `--model tiny`, a tiny random model leaves little but the command's own work, so it can take --count 1000 or more.
"""

import argparse
import json
import os
import random
import runpy
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path

from rivalry.questions.sources import load_questions

CORPUS = 400
FACTS_A_PASSAGE = 3


def measure(*arguments):
    """Seconds, and gigabytes at the peak."""
    command = [sys.executable, "-m", "rivalry", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            sys.exit(f"This failed: {' '.join(command)}\n{errors.read()[-2000:]}")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def write_files(folder, options, counts):
    """Questions, and a log of them with passages. Where the source has too few, they come again with a number."""
    source = load_questions(options.questions).questions
    source = random.Random(0).sample(source, len(source))
    write_rows(folder / "corpus.jsonl", [{"question": each.text} for each in source[:CORPUS]])
    questions = [
        replace(each, text=f"{each.text} ({number})") if number >= len(source) - CORPUS else each
        for number, each in enumerate(islice(cycle(source[CORPUS:]), max(counts)))
    ]
    rows = [{"question": each.text, "answers": each.answers, "group": each.group} for each in questions]
    log = []
    for number, each in enumerate(questions):
        near = [each, *(questions[number - 1 - step] for step in range(FACTS_A_PASSAGE - 1))]
        passage = "\n".join(f"{fact.text} {fact.answers[0]}." for fact in near)
        response = f"The answer is {near[number % 2].answers[0]}."
        log.append({"question": each.text, "context": passage, "response": response, "label": number % 2 == 0})
    if options.model == "tiny":
        from rivalry import Model

        tiny = runpy.run_path(str(Path(__file__).parents[1] / "tests/tiny.py"))
        model = Model(tiny["save_model"](folder / "tiny", sharpness=4, max_position_embeddings=1024))
        for row, answer in zip(rows[::2], model.answer([row["question"] for row in rows[::2]]), strict=True):
            row["answers"] = [answer.text or "none"]  # or a random model would never be right
    for count in counts:
        write_rows(folder / f"questions-{count}.jsonl", rows[:count])
        write_rows(folder / f"log-{count}.jsonl", log[:count])


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def commands(folder, model, count):
    """In an order in which each finds what it needs."""
    questions, log = folder / f"questions-{count}.jsonl", folder / f"log-{count}.jsonl"
    run, short, reader = (folder / f"{name}-{count}" for name in ("run", "short", "reader"))
    study = ["study", "--model", model, "--questions", questions, "--sae", folder / "saes", "--out", run]
    study += ["--quick", "--limit", count]  # its steering has a fixed size, and a large one would hide any growth
    return {
        "questions": ["questions", questions],
        "study": study,
        "study, finished": study,
        "study's report": ["report", run],
        "short answers: fit": ["fit", "--model", model, "--questions", questions, "--out", short],
        "short answers: score": ["score", short, questions, "--out", folder / f"short-{count}.jsonl"],
        "short answers: evaluate": ["evaluate", short, questions],
        "reading: fit": ["fit", "--model", model, "--questions", log, "--kind", "reading", "--out", reader],
        "reading: score": ["score", reader, log, "--out", folder / f"reader-{count}.jsonl"],
        "reading: evaluate": ["evaluate", reader, log],
        "grounding: score": ["score", "grounding", log, "--out", folder / f"grounding-{count}.jsonl"],
        "grounding: evaluate": ["evaluate", "grounding", log],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", default="facts")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--count", type=int, default=120)
    parser.add_argument("--only", nargs="+", choices=["questions", "study", "short", "reading", "grounding"])
    options = parser.parse_args()
    counts, is_tiny = (options.count, 10 * options.count), options.model == "tiny"
    chosen = tuple(options.only or ["questions", "study", "short", "reading"] + ["grounding"] * (not is_tiny))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = folder / "tiny" if is_tiny else options.model
        # In a process of its own, since Linux counts a parent's peak towards its children's.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(write_files, folder, options, counts).result()
        os.environ["RIVALRY_CACHE"] = str(folder / "cache")
        if "study" in chosen:
            corpus = ["--questions", folder / "corpus.jsonl", "--corpus-size", CORPUS // 4, "--sae-steps", 50]
            measure("sae", "train", "--model", model, *corpus, "--out", folder / "saes")
        sizes = " | ".join(f"{count:,} rows" for count in counts)
        print(f"| Command | {sizes} | Time grows | Memory grows |")
        for title in (title for title in commands(folder, model, 0) if title.startswith(chosen)):
            found = []
            for count in counts:
                os.environ["RIVALRY_CACHE"] = str(folder / f"cache-{count}")
                found.append(measure(*commands(folder, model, count)[title]))
            cells = [f"{seconds:.1f} s, {size:.2f} GB" for seconds, size in found]
            cells += [f"{large / small:.2f}×" for small, large in zip(*found, strict=True)]
            print("|", " | ".join([title, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
