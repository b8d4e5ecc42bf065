"""The engine's short cuts within a block give what transformers' own steps give."""

from contextlib import ExitStack

import pytest
import tiny
import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM

from rivalry import Model
from rivalry.engine import fused
from rivalry.engine.mixing import mix


@pytest.mark.parametrize("offset", [0, -128, 128], ids=["ordinary scores", "all far below 0", "all far above 0"])
@pytest.mark.parametrize(("keys", "masked"), [(48, 48), (2304, 256)])
def test_attention_in_bfloat16_is_softmax_at_any_size_of_score(offset, keys, masked, monkeypatch):
    monkeypatch.setattr("rivalry.engine.mixing.fast_in_bfloat16", lambda _: True)
    generator = torch.Generator().manual_seed(0)
    q, k, v = (torch.randint(-1, 2, (2, 3, rows, 16), generator=generator).float() for rows in (200, keys, keys))
    q[..., 0], k[..., 0] = 0.5, 2 * offset  # whole numbers, which bfloat16 holds exactly
    mask = torch.where(torch.rand(2, 1, 200, masked, generator=generator) < 0.5, 0.0, -torch.inf)
    expected = F.scaled_dot_product_attention(q, k, v, F.pad(mask, (keys - masked, 0)), scale=1)
    found = mix(*(each.bfloat16() for each in (q, k, v, mask)), 1, None)
    assert (found.float() - expected).norm() < 0.03 * expected.norm()


def assert_reads_as_its_module(model):
    ids = list(range(2, 30))
    found = model.read([ids], logits=True)[0].logits
    expected = model.module(torch.tensor([ids], device=model.module.device)).logits[0].detach().cpu()
    assert found == pytest.approx(expected.numpy(), abs=1e-3)


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3"])
def test_fused_blocks_equal_the_models_own(tmp_path, family, monkeypatch):
    model = Model(tiny.save_model(tmp_path, family, sliding_window=None), dtype="float32")
    generator = torch.Generator().manual_seed(0)
    for weights in (each for each in model.module.parameters() if each.dim() == 1):  # norms and biases start plain
        weights.data.copy_(torch.rand(weights.shape, generator=generator))
    blocks, forward = set(), fused._forward
    monkeypatch.setattr(
        fused, "_forward", lambda block, *rest, **more: blocks.add(block) or forward(block, *rest, **more)
    )
    assert_reads_as_its_module(model)
    assert len(blocks) == model.depth


@pytest.mark.parametrize("change", ["inner hook", "global hook", "class", "activation", "block hook"])
def test_a_users_change_to_the_model_counts(llama, monkeypatch, change):
    model = Model(llama, dtype="float32")
    block = model.network.blocks[1]
    with ExitStack() as undo:
        if change == "inner hook":
            block.mlp.register_forward_hook(lambda _, __, output: output * 0)
        elif change == "global hook":
            hook = torch.nn.modules.module.register_module_forward_hook
            undo.enter_context(hook(lambda part, _, output: output * 0 if part is block.mlp else None))
        elif change == "class":
            monkeypatch.setattr(type(block.mlp), "forward", lambda _, states: states)
        elif change == "activation":
            block.mlp.act_fn = torch.nn.Tanh()
        else:
            block.register_forward_hook(
                lambda _, __, output: output.index_fill(1, torch.tensor([3], device=output.device), 1.0)
            )
        assert_reads_as_its_module(model)


def test_autocast_leaves_the_residual_stream_in_float32(llama):
    model, found = Model(AutoModelForCausalLM.from_pretrained(llama, use_kernels=False), tokenizer=tiny.tokenizer()), []
    model.network.blocks[1].register_forward_hook(lambda _, __, output: found.append(output.dtype))
    with torch.autocast("cpu", torch.bfloat16):
        model.read([[2, 3, 4]])
    assert found == [torch.float32]
