"""The other ways to do the engine's work, on the model as transformers loads it."""

import copy
import json
import subprocess
import time
from contextlib import nullcontext
from os.path import commonprefix
from pathlib import Path

import numpy as np
import torch

from rivalry.engine.loading import load_module
from rivalry.engine.network import Network

SAMPLES, SAMPLE_TOKENS, ANSWER_TOKENS = 20, 5, 10
_GREEDY = {"do_sample": False, "max_new_tokens": ANSWER_TOKENS}


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


class Generate:
    """transformers' `generate`, with the prompts' shared opening cached where a batch has one.

    With `cached` off and batches of one, this is the loop of the paper's author.
    """

    def __init__(self, model):
        self.network, self.pad, self.top_k = (
            Network(load_module(model.checkpoint)),
            model.tokenizer.eos_token_id,
            model.top_k,
        )
        self._openings = {}

    def sample(self, prompts, batch, cached=True):
        options = {"do_sample": True, "top_k": self.top_k or 0, "top_p": 1.0, "temperature": 1.0}
        rows = [prompt for prompt in sorted(prompts, key=len) for _ in range(SAMPLES)]
        for start in range(0, len(rows), batch):
            opening = commonprefix(prompts) if cached else []
            self._generate(rows[start : start + batch], opening, max_new_tokens=SAMPLE_TOKENS, **options)

    def answer(self, prompts, batch, cached=True, layer=None, vectors=(None,)):
        rows = [(prompt, vector) for prompt in sorted(prompts, key=len) for vector in vectors]
        for start in range(0, len(rows), batch):
            own, pushes = zip(*rows[start : start + batch], strict=True)
            opening = commonprefix(prompts) if cached else []
            self._opening_cache(opening)  # before the hook, which would steer it
            with nullcontext() if layer is None else self._steering(layer, pushes):
                self._generate(own, opening, **_GREEDY)

    @torch.inference_mode()
    def read(self, prompts):
        for prompt in prompts:
            self.network.module(self.network.tensor([prompt]), output_hidden_states=True)

    def _steering(self, layer, pushes):
        added = self.network.tensor(np.stack(pushes)).to(self.network.dtype)

        def push(block, inputs, output):
            (output[0] if isinstance(output, tuple) else output)[:, -1] += added

        return self.network.blocks[layer].register_forward_hook(push)

    def _opening_cache(self, opening):
        if opening and tuple(opening) not in self._openings:
            tensor = self.network.tensor
            self._openings[tuple(opening)] = self.network.forward(tensor([opening]), tensor([0]), {}, use_cache=True)[1]
        return self._openings.get(tuple(opening), {})

    @torch.inference_mode()
    def _generate(self, prompts, opening, **options):
        longest, shared = max(map(len, prompts)), len(opening)
        gaps = [longest - len(prompt) for prompt in prompts]
        tokens = [opening + [self.pad] * gap + prompt[shared:] for prompt, gap in zip(prompts, gaps, strict=True)]
        mask = [[1] * shared + [0] * gap + [1] * (longest - shared - gap) for gap in gaps]
        for name, cache in copy.deepcopy(self._opening_cache(opening)).items():
            cache.batch_repeat_interleave(len(prompts))
            options[name] = cache
        tensor = self.network.tensor
        return self.network.module.generate(
            tensor(tokens), attention_mask=tensor(mask), pad_token_id=self.pad, **options
        )


def vllm_seconds(python, model, prompt_sets):
    """vLLM's time to sample each set of prompts. It pins its own PyTorch, so it runs in another environment."""
    checkpoint = model.checkpoint
    request = {"model": checkpoint.name, "dtype": checkpoint.dtype, "top_k": model.top_k or 0, "sets": prompt_sets}
    script = Path(__file__).with_name("vllm_peer.py")
    ran = subprocess.run([python, script], input=json.dumps(request), capture_output=True, text=True)
    if ran.returncode:
        raise SystemExit(f"vLLM failed:\n{ran.stderr[-2000:]}")
    return json.loads(next(line for line in ran.stdout.splitlines() if line.startswith("seconds "))[8:])
