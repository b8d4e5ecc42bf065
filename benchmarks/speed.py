"""Time the engine against batched `generate` with the examples cached, in one run.

    python benchmarks/speed.py [--model ID] [--questions facts|FILE]

The peer gets the prompt's shared opening from a cache, questions sorted by length, and its best batch size.
"""

import argparse
import copy
import random
import time
from os.path import commonprefix

import numpy as np
import torch

from rivalry import Model
from rivalry.measures import unit
from rivalry.questions.sources import load_questions

SAMPLES, SAMPLE_TOKENS, ANSWER_TOKENS = 20, 5, 10


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class CachedGenerate:
    def __init__(self, model, questions):
        self.module, self.blocks, self.tensor = model.network.module, model.network.blocks, model.network.tensor
        self.pad = model.tokenizer.eos_token_id
        self.prompts = model.tokenize(questions)
        self.shared = commonprefix(self.prompts)
        with torch.inference_mode():
            output = self.module(self.tensor([self.shared]), use_cache=True)
        self.cache_name = "cache" if "cache" in output else "past_key_values"
        self.cache = output[self.cache_name]

    @torch.inference_mode()
    def generate(self, prompts, **options):
        longest, opening = max(map(len, prompts)), len(self.shared)
        gaps = [longest - len(prompt) for prompt in prompts]
        tokens = [self.shared + [self.pad] * gap + p[opening:] for p, gap in zip(prompts, gaps, strict=True)]
        mask = [[1] * opening + [0] * gap + [1] * (longest - opening - gap) for gap in gaps]
        cache = copy.deepcopy(self.cache)
        cache.batch_repeat_interleave(len(prompts))
        options |= {self.cache_name: cache, "attention_mask": self.tensor(mask), "pad_token_id": self.pad}
        return self.module.generate(self.tensor(tokens), **options)

    def sample(self, questions, batch):
        rows = [prompt for prompt in sorted(self.prompts[:questions], key=len) for _ in range(SAMPLES)]
        for start in range(0, len(rows), batch):
            self.generate(
                rows[start : start + batch],
                do_sample=True,
                top_k=0,
                top_p=1.0,
                temperature=1.0,
                max_new_tokens=SAMPLE_TOKENS,
            )

    def steer(self, questions, layer, vectors, batch):
        rows = [(prompt, vector) for prompt in sorted(self.prompts[:questions], key=len) for vector in vectors]
        for start in range(0, len(rows), batch):
            prompts, pushes = zip(*rows[start : start + batch], strict=True)
            added = self.tensor(np.stack(pushes)).to(self.module.dtype)

            def push(block, inputs, output, added=added):
                output[:, -1] += added

            with self.blocks[layer].register_forward_hook(push):
                self.generate(prompts, do_sample=False, max_new_tokens=ANSWER_TOKENS)


def compare(work, ours, peer_by_batch):
    batch = min(peer_by_batch, key=peer_by_batch.get)
    tried = ", ".join(f"{size}: {1000 * cost:.1f}" for size, cost in peer_by_batch.items())
    print(f"{work}: tree {1000 * ours:.1f} ms, generate {1000 * peer_by_batch[batch]:.1f} ms (by batch size {tried})")
    print(f"  {peer_by_batch[batch] / ours:.1f} times as fast", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--questions", default="facts")
    options = parser.parse_args()
    questions = random.Random(0).sample([q.text for q in load_questions(options.questions).questions], 300)
    model = Model(options.model)
    peer = CachedGenerate(model, questions)
    print(f"{options.model}, {model.checkpoint.dtype} on {model.checkpoint.device}, {torch.get_num_threads()} threads")
    model.sample_first_words(questions[:16])
    peer.sample(2, 40)

    ours = seconds(lambda: model.sample_first_words(questions, SAMPLES)) / len(questions)
    by_batch = {size: seconds(lambda size=size: peer.sample(16, size)) / 16 for size in (40, 80, 160, 320)}
    compare("20 samples of a question", ours, by_batch)

    # The paper's weakest multiplier: few answers flip, so the tree gains least from stopping early.
    vectors = 5 * unit(np.random.default_rng(0).normal(size=(24, model.checkpoint.width)))
    layer = model.checkpoint.depth // 2
    ours = seconds(lambda: model.flips(questions[:50], layer, vectors)) / (24 * 50)
    by_batch = {
        size: seconds(lambda size=size: peer.steer(16, layer, vectors, size)) / (24 * 16) for size in (48, 96, 192, 384)
    }
    compare(f"One steered answer at layer {layer}", ours, by_batch)


if __name__ == "__main__":
    main()
