"""CUDA tensors through PyTorch: types, streams, CUDA graphs, and errors that only the GPU can see."""

import json

import pytest
import torch
from torch._dynamo.utils import counters
from torch.nn.attention.flex_attention import create_block_mask

import samebits.torch
from samebits.torch import flex_attention, mask_from_mod, run_graph
from tests.python.devices import (
    assert_same_bits,
    causal,
    needs_gpu,
    operands,
    plain_attention,
    with_gradients,
)

pytestmark = needs_gpu
LENGTH = 200


def leaves(seed=0, dtype=torch.bfloat16):
    slopes = torch.rand(2, generator=torch.Generator().manual_seed(seed)) / 16
    return [
        *operands("cuda", 2, 2, LENGTH, 64, dtype=dtype, grad=True, seed=seed),
        slopes.cuda().requires_grad_(),
    ]


def masks():
    return {"mod": mask_from_mod(causal), "lists": create_block_mask(causal, None, None, LENGTH, LENGTH)}


def step(query, key, value, slopes, mask, cap=20):
    def score_mod(score, b, h, q_idx, kv_idx):
        return cap * torch.tanh(score / cap) + slopes[h] * (kv_idx - q_idx)

    return flex_attention(query * 2, key, value, score_mod, mask, scale=0.07) * 2


@pytest.mark.parametrize(
    "dtype, tolerance", [(torch.bfloat16, 2e-2), (torch.float16, 3e-3), (torch.float32, 2e-4)]
)
def test_each_type_against_float64(dtype, tolerance):
    tensors = leaves(dtype=dtype)[:3]
    kept = torch.ones(LENGTH, LENGTH, dtype=torch.bool, device="cuda").tril()
    ours = with_gradients(flex_attention(*tensors, block_mask=mask_from_mod(causal)), tensors)
    right = with_gradients(plain_attention(*(each.double() for each in tensors), kept=kept), tensors)
    for got, expected in zip(ours, right, strict=True):
        assert (got - expected).abs().max() <= tolerance * expected.abs().max()


def test_autocast():
    tensors = leaves(dtype=torch.float32)[:3]
    with torch.autocast("cuda", torch.bfloat16):
        out = flex_attention(*tensors)
    assert_same_bits(out, flex_attention(*(each.bfloat16() for each in tensors)))


@pytest.mark.parametrize("kind", ["mod", "lists"])
def test_a_call_runs_on_the_current_stream_and_waits_for_nothing(kind):
    tensors, mask = leaves(), masks()[kind]
    out = step(*tensors, mask)
    expected = out, *torch.autograd.grad(out, tensors, out)
    late = [torch.zeros_like(each) for each in tensors]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(2_000_000_000)
        late = [
            each.copy_(source.detach()).requires_grad_() for each, source in zip(late, tensors, strict=True)
        ]
        out = step(*late, mask)
        results = out, *torch.autograd.grad(out, late, out)
        assert not stream.query()
    stream.synchronize()
    assert_same_bits(results, expected)


@pytest.mark.parametrize("kind, warm", [("mod", True), ("lists", True), ("mod", False)])
def test_a_captured_step_replays_on_new_data(kind, warm):
    """With no warm-up, the program is compiled and loaded during the capture."""
    held, mask = leaves(dtype=torch.bfloat16 if warm else torch.float16), masks()[kind]

    def train(tensors):
        out = step(*tensors, mask)
        return out.detach(), *torch.autograd.grad(out, tensors, out)

    if warm:
        train([each.detach().requires_grad_() for each in held])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = train(held)
    for seed in 1, 2:
        fresh = leaves(seed, held[0].dtype)
        for each, source in zip(held, fresh, strict=True):
            each.detach().copy_(source.detach())
        graph.replay()
        assert_same_bits(results, train(fresh))


@pytest.mark.parametrize("kind", ["mod", "lists"])
def test_training_under_the_compilers_cuda_graphs(kind):
    torch.compiler.reset()
    counters.clear()
    compiled, mask = torch.compile(step, mode="reduce-overhead", fullgraph=True), masks()[kind]
    for seed in range(4):
        tensors = leaves(seed)
        expected = with_gradients(step(*tensors, mask), tensors)
        torch.compiler.cudagraph_mark_step_begin()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            assert_same_bits(with_gradients(compiled(*tensors, mask), tensors), expected)
    assert counters["inductor"]["cudagraph_skips"] == 0
    assert not [each.name for each in profile.events() if each.name.startswith("samebits::")]


def test_bad_offsets_are_reported_by_synchronize():
    shapes = dict.fromkeys(["query", "key", "value"], {"dtype": "bf16", "shape": ["T", 2, 64]})
    shapes |= dict.fromkeys(["cu_seqlens_q", "cu_seqlens_kv"], {"dtype": "i32", "shape": ["N"]})
    node = {"op": "attention", "out": "out"} | {name: name for name in shapes}
    graph = json.dumps({"version": 1, "inputs": shapes, "nodes": [node], "outputs": ["out"]})

    def run(*offsets):
        starts = torch.tensor(offsets, dtype=torch.int32, device="cuda")
        tensors = *operands("cuda", 50, 2, 64, dtype=torch.bfloat16), starts, starts
        return run_graph(graph, dict(zip(shapes, tensors, strict=True)))["out"]

    expected = run(0, 20, 50)
    run(0, 70, 50)
    with pytest.raises(ValueError, match="cu_seqlens"):
        samebits.torch.synchronize()
    assert_same_bits(run(0, 20, 50), expected)
    samebits.torch.synchronize()


def test_an_index_out_of_range_is_reported_by_the_next_call():
    tensors, short = leaves()[:3], torch.zeros(LENGTH - 1, device="cuda")
    flex_attention(*tensors)
    flex_attention(*tensors, lambda s, b, h, q, k: s + short[k])
    torch.cuda.synchronize()
    with pytest.raises(ValueError, match="short"):
        flex_attention(*tensors)
    assert flex_attention(*tensors).isfinite().all()
