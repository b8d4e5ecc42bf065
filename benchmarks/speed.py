"""Time the engine, its peers and the limit of the matrix products, in one run.

    python benchmarks/speed.py [--model ID|random-gemma|random-smollm] [--questions FILE ...] [--work ...] [--vllm PYTHON]

It needs neither SAELens nor, with random weights, a network. docs/speed.md gives the method.
"""

import argparse
import json
import random
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from peers import SAMPLES, Generate, blocks, seconds, vllm_seconds
from random_weights import FACTS, SHAPES, save_model
from torch.autograd import DeviceType

from rivalry import Add, Model, Request

MULTIPLIERS = (5, 10, 20)
POOL, CONDITIONS, STEERED, STUDY_DIRECTIONS = 2000, 400, 50, 40
CONTEXT_TOKENS = 2000


class Benchmark:
    def __init__(self, model, profiled):
        self.model, self.peer, self.profiled = model, Generate(model), profiled
        self.layer = model.depth // 2
        self.scale = 1 if model.module.device.type == "cpu" else 16  # of the peers' batches and samples
        self.rate = product_rate(model.module)
        self.by_vllm = None

    def sampling(self, questions):
        asked, prompts = questions[: 300 * self.scale], self.model.tokenize(questions[: 16 * self.scale])
        peers = {"author's loop": seconds(self.peer.sample, prompts[:1], 1, False)}
        peers |= self._best_batch(lambda batch: self.peer.sample(prompts, batch), (80, 160, 320), len(prompts))
        peers |= {"vLLM": self.by_vllm} if self.by_vllm else {}
        self._compare("20 first words of a question", lambda: self.model.sample_first_words(asked), len(asked), peers)

    def steering(self, questions):
        vectors, prompts = self._vectors(8), self.model.tokenize(questions[: 16 * self.scale])
        peers = {"author's loop": seconds(self.peer.answer, prompts[:1], 1, False, self.layer, vectors[:4]) / 4}
        peers |= self._best_batch(
            lambda batch: self.peer.answer(prompts, batch, True, self.layer, vectors), (96, 192, 384), 24 * len(prompts)
        )
        states = np.stack([each.states[0] for each in self.model.respond(questions[:8], [self.layer])])
        strong = 0.4 * np.median(np.linalg.norm(states, axis=1)) * unit(self._vectors(24)[:24])
        for name, own in {"of length 5, 10 and 20": vectors, "of 0.4 residual norms": strong}.items():
            flips = self._compare(
                f"One steered answer at layer {self.layer}, vectors {name}",
                lambda own=own: self.model.flips(questions[: STEERED * self.scale], self.layer, own),
                24 * STEERED * self.scale,
                peers,
            )
            print(f"  {flips.mean():.0%} flipped")

    def study(self, questions):
        """The author's total is worked out from a sample of each kind of work, with each baseline made once."""
        prompts, vectors = self.model.tokenize(questions[:3]), self._vectors(STUDY_DIRECTIONS)
        loop = (
            POOL * seconds(self.peer.sample, prompts, 1, False) / 3
            + CONDITIONS * seconds(self.peer.read, prompts) / 3
            + (CONDITIONS + STEERED) * seconds(self.peer.answer, prompts, 1, False) / 3
            + STEERED * len(vectors) * seconds(self.peer.answer, prompts, 1, False, self.layer, vectors[::30]) / 12
        )

        def work():
            for start in range(0, POOL, 500):  # as a study's shards
                self.model.respond(questions[start : start + 500], range(0, self.model.depth, 2), SAMPLES)
            self.model.flips(questions[:STEERED], self.layer, vectors)

        self._compare("The published study's model work", work, 1, {"author's loop": loop})

    def long(self, questions):
        texts = self._texts(questions, CONTEXT_TOKENS, 4)
        peers = self._best_batch(lambda batch: self.peer.answer(texts, batch, False), (1, 4), len(texts))
        title = f"10 tokens after {CONTEXT_TOKENS} of context"
        self._compare(title, lambda: self.model.generate(texts, 10), len(texts), peers)

    def reading(self, questions):
        for length, count in ((30, 64), (500, 8), (4000, 2)):
            texts = self._texts(questions, length, count)
            peers = self._best_batch(partial(self.peer.log_probs, texts), sorted({1, count // 2, count}), len(texts))
            title = f"Log probabilities and one layer's states, for {length} tokens"
            attention = attention_operations(self.model.module.config.get_text_config(), length)
            self._compare(title, partial(self.model.read, texts, [self.layer]), len(texts), peers, attention)

    def sweep(self, questions):
        (text,), vectors = self._texts(questions, 100, 1)[:1], self._vectors(32)
        requests = [Request(text, [Add(self.layer, vector, [-1])]) for vector in vectors]
        peers = self._best_batch(
            lambda batch: self.peer.log_probs([text] * len(vectors), batch, self.layer, vectors), (8, 32), len(vectors)
        )
        work = partial(self.model.read, requests, positions=[-1], log_probs=False, logits=True)
        self._compare(f"One of {len(vectors)} vectors at the last of 100 tokens", work, len(vectors), peers)

    def _texts(self, questions, length, count):
        """They open differently, so the tree has nothing to share. Equal lengths spare the peer a mask."""
        texts = (f"{n} " + " ".join(random.Random(n).sample(questions, 800)) for n in range(count * self.scale))
        return [self.model.tokenizer(text, verbose=False)["input_ids"][:length] for text in texts]

    def _vectors(self, directions):
        axes = unit(np.random.default_rng(0).normal(size=(directions, self.model.width)))
        return np.multiply.outer(MULTIPLIERS, axes).reshape(-1, axes.shape[1])

    def _best_batch(self, work, sizes, count):
        costs = {}
        for size in sizes:
            with suppress(torch.OutOfMemoryError):
                costs[size * self.scale] = seconds(work, size * self.scale) / count
        best = min(costs, key=costs.get)
        return {f"transformers (batch {best} of {', '.join(map(str, costs))})": costs[best]}

    def _compare(self, title, work, count, peers, attention=0):
        results, counts = [], Counter()
        with counting(self.model.module, counts):
            ours = seconds(lambda: results.append(work())) / count
        limit = (counts["operations"] / count + attention) / self.rate
        print(f"{title}\n  engine {1000 * ours:,.1f} ms, for {counts['tokens'] / count:,.1f} tokens")
        print(f"  limit {1000 * limit:,.1f} ms: the engine is at {limit / ours:.0%} of it")
        for name, cost in peers.items():
            print(f"  {name} {1000 * cost:,.1f} ms: {cost / ours:.1f} times the engine's", flush=True)
        if self.profiled:
            print("  profile:", profile(work))
        return results[0]


def counting(module, counts):
    """Count the weights' multiplications. The engine computes a token once, so these are the ones that are needed."""
    patches = ExitStack()
    parts = [part for block in blocks(module) for part in block.modules()]
    layers = [part for part in parts if any(own.dim() == 2 for own in part.parameters(recurse=False))]
    for layer in [*layers, module.get_output_embeddings()]:

        def count(rows, layer=layer, forward=layer.forward):
            tokens = rows.shape[:-1].numel()
            counts.update(operations=2 * tokens * layer.weight.numel(), tokens=tokens * (layer is layers[-1]))
            return forward(rows)

        # A hook would take the block off the engine's fastest path.
        patches.enter_context(mock.patch.dict(vars(layer), forward=count))
    return patches


def attention_operations(config, length):
    """Each token scores itself and those before it, and mixes their values."""
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return 4 * config.num_hidden_layers * config.num_attention_heads * size * length * (length + 1) / 2


@torch.inference_mode()
def product_rate(module):
    """Operations a second, at the best of several large products: plain ones, and those of the engine's own layers."""
    sizes = (512, 1024, 2048) if module.device.type == "cpu" else (4096, 8192)
    layers = [part for part in blocks(module)[0].modules() if isinstance(part, torch.nn.Linear)]
    # A CPU without instructions for the model's precision multiplies in float32.
    dtypes = {module.dtype, torch.float32} if module.device.type == "cpu" else {module.dtype}
    layers += [torch.nn.Linear(size, size, False, module.device, dtype) for size in sizes for dtype in dtypes]
    rates = []
    for layer in layers:
        place = {"device": module.device, "dtype": layer.weight.dtype}
        for rows in (torch.randn(size, layer.in_features, **place) for size in sizes):
            rates += [2 * rows.numel() * layer.out_features / seconds(layer, rows) for _ in range(10)]
    return max(rates)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def profile(work):
    with torch.profiler.profile() as profiler:
        total = seconds(work)
    kind, own = (DeviceType.CUDA, "device") if torch.cuda.is_available() else (DeviceType.CPU, "cpu")
    events = (each for each in profiler.key_averages() if each.device_type == kind)
    shares = Counter({each.key: getattr(each, f"self_{own}_time_total") / 1e6 / total for each in events})
    shares["Python"] = 1 - shares.total()
    return ", ".join(f"{name} {share:.0%}" for name, share in shares.most_common(8))


def read_questions(source):
    lines = (FACTS if source == "facts" else Path(source)).read_text(encoding="utf-8").splitlines()
    questions = sorted({json.loads(line)["question"] for line in lines})
    if len(questions) < POOL:
        raise SystemExit(f"{source} has {len(questions)} questions, and the benchmark takes {POOL}.")
    return random.Random(1).sample(questions, len(questions))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--questions", nargs="+", default=["facts"], help="facts, or JSON Lines with a question field")
    works = ["sampling", "steering", "study", "long", "reading", "sweep"]
    parser.add_argument("--work", nargs="+", default=works, choices=works)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--paper", action="store_true", help="the paper's bare prompt and top-k of 50")
    parser.add_argument("--vllm", help="the Python of an environment that has vLLM")
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        name = save_model(folder, options.model) if options.model in SHAPES else options.model
        paper = {"prompt": "Q: {question}\nA:", "top_k": 50} if options.paper else {}
        model = Model(name, dtype=options.dtype, **paper)
        sets = {source: read_questions(source) for source in options.questions}
        by_vllm = [None] * len(sets)
        if options.vllm:
            count = 18 if model.module.device.type == "cpu" else 1000
            by_vllm = vllm_seconds(options.vllm, model, [model.tokenize(own[:count]) for own in sets.values()])
        benchmark = Benchmark(model, options.profile)
        print(f"{options.model} in {model.checkpoint.dtype} on {model.checkpoint.device}")
        print(f"Matrix products: {benchmark.rate / 1e9:,.0f} GFLOP/s")
        for (source, questions), benchmark.by_vllm in zip(sets.items(), by_vllm, strict=True):
            print(f"\n{Path(source).name}")
            model.sample_first_words(questions[-8:])
            benchmark.peer.answer(model.tokenize(questions[-2:]), 2)
            for work in options.work:
                getattr(benchmark, work)(questions)


if __name__ == "__main__":
    main()
