"""Plain transformers with hooks, one prompt at a time: what the engine must equal."""

from contextlib import ExitStack
from functools import partial

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


class Reference:
    def __init__(self, name, prompt="{question}"):
        self.prompt = prompt
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float32, attn_implementation="eager", use_kernels=False
        )
        base = self.model.base_model
        self.blocks = base.layers if hasattr(base, "layers") else base.h

    def run(self, ids, edits=(), gradients=False):
        """Logits, and each block's output. An edit is a layer, its positions or None, and a function of states."""
        states = []

        def hook(layer, block, inputs, output):
            hidden = _hidden(output).clone()
            for _, positions, change in (edit for edit in edits if edit[0] == layer):
                rows = [place for place in range(len(ids)) if positions is None or place in positions]
                hidden[0, rows] = change(hidden[0, rows])
            states.append(hidden)
            return (hidden, *output[1:]) if isinstance(output, tuple) else hidden

        with ExitStack() as hooks, torch.set_grad_enabled(gradients):
            for layer, block in enumerate(self.blocks):
                hooks.enter_context(block.register_forward_hook(partial(hook, layer)))
            return self.model(torch.tensor([ids]), use_cache=False).logits[0], states

    def write(self, ids, count, edits=()):
        """Greedy tokens, with no cache."""
        written = []
        while len(written) < count and written[-1:] != [self.tokenizer.eos_token_id]:
            written.append(self.run([*ids, *written], edits)[0][-1].argmax().item())
        return written

    def ids(self, question):
        return torch.tensor([self.tokenizer(self.prompt.format(question=question))["input_ids"]])

    @torch.no_grad()
    def look(self, question):
        """Next-token probabilities, and each block's output at the last token."""
        states = []
        with ExitStack() as hooks:
            for block in self.blocks:
                hooks.enter_context(block.register_forward_hook(lambda _, __, out: states.append(_hidden(out)[0, -1])))
            logits = self.model(self.ids(question)).logits[0, -1]
        return logits.softmax(-1), torch.stack(states)

    def generate(self, question, **options):
        ids = self.ids(question)
        output = self.model.generate(
            ids, attention_mask=torch.ones_like(ids), pad_token_id=self.tokenizer.eos_token_id, **options
        )
        return self.tokenizer.batch_decode(
            output[:, ids.shape[1] :], skip_special_tokens=True, clean_up_tokenization_spaces=False
        )

    def greedy(self, question):
        return self.generate(question, do_sample=False, max_new_tokens=10)[0]

    def steering(self, layer, vector, every_token=True):
        def push(block, inputs, output):
            if every_token or _hidden(output).shape[1] > 1:
                _hidden(output)[:, -1] += vector

        return self.blocks[layer].register_forward_hook(push)

    def flips(self, questions, layer, vectors):
        before = [self.greedy(question).strip().lower() for question in questions]
        rows = []
        for vector in vectors:
            with self.steering(layer, vector):
                rows.append([self.greedy(q).strip().lower() != text for q, text in zip(questions, before, strict=True)])
        return rows

    def first_words(self, question, n, top_k=0):
        torch.manual_seed(0)
        sampling = {"do_sample": True, "top_k": top_k, "top_p": 1.0, "temperature": 1.0, "max_new_tokens": 5}
        texts = self.generate(question, num_return_sequences=n, **sampling)
        return [(text.split() or [""])[0].lower() for text in texts]


def _hidden(output):
    return output[0] if isinstance(output, tuple) else output
