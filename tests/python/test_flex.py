import inspect
import json
import logging
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import flex_attention as pytorch
from torch.utils.checkpoint import checkpoint

from samebits.torch import AuxRequest, flex_attention, mask_from_mod, options, run_graph
from tests.python import reference

TABLE = torch.randn(4, 64, 6, generator=torch.Generator().manual_seed(2))


def causal(b, h, q_idx, kv_idx):
    return q_idx >= kv_idx


def test_the_signature_is_pytorchs():
    def parameters(function):
        return [
            (each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()
        ]

    # PyTorch 2.8 lacks the last, return_aux.
    count = None if hasattr(pytorch, "AuxRequest") else -1
    assert parameters(flex_attention)[:count] == parameters(pytorch.flex_attention)


@pytest.mark.parametrize(
    "score_mod",
    [
        lambda s, b, h, q, k: 1 - s / 2 + 2 ** (s / 4) - (-s).abs() + (q - k) % 3 * 0.1 + (q - k) // 5 * 0.1,
        lambda s, b, h, q, k: torch.where((q > k) & ~(k == 3), s, -float("inf")).clamp(min=-2),
        lambda s, b, h, q, k: (
            F.softplus(s) + F.silu(s) + F.relu(s) + F.elu(s) + F.gelu(s, approximate="tanh")
        ),
        lambda s, b, h, q, k: (
            s.sign() * s.square().log1p() + ((q - k) / 2).round() * 0.1 + torch.expm1(s / 9)
        ),
        lambda s, b, h, q, k: (
            s + torch.div(q - k, 7, rounding_mode="trunc") + torch.fmod(q - k, 3) + (q > k).float()
        ),
        lambda s, b, h, q, k: s + TABLE[h][q][1] * TABLE[h, k, -1] + TABLE[h, -1 - k].sum() + TABLE[0, 0, 0],
        lambda s, b, h, q, k: s + TABLE[h, q, 1:5:2] @ TABLE[h, k, :2] + TABLE[..., b][h, q].to(s.dtype),
        lambda s, b, h, q, k: (
            torch.maximum(s, torch.tensor(0.1)).masked_fill(q + 9 < k, -1e30) + torch.ones_like(s)
        ),
        lambda s, b, h, q, k: s * torch.log(torch.abs(q - k) / 8 + 1).long().clamp(1, 2) + (q ^ k >> 1) / 64,
    ],
)
def test_operations(score_mod):
    tensors = reference.operands(grad=True)
    out = flex_attention(*tensors, score_mod, enable_gqa=True)
    reference.assert_same_with_gradients(out, reference.attention(*tensors, score_mod), tensors)


def test_bad_arguments():
    query, key, value = reference.operands()
    with pytest.raises(ValueError, match="enable_gqa"):
        flex_attention(query, key, value)
    with pytest.raises(ValueError, match="lengths"):
        flex_attention(key, key, value, block_mask=pytorch.create_block_mask(causal, 1, 1, 9, 9, "cpu"))
    with pytest.raises(ValueError, match="^the tensor 'value'"):
        flex_attention(key, key, value[:, :, 1:])
    with pytest.raises(ValueError, match="SM_SCALE"):
        flex_attention(key, key, value, kernel_options={"BLOCK_M": 64, "SM_SCALE": 2.0})
    with pytest.raises(ValueError, match="scale must be finite"):
        flex_attention(key, key, value, scale=torch.nan)
    with pytest.raises(TypeError, match="score_mod must be a function, not ModMask"):
        flex_attention(key, key, value, mask_from_mod(causal))


@pytest.mark.parametrize("backend", ["eager", "emulator"])
def test_strided_views_lse_and_captured_gradients(backend):
    fused = torch.randn(2, 50, 3, 2, 16, requires_grad=True)
    bias = torch.randn(2, 99, requires_grad=True)
    query, key, value = fused.permute(2, 0, 3, 1, 4)

    def score_mod(score, b, h, q_idx, kv_idx):
        return score + bias[h, q_idx - kv_idx + 49]

    with options(backend=backend):
        out, aux = flex_attention(
            query,
            key,
            value,
            score_mod,
            pytorch.create_block_mask(causal, None, None, 50, 50, "cpu"),
            kernel_options={"BLOCK_M": 64},
            return_aux=AuxRequest(lse=True, max_scores=True),
        )
    scores = reference.scores_of(query, key, score_mod, causal)
    assert out.transpose(1, 2).is_contiguous()
    torch.testing.assert_close(aux.max_scores, scores.amax(-1))
    reference.assert_same_with_gradients(aux.lse, scores.logsumexp(-1), [fused, bias])
    reference.assert_same_with_gradients(out.sum(), (scores.softmax(-1) @ value).sum(), [fused, bias])


def test_new_lengths_and_values_compile_nothing(caplog):
    def call(length, offset):
        tensors = reference.operands(queries=length, keys=length + offset, size=24)
        slopes = torch.rand(length)
        mods = (lambda s, b, h, q, k: s + slopes[q] * k / 50), (lambda b, h, q, k: q + offset >= k)
        out = flex_attention(*tensors, mods[0], mask_from_mod(mods[1]), enable_gqa=True)
        torch.testing.assert_close(out, reference.attention(*tensors, *mods))

    with caplog.at_level(logging.INFO, "samebits"):
        for length, offset in (5, 0), (70, 0), (9, 3), (1, 4), (5, 0):
            call(length, offset)
            assert len(caplog.records) == 1


@pytest.mark.parametrize("backend, compiler", [("eager", "inductor"), ("emulator", "aot_eager")])
def test_torch_compile_and_checkpointing_keep_the_bits(backend, compiler):
    weight = torch.randn(4, requires_grad=True)

    def step(query, key, value, block_mask):
        slopes = weight.flip(0)
        return flex_attention(
            query, key, value, lambda s, b, h, q, k: s + slopes[h] * (q - k) / 64, block_mask, enable_gqa=True
        )

    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, backend=compiler)
    for length in 40, 70:
        tensors = reference.operands(queries=length, keys=length, grad=True)
        documents = torch.arange(length) // 25
        block_mask = pytorch.create_block_mask(
            pytorch.and_masks(causal, lambda b, h, q, k: documents[q] == documents[k]),  # noqa: B023
            *(None, None, length, length, "cpu"),
        )
        results = []
        for function in step, compiled, lambda *each: checkpoint(step, *each, use_reentrant=False):
            with options(backend=backend):
                out = function(*tensors, block_mask)
                results.append((out, *torch.autograd.grad(out, [*tensors, weight], torch.ones_like(out))))
        torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


def test_a_saved_call_can_be_checked(samebits, tmp_path):
    with options(save_to=tmp_path):
        flex_attention(*reference.operands(), lambda s, b, h, q, k: s + TABLE[h, k, 0], enable_gqa=True)
    files = tmp_path / "call0.json", "--inputs", tmp_path / "call0.safetensors"
    assert samebits("check", *files, "--backend", "eager", "--json")["parity"][0]["passed"]


def test_a_whole_graph_with_packed_sequences():
    graph = json.loads((Path(__file__).parents[2] / "examples/packed.json").read_text())
    node = graph["nodes"][0]
    tensors = {}
    for role in "query", "key", "value":
        graph["inputs"][node[role]]["dtype"] = "f32"
        tensors[node[role]] = torch.randn(12, *graph["inputs"][node[role]]["shape"][1:], requires_grad=True)
    bounds = dict.fromkeys((node["cu_seqlens_q"], node["cu_seqlens_kv"]), torch.tensor([0, 5, 12]).int())
    out = run_graph(json.dumps(graph), tensors | bounds)[node["out"]]
    second = [tensor[None, 5:].transpose(1, 2) for tensor in tensors.values()]
    expected = reference.attention(*second, mask_mod=causal)[0].transpose(0, 1)
    reference.assert_same_with_gradients(out[5:], expected, list(tensors.values()))
