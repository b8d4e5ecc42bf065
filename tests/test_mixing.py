"""The engine's short cuts within a block give what transformers' own steps give."""

import pytest
import tiny
import torch
import torch.nn.functional as F

from rivalry import Model
from rivalry.engine.mixing import mix


@pytest.mark.parametrize("offset", [0, -128, 128], ids=["ordinary scores", "all far below 0", "all far above 0"])
@pytest.mark.parametrize(("keys", "masked"), [(48, 48), (2304, 256)])
def test_attention_in_bfloat16_is_softmax_at_any_size_of_score(offset, keys, masked):
    generator = torch.Generator().manual_seed(0)
    q, k, v = (torch.randint(-1, 2, (2, 3, rows, 16), generator=generator).float() for rows in (200, keys, keys))
    q[..., 0], k[..., 0] = 0.5, 2 * offset  # whole numbers, which bfloat16 holds exactly
    mask = torch.where(torch.rand(2, 1, 200, masked, generator=generator) < 0.5, 0.0, -torch.inf)
    expected = F.scaled_dot_product_attention(q, k, v, F.pad(mask, (keys - masked, 0)), scale=1)
    found = mix(*(each.bfloat16() for each in (q, k, v, mask)), 1, None)
    assert (found.float() - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3"])
def test_fused_blocks_equal_the_models_own_and_give_way_to_a_hook(tmp_path, family, monkeypatch):
    model = Model(tiny.save_model(tmp_path, family, sliding_window=None), dtype="float32")
    generator = torch.Generator().manual_seed(0)
    for weights in (each for each in model.module.parameters() if each.dim() == 1):  # norms and biases start plain
        weights.data = torch.rand(weights.shape, generator=generator)
    ids, mlp, calls = list(range(2, 30)), model.network.blocks[1].mlp, []
    expected = model.module(torch.tensor([ids])).logits[0].numpy()
    forward = type(mlp).forward
    monkeypatch.setattr(type(mlp), "forward", lambda self, states: calls.append(self) or forward(self, states))
    assert model.read([ids], logits=True)[0].logits == pytest.approx(expected, abs=1e-3) and not calls
    mlp.down_proj.register_forward_hook(lambda layer, inputs, output: output * 0)
    assert model.read([ids], logits=True)[0].logits != pytest.approx(expected, abs=1e-3) and calls == [mlp]
