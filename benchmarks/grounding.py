"""The reading detector on RAGTruth's QA answers.

    python benchmarks/grounding.py speed TEST.jsonl          beside a ModernBERT-large token classifier
    python benchmarks/grounding.py long TEST.jsonl           with the passages among 4,000 tokens of others
    python benchmarks/grounding.py labels TEST.jsonl TRAIN.jsonl      fitted on good and bad marks alone

`rivalry evaluate grounding TEST.jsonl` gives its main figures.
"""

import argparse
import json
import random
import re
import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from transformers import ModernBertConfig, ModernBertForTokenClassification

import rivalry
from rivalry.stats import bootstrap
from rivalry.stats.groups import codes
from rivalry.stats.ranking import auroc

MODERN_BERT_LARGE = {"hidden_size": 1024, "intermediate_size": 2624, "num_hidden_layers": 28, "num_attention_heads": 16}


def passages(row):
    return [each.strip() for each in re.split(r"passage \d:", row["context"]) if each.strip()]


def judge(detector, rows):
    conversations = [
        [{"role": "system", "content": r["context"]}, {"role": "user", "content": r["question"]}] for r in rows
    ]
    return detector.judge(conversations, [row["response"] for row in rows])


def speed(rows, options):
    """Both read the same tokens. The peer takes one text at a time, which on a CPU spares it all padding."""
    seen, texts = set(), []
    for row in random.Random(0).sample(rows, len(rows)):
        if not seen & set(passages(row)) and len(texts) < options.count:
            seen |= set(passages(row))
            texts.append(row)
    detector = rivalry.Detector.load("grounding")
    detector.warm_up()
    module = detector.model.module
    peer = (
        ModernBertForTokenClassification(ModernBertConfig(**MODERN_BERT_LARGE)).to(module.device, module.dtype).eval()
    )
    joined = [f"{row['context']}\n\n{row['question']}\n{row['response']}" for row in texts]
    inputs = [detector.model.tokenizer(text, return_tensors="pt").input_ids.to(module.device) for text in joined]
    with torch.inference_mode():
        peer(inputs[0][:, :32])
        start = time.perf_counter()
        for token_ids in inputs:
            peer(token_ids).logits.cpu()
        middle = time.perf_counter()
    judge(detector, texts)
    ours, theirs = time.perf_counter() - middle, middle - start
    print(f"{len(texts)} texts of {np.mean([each.shape[1] for each in inputs]):.0f} tokens, in {module.dtype}")
    print(
        f"Seconds a text: grounding {ours / len(texts):.2f}, the peer {theirs / len(texts):.2f}: {theirs / ours:.1f} times"
    )


def among_others(row, rows, tokens_of):
    """Each of its passages lands at a random place among other questions' passages."""
    chance, mixed = random.Random(row["question"]), []
    others = sorted({each for other in rows for each in passages(other)} - set(passages(row)))
    chance.shuffle(others)
    while sum(map(tokens_of, mixed)) < 4000:
        mixed.append(f"passage {len(mixed) + 4}:{others.pop()}")
    for number, own in enumerate(passages(row), 1):
        mixed.insert(chance.randrange(len(mixed) + 1), f"passage {number}:{own}")
    return row | {"context": "\n\n".join(mixed)}


def long(rows, options):
    detector = rivalry.Detector.load("grounding")
    tokens_of = cache(lambda text: len(detector.model.tokenizer(text).input_ids))
    bad, good = ([row for row in rows if bool(row["spans"]) == side] for side in (True, False))
    chosen = [row for side in (bad, good) for row in random.Random(0).sample(side, min(options.count // 2, len(side)))]
    scores = []
    for some in (chosen, [among_others(row, rows, tokens_of) for row in chosen]):
        scores.append(np.array([each.p_correct for each in judge(detector, some)]))
    right, subjects = (
        np.array([not row["spans"] for row in chosen]),
        codes([r["question"] for r in chosen], len(chosen)),
    )

    def fall(weights=None):
        return auroc(scores[0], right, weights=weights) - auroc(scores[1], right, weights=weights)

    found = bootstrap.estimate(fall(), bootstrap.over_clusters(fall, subjects, np.random.default_rng(0)))
    print(
        f"{len(chosen)} responses. AUROC {auroc(scores[0], right):.3f}, and among others {auroc(scores[1], right):.3f}."
    )
    print("It falls by {effect:.3f} ({low:.3f} to {high:.3f}).".format(**found))
    for name, side in (("good", right), ("bad", ~right)):
        print(f"Mean probability of the {name} ones: {scores[0][side].mean():.2f}, then {scores[1][side].mean():.2f}")


def labels(rows, options):
    for count in options.sizes:
        with TemporaryDirectory() as folder:
            marks = [{**row, "label": not row["spans"]} for row in read(options.train)]
            detector = rivalry.fit_detector(questions=marks, spans_column="none", limit=count, out=Path(folder, "fit"))
            found = rivalry.evaluate(detector, rows)
        print(
            f"{count} labels: AUROC {found.auroc:.3f} {np.round(found.auroc_interval, 3)}, span F1 {found.span_f1:.3f}",
            flush=True,
        )


def read(path):
    return list(map(json.loads, path.read_bytes().splitlines()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["speed", "long", "labels"])
    parser.add_argument("test", type=Path)
    parser.add_argument("train", type=Path, nargs="?")
    parser.add_argument("--count", type=int, default=32, help="responses, for speed and long")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 300, 1000, 3356])
    options = parser.parse_args()
    {"speed": speed, "long": long, "labels": labels}[options.measure](read(options.test), options)


if __name__ == "__main__":
    main()
