"""Half precision on a CPU without instructions for it gives what PyTorch's own kernels give."""

from contextlib import nullcontext

import numpy as np
import pytest
import tiny
import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM

from rivalry import Model
from rivalry.engine import mixing, network, widening

TEXT, ANSWERS = list(range(2, 30)), ([5, 6], [7, 8, 9])


@pytest.fixture(autouse=True)
def slow_cpu(monkeypatch):
    for module in (mixing, widening):
        monkeypatch.setattr(module, "fast_in_bfloat16", lambda _: False)
    monkeypatch.setattr(widening, "_BLOCK_WEIGHTS", 1)


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt_neox", "bloom"])
def test_a_loaded_model_reads_and_attributes_as_with_its_own_kernels(family, dtype, monkeypatch):
    torch.manual_seed(0)
    loaded = AutoModelForCausalLM.from_config(tiny.config(family, initializer_range=0.05), dtype=dtype)
    model, widened, linear = Model(loaded, tokenizer=tiny.tokenizer()), set(), widening._linear
    monkeypatch.setattr(widening, "_linear", lambda *given: widened.add(id(given[1])) or linear(*given))

    def measure():
        return model.read([TEXT], logits=True)[0].logits, model.attribute(TEXT, ANSWERS, [0]).gradients[0]

    found = measure()
    assert widened >= {id(part.weight) for part in loaded.modules() if isinstance(part, torch.nn.Linear)}
    assert {weights.dtype for weights in loaded.parameters()} == {dtype}
    assert model.scheduler.uses_tree == (family not in tiny.WITHOUT_TREES)
    monkeypatch.setattr(network, "widening", lambda *_: nullcontext())
    assert max(map(distance, found, measure())) < 4 * torch.finfo(dtype).eps


def test_a_product_is_rounded_once_and_its_gradient_keeps_no_widened_weights():
    torch.manual_seed(0)
    layer, kept = torch.nn.Linear(300, 700, dtype=torch.bfloat16), []
    inputs, slopes = torch.randn(2, 5, 300).bfloat16().requires_grad_(), torch.randn(2, 5, 700).bfloat16()
    with widening.widening(inputs.device, inputs.dtype), torch.autograd.graph.saved_tensors_hooks(kept.append, id):
        outputs = layer(inputs)
    exact = F.linear(inputs.double(), layer.weight.double(), layer.bias.double())
    assert (outputs == exact.bfloat16()).float().mean() > 0.99 and not kept
    (gradient,) = torch.autograd.grad(outputs, inputs, slopes)
    assert (gradient == (slopes.double() @ layer.weight.double()).bfloat16()).float().mean() > 0.99
