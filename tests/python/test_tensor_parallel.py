"""Ranks on the CPU, against the same layers on one device, to the bit."""

import copy
import json

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, init_device_mesh
from torch.distributed.tensor.parallel import parallelize_module
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM  # noqa: F401

import samebits.transformers  # noqa: F401
from samebits.torch import enabled, options, run_graph
from samebits.torch.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    column_parallel_linear,
    row_parallel_linear,
)
from tests.python.devices import assert_close, assert_same_bits, with_gradients
from tests.python.ranks import on_ranks


def mine(tensor, dim):
    return tensor if dim is None else tensor.chunk(dist.get_world_size(), dim)[dist.get_rank()]


def compare(function, rows, inputs, outputs, dtype, cuts, **named):
    """`cuts` are the axes that the ranks share: of the result, the input, the weight and the bias."""
    whole = [torch.randn(shape).to(dtype) for shape in ((*rows, inputs), (outputs, inputs), (outputs,))]
    leaves = [mine(each, dim).clone().requires_grad_() for each, dim in zip(whole, cuts[1:], strict=True)]
    gradient = torch.randn(*rows, outputs).to(dtype)
    with enabled():
        expected = F.linear(*[each.requires_grad_() for each in whole])
    expected = expected, *torch.autograd.grad(expected, whole, gradient)
    out = function(*leaves, **named).add_(0)
    results = [out, *torch.autograd.grad(out, leaves, mine(gradient, cuts[0]))]
    expected = list(expected)
    if cuts[2] == 0:
        torch.testing.assert_close(results[1], mine(expected[1], cuts[1]), rtol=2**-7, atol=1e-4)
        expected[1] = in_rank_order(gradient, whole[1].detach())
    assert_same_bits(results, [mine(each, dim) for each, dim in zip(expected, cuts, strict=True)])


def in_rank_order(gradient, weight):
    """A column-parallel layer's gradient for its input: each rank's product in f32, added first to last."""
    name, ranks = "f32" if weight.dtype == torch.float32 else "bf16", dist.get_world_size()
    inputs = {"x": {"dtype": name, "shape": ["M", "K"]}, "w": {"dtype": name, "shape": ["N", "K"]}}
    node = {"op": "linear", "input": "x", "weight": "w", "parts": 1, "dtype": "f32", "out": "out"}
    graph = json.dumps({"version": 1, "inputs": inputs, "nodes": [node], "outputs": ["out"]})
    shares = zip(gradient.view(-1, len(weight)).chunk(ranks, 1), weight.t().chunk(ranks, 1), strict=True)
    total = sum(run_graph(graph, {"x": x, "w": w})["out"] for x, w in shares)
    return total.to(weight.dtype).view(*gradient.shape[:-1], weight.shape[1])


def functions():
    for dtype in torch.bfloat16, torch.float32:
        for rows in (), (0,), (3, 5):
            compare(row_parallel_linear, rows, 1024, 7, dtype, (None, -1, 1, None))
            compare(column_parallel_linear, rows, 9, 1096, dtype, (-1, None, 0, 0))
        compare(row_parallel_linear, (3, 40), 512, 70, dtype, (1, -1, 1, None), scatter_dim=1)
        compare(column_parallel_linear, (3, 40), 70, 600, dtype, (-1, 1, 0, 0), gather_dim=-2)


def an_all_reduce_differs():
    def plain(x, weight, bias):
        with enabled():
            out = F.linear(x, weight)
        dist.all_reduce(out.detach())
        return out + bias

    with pytest.raises(AssertionError, match="not equal"):
        compare(plain, (15,), 1024, 7, torch.float32, (None, -1, 1, None))


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def llama():
    sizes = {"hidden_size": 32, "head_dim": 64, "intermediate_size": 512, "vocab_size": 200}
    config = LlamaConfig(num_hidden_layers=2, num_attention_heads=8, num_key_value_heads=8, **sizes)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="samebits")
    plan = {"model.embed_tokens": RowwiseParallel(input_layouts=Replicate())}
    plan |= {f"model.layers.*.self_attn.{name}_proj": ColwiseParallel() for name in "qkv"}
    plan |= {f"model.layers.*.mlp.{name}_proj": ColwiseParallel() for name in ("gate", "up")}
    plan |= {f"model.layers.*.{name}_proj": RowwiseParallel() for name in ("self_attn.o", "mlp.down")}
    plan |= {"lm_head": ColwiseParallel(output_layouts=Replicate())}
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    sharded, tokens = parallelize_module(copy.deepcopy(model), mesh, plan), torch.randint(200, (2, 6))
    with enabled():
        expected, results = [
            with_gradients(each(tokens).logits, list(each.parameters())) for each in (model, sharded)
        ]
    assert sharded.lm_head.weight.to_local().shape == (200 // mesh.size(), 32)
    results = list(map(whole, results))
    # The logits, and the one gradient that has met no sum over ranks.
    assert_same_bits((results[0], results[-1]), (expected[0], expected[-1]))
    assert_close(results, expected)


def sequences():
    model = nn.Sequential(nn.LayerNorm(24), nn.Linear(24, 512), nn.SiLU(), nn.Linear(512, 24))
    plan = {
        "0": SequenceParallel(),
        "1": ColwiseParallel(input_layouts=Shard(1)),
        "3": RowwiseParallel(output_layouts=Shard(1), use_local_output=False),
    }
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    sharded, x = parallelize_module(copy.deepcopy(model), mesh, plan), torch.randn(2, 16, 24)
    share = mine(x, 1).clone().requires_grad_()
    with enabled():
        expected = with_gradients(model(x.requires_grad_()), [x, *model.parameters()])
        out = sharded(share)
        results = list(map(whole, with_gradients(out.full_tensor(), [share, *sharded.parameters()])))
    assert out.placements == (Shard(1),)
    assert_same_bits([results[0], results[4:]], [expected[0], expected[4:]])
    assert_close(results[1:4], [mine(expected[1], 1), *expected[2:4]])


@pytest.mark.parametrize("ranks", [2, 4, 8])
def test_the_bits_are_one_devices(ranks):
    on_ranks(ranks, functions, an_all_reduce_differs, llama, sequences)


def emulated():
    with options(backend="emulator"):
        compare(row_parallel_linear, (70,), 1024, 400, torch.bfloat16, (None, -1, 1, None))


def test_in_the_emulator():
    on_ranks(2, emulated)


def compiled_and_autocast():
    for function, cuts in (
        (row_parallel_linear, (None, -1, 1, None)),
        (column_parallel_linear, (-1, None, 0, 0)),
    ):
        compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
        compare(compiled, (4,), 512, 512, torch.float32, cuts)
        compare(torch.autocast("cpu")(function), (4,), 512, 512, torch.bfloat16, cuts)
    with torch.autocast("cpu"):
        assert row_parallel_linear(torch.ones(1, 256), torch.ones(2, 256)).dtype == torch.bfloat16


def test_under_compile_and_autocast():
    on_ranks(2, compiled_and_autocast)


def refusals():
    x, weight = torch.ones(3, 256), torch.ones(4, 256)
    with pytest.raises(ValueError, match="1, 2, 4 or 8 ranks, not 3"):
        row_parallel_linear(x, weight)
    pair = dist.new_group([0, 1])
    if dist.get_rank() == 2:
        return
    mesh = dist.DeviceMesh.from_group(pair, "cpu")
    for message, call in {
        "200 input features.*multiple of 512": lambda: row_parallel_linear(
            x[:, :100], weight[:, :100], group=pair
        ),
        "cannot share axis 0": lambda: row_parallel_linear(x, weight, group=pair, scatter_dim=0),
        "not axis -1": lambda: column_parallel_linear(x, weight, group=pair, gather_dim=-1),
        "must all be": lambda: row_parallel_linear(x, weight.half(), group=pair),
        "bias has shape": lambda: row_parallel_linear(x, weight, torch.ones(2), group=pair),
        "576 input features": lambda: parallelize_module(nn.Linear(576, 2), mesh, RowwiseParallel()),
        "7 output features": lambda: parallelize_module(nn.Linear(2, 7), mesh, ColwiseParallel()),
        "Partial": lambda: parallelize_module(
            nn.Linear(512, 2), mesh, RowwiseParallel(output_layouts=Partial())
        ),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_what_does_not_divide_is_refused():
    on_ranks(3, refusals)
