"""The other ways to do the engine's work, on the model as transformers loads it."""

import copy
import json
import subprocess
import time
from contextlib import nullcontext
from functools import partial
from os.path import commonprefix
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

SAMPLES, SAMPLE_TOKENS, ANSWER_TOKENS = 20, 5, 10
_GREEDY = {"do_sample": False, "max_new_tokens": ANSWER_TOKENS}


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def blocks(module):
    return next(part for part in module.get_decoder().modules() if isinstance(part, torch.nn.ModuleList))


class Generate:
    """transformers' `generate`, with the prompts' shared opening cached where a batch has one.

    With `cached` off and batches of one, this is the loop of the paper's author.
    """

    def __init__(self, model):
        capped = getattr(model.module.config.get_text_config(), "attn_logit_softcapping", None)
        self.module = AutoModelForCausalLM.from_pretrained(
            model.checkpoint.name,
            dtype=model.module.dtype,
            device_map=model.module.device,
            attn_implementation="eager" if capped else None,  # the only one that honours the cap
            use_kernels=False,
        )
        self.pad, self.top_k, self._openings = model.tokenizer.eos_token_id, model.top_k, {}
        self.tensor = partial(torch.tensor, device=self.module.device)

    def sample(self, prompts, batch, cached=True):
        options = {"do_sample": True, "top_k": self.top_k or 0, "top_p": 1.0, "temperature": 1.0}
        rows = [prompt for prompt in sorted(prompts, key=len) for _ in range(SAMPLES)]
        for start in range(0, len(rows), batch):
            opening = commonprefix(prompts) if cached else []
            self._generate(rows[start : start + batch], opening, max_new_tokens=SAMPLE_TOKENS, **options)

    def answer(self, prompts, batch, cached=True, layer=None, vectors=(None,)):
        rows = [(prompt, vector) for prompt in sorted(prompts, key=len) for vector in vectors]
        for start in range(0, len(rows), batch):
            prompts_here, pushes = zip(*rows[start : start + batch], strict=True)
            opening = commonprefix(prompts) if cached else []
            self._opening_cache(opening)  # before the hook, which would steer it
            with nullcontext() if layer is None else self._steering(layer, pushes):
                self._generate(prompts_here, opening, **_GREEDY)

    @torch.inference_mode()
    def read(self, prompts):
        for prompt in prompts:
            self.module(self.tensor([prompt]), output_hidden_states=True)

    @torch.inference_mode()
    def log_probs(self, texts, batch, layer=None, vectors=None):
        """Of each token of equally long texts, with their states. Each may have a vector at its last token."""
        for start in range(0, len(texts), batch):
            tokens = self.tensor(texts[start : start + batch])
            with nullcontext() if layer is None else self._steering(layer, vectors[start : start + batch]):
                kept = 0 if layer is None else 1  # a sweep looks at the last token alone
                logits = self.module(tokens, output_hidden_states=True, use_cache=False, logits_to_keep=kept).logits
            logits.log_softmax(-1, dtype=torch.float32)

    def _steering(self, layer, pushes):
        added = self.tensor(np.stack(pushes), dtype=self.module.dtype)

        def push(block, inputs, output):
            (output[0] if isinstance(output, tuple) else output)[:, -1] += added

        return blocks(self.module)[layer].register_forward_hook(push)

    @torch.inference_mode()
    def _opening_cache(self, opening):
        if opening and tuple(opening) not in self._openings:
            output = self.module(self.tensor([opening]), use_cache=True)
            # Its name depends on the version of transformers.
            self._openings[tuple(opening)] = {name: each for name, each in output.items() if name != "logits"}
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
        return self.module.generate(
            self.tensor(tokens), attention_mask=self.tensor(mask), pad_token_id=self.pad, **options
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
