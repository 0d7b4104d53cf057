import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from samebits import flash_attn
from samebits.torch import enabled, options, scaled_dot_product_attention
from tests.python.devices import (
    assert_close,
    assert_same_bits,
    needs_gpu,
    on_each_device,
    operands,
    with_gradients,
)


def seeded(call, *arguments, seed=5, **named):
    torch.manual_seed(seed)
    return call(*arguments, **named)


def dropping(q, k, v):
    return scaled_dot_product_attention(q, k, v, dropout_p=0.25, is_causal=True)


@on_each_device
def test_results_and_gradients_are_those_of_one_mask(device):
    q, k, v = leaves = operands(device, 2, 2, 64, 64, grad=True)
    causal = torch.ones(64, 64, dtype=torch.bool, device=device).tril()
    kept = seeded(dropping, q, k, torch.eye(64, device=device).expand_as(v)) != 0
    assert kept[..., causal].float().mean().item() == pytest.approx(0.75, abs=0.02)
    weights = (q @ k.mT / 8).masked_fill(~causal, -torch.inf).softmax(3) * kept / 0.75
    assert_close(with_gradients(seeded(dropping, *leaves), leaves), with_gradients(weights @ v, leaves))


@on_each_device
def test_the_mask_follows_pytorchs_generator(device):
    leaves = operands(device, grad=True)
    expected = with_gradients(seeded(dropping, *leaves), leaves)
    assert not torch.equal(dropping(*leaves), expected[0])
    assert not torch.equal(seeded(dropping, *leaves, seed=6), expected[0])
    assert_same_bits(
        with_gradients(seeded(checkpoint, dropping, *leaves, use_reentrant=False), leaves), expected
    )
    torch.compiler.reset()
    compiled = torch.compile(dropping, backend="aot_eager", fullgraph=True)
    assert_same_bits(with_gradients(seeded(compiled, *leaves), leaves), expected)


def test_every_door_and_backend_has_the_same_mask():
    tensors = operands("cpu")
    expected = seeded(dropping, *tensors)
    flash = seeded(flash_attn.flash_attn_func, *(each.transpose(1, 2) for each in tensors), 0.25, causal=True)
    assert_same_bits(flash.transpose(1, 2), expected)
    with enabled():
        assert_same_bits(seeded(F.scaled_dot_product_attention, *tensors, None, 0.25, True), expected)
    with options(backend="emulator", target="gfx950"):
        assert_close(seeded(dropping, *tensors), expected)


@needs_gpu
def test_each_replay_of_a_cuda_graph_draws_a_new_mask():
    tensors, graph = operands("cuda"), torch.cuda.CUDAGraph()
    expected = [seeded(dropping, *tensors), dropping(*tensors)]
    with torch.cuda.graph(graph):
        out = dropping(*tensors)
    torch.manual_seed(5)
    for each in expected:
        graph.replay()
        assert_same_bits(out, each)
