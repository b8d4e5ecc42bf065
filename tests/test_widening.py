"""Half precision on a CPU without instructions for it gives what PyTorch's own kernels give."""

import numpy as np
import pytest
import tiny
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM

from rivalry import Model
from rivalry.engine import mixing, widening

TEXT, ANSWERS = list(range(2, 30)), ([5, 6], [7, 8, 9])


@pytest.fixture(autouse=True)
def slow_cpu(monkeypatch):
    for module in (mixing, widening):
        monkeypatch.setattr(module, "fast_in_bfloat16", lambda _: False)
    monkeypatch.setattr(widening, "_BLOCK_WEIGHTS", 1)


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


class Products(TorchDispatchMode):
    """The precisions in which products reach PyTorch's kernels."""

    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.overloadpacket.__name__.endswith(("mm", "linear", "matmul", "attention", "attention_for_cpu")):
            self.dtypes.add(args[0].dtype)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2", "bloom"])
def test_a_loaded_model_reads_and_attributes_as_with_its_own_kernels(family, dtype, monkeypatch):
    torch.manual_seed(0)
    loaded = AutoModelForCausalLM.from_config(tiny.config(family, initializer_range=0.05), dtype=dtype)
    model = Model(loaded, tokenizer=tiny.tokenizer())
    assert model.scheduler.uses_tree == (family not in tiny.WITHOUT_TREES)

    def measure():
        return model.read([TEXT], logits=True)[0].logits, model.attribute(TEXT, ANSWERS, [0]).gradients[0]

    with Products() as products:
        found = measure()
    assert products.dtypes == {torch.float32} and {weights.dtype for weights in loaded.parameters()} == {dtype}
    monkeypatch.setattr(widening, "_FEWEST_TOKENS", 1000)
    assert max(map(distance, found, measure())) < 4 * torch.finfo(dtype).eps


@pytest.mark.parametrize("in_inference_mode", [False, True])
def test_a_product_is_rounded_once(in_inference_mode):
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(300, 700, dtype=torch.bfloat16), torch.randn(2, 5, 300).bfloat16()
    widened = widening.widening(inputs.device, inputs.dtype, 10)
    with torch.inference_mode(in_inference_mode), Products() as products, widened:
        outputs = layer(inputs)
    exact = F.linear(inputs.double(), layer.weight.double(), layer.bias.double())
    assert (outputs == exact.bfloat16()).float().mean() > 0.99 and products.dtypes == {torch.float32}


def test_a_probe_in_a_users_hook_can_still_be_trained(llama):
    loaded = AutoModelForCausalLM.from_pretrained(llama, dtype=torch.bfloat16, use_kernels=False)
    model, probe = Model(loaded, tokenizer=tiny.tokenizer()), torch.nn.Linear(tiny.WIDTH, 1, dtype=torch.bfloat16)
    hook = torch.enable_grad()(lambda _, __, states: probe(states.detach()).sum().backward())
    loaded.model.layers[1].register_forward_hook(hook)
    model.read([TEXT])
    assert probe.bias.grad >= len(TEXT) and probe.weight.grad.any()
