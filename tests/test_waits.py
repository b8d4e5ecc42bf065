"""How often a decoding step would make the host wait for a GPU, counted on a CPU."""

import numpy as np
import pytest
import tiny
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from rivalry import Add, Clamp, Model, Request, load_sae
from rivalry.engine.capacity import Capacity

READS = {"item", "tolist", "numpy", "cpu", "__array__", "__bool__", "__int__", "__float__", "__index__"}
SIZED_BY_VALUES = {"nonzero", "unique", "unique_consecutive", "masked_select", "bincount"}


class Waits(TorchFunctionMode):
    """Takes a `torch.device` for the GPU and the string "cpu" for the host, and lists the calls that CUDA blocks on."""

    def __init__(self):
        super().__init__()
        self.found, self._on_host = [], WeakIdKeyDictionary()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        result = function(*args, **kwargs)
        given = tree_leaves([args, kwargs])
        tensors = [each for each in given if isinstance(each, torch.Tensor)]
        from_device = any(each not in self._on_host for each in tensors)
        names_device = any(isinstance(each, torch.device) for each in given)
        to_host = name == "cpu" or any(isinstance(each, str) and each == "cpu" for each in given)
        if name in ("to", "tensor", "as_tensor"):
            starts_there = isinstance(args[0], torch.Tensor) and args[0] not in self._on_host
            crosses = to_host if starts_there else names_device or from_device
            waits = crosses and not kwargs.get("non_blocking")
            result = result.clone() if crosses else result
        elif name in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            waits = from_device and any(map(self._blocks_as_an_index, indices))
        else:
            waits = from_device and name in READS | SIZED_BY_VALUES
            result = result.clone() if name == "cpu" else result
        self.found += [name] * waits
        if to_host or not (from_device or names_device):
            self._on_host.update({each: None for each in tree_leaves(result) if isinstance(each, torch.Tensor)})
        return result

    def _blocks_as_an_index(self, index):
        is_tensor = isinstance(index, torch.Tensor)
        return (
            index.dtype == torch.bool or index in self._on_host if is_tensor else isinstance(index, list | np.ndarray)
        )


def test_the_counter_sees_each_kind_of_wait():
    there = torch.ones(3)
    with Waits() as waits:
        here = torch.tensor([0, 1])
        here.tolist(), (there[here.to(there.device, non_blocking=True)] + 1).sum()
        assert not waits.found
        there.sum().item(), there[[0]], there[here], there[there > 0], here.to(there.device), there.cpu().numpy()
        torch.tensor([1], device=there.device)
    assert waits.found == ["item", *["__getitem__"] * 3, "to", "cpu", "tensor"]


@pytest.mark.parametrize("family", ["llama", "gemma2"])
@pytest.mark.parametrize("layers", [[], [0, 2]])
def test_a_step_waits_once_and_once_more_for_finished_states(tmp_path, monkeypatch, family, layers):
    model = Model(tiny.save_model(tmp_path / "model", family), device="cpu", dtype="float32")
    model.network.capacity = Capacity(tokens_per_tree=10_000, tokens_per_pass=9, logit_rows=1, scores_at_once=500)
    sae = load_sae(tiny.save_gemma_scope(tmp_path / "saes", [2]), layer=2)
    steering = [Add(1, np.ones(tiny.WIDTH), slice(-1, None)), Clamp(sae, 3, 2.0)]
    texts = ["Q: What is the capital of France?\nA:", "Who?"]
    kinds = [{}, {"temperature": 0.7, "samples": 6}, {"forced": [5, 6, 7]}, {"max_tokens": 2}]
    requests = [Request(text, some, **kind) for text in texts for some in ([], steering) for kind in kinds]
    stream, counts = model.stream(requests, 5, top_k=20, layers=layers), []
    with Waits() as waits:
        monkeypatch.setattr("rivalry.engine.transfers.wait_for", lambda _: waits.found.append("fetch"))
        for advanced in stream:
            expected = 1 + bool(layers and any(each.finish_reason for each in advanced))
            assert waits.found == ["fetch"] * expected
            counts.append(expected)
            waits.found.clear()
    assert len(counts) == 5
