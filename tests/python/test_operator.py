"""samebits under PyTorch's transforms, compilers and kinds of tensor."""

import functools
import io
import json
import os
import subprocess
import sys

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from samebits.torch import AuxRequest, _graph, flex_attention, mask_from_mod, options, run_graph
from tests.python.devices import (
    Calls,
    assert_close,
    assert_same_bits,
    causal,
    on_each_device,
    operands,
    plain_attention,
    with_gradients,
)

# Its backward pass needs `doubled`, which is not an output.
TWO_NODES = """{
  // Comments, trailing commas and nulls, as on the command line. "#" starts one too.
  "version": 1,
  "inputs": {
    "x": {"dtype": "FP32", "shape": ["B", 2, "S", 16], "grad": true, "fill": null}, # "a string"
  },
  "nodes": [
    {"op": "map", "out": "doubled", "dtype": "f32", "shape": ["B", 2, "S", 16], /* ,] */
     "expr": "2 * x[i0, i1, i2, i3] + 0 * (i0 // 2)"},
    {"op": "attention", "query": "x", "key": "doubled", "value": "x", "out": "o", "lse": null},
  ],
  "outputs": ["o"],
}"""


def biased(query, key, value, bias):
    return flex_attention(query, key, value, lambda s, b, h, q, k: s + bias[b, h, q, k])


def biased_operands(device, *samples, grad=False):
    bias = torch.randn(*samples, 2, 2, 12, 12).to(device).requires_grad_(grad)
    return *operands(device, *samples, 2, 2, 12, 16, grad=grad), bias


def gradients_of(attention):
    return torch.func.grad(lambda *each: attention(*each).square().sum(), argnums=(0, 1, 2, 3))


@on_each_device
def test_grad_vjp_and_jacrev(device):
    tensors = biased_operands(device)
    assert_close(gradients_of(biased)(*tensors), gradients_of(plain_attention)(*tensors))
    ours, right = (torch.func.vjp(each, *tensors)[1] for each in (biased, plain_attention))
    assert_close(ours(tensors[0]), right(tensors[0]))
    ours, right = (
        torch.func.jacrev(lambda *x, each=each: each(*x)[1, 0, :3, 0], argnums=(1, 3))(*tensors)
        for each in (biased, plain_attention)
    )
    assert_close(ours, right)


@on_each_device
@pytest.mark.parametrize("axes", [(0, 0, 0, 0), (2, None, None, None), (None, None, None, 1)])
def test_vmap_keeps_the_bits_of_each_sample(device, axes):
    stacked = biased_operands(device, 3)
    given = [x[0] if axis is None else x.movedim(0, axis) for x, axis in zip(stacked, axes, strict=True)]
    samples = [[x[0 if axis is None else i] for x, axis in zip(stacked, axes, strict=True)] for i in range(3)]
    assert_same_bits(torch.vmap(biased, axes)(*given), torch.stack([biased(*each) for each in samples]))
    assert_close(*(torch.vmap(gradients_of(each), axes)(*given) for each in (biased, plain_attention)))
    assert_close(*(gradients_of(torch.vmap(each, axes))(*given) for each in (biased, plain_attention)))


def test_vmap_of_no_samples():
    assert torch.vmap(flex_attention)(*operands("cpu", 0, 2, 2, 12, 16)).shape == (0, 2, 2, 12, 16)


def test_two_levels_that_want_different_gradients():
    """The outer level cannot use the saved block of the inner level's program."""

    def results(attention):
        query, key, value = operands("cpu")
        key.requires_grad_()
        out, _ = torch.func.vjp(lambda x: attention(x, key, value), query)
        return with_gradients(out, [key])

    with options(backend="emulator"):
        assert_close(results(flex_attention), results(plain_attention))


def test_other_derivatives_are_refused_by_name():
    query, key, value = operands("cpu")

    def loss(x):
        return flex_attention(x, key, value).square().sum()

    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(loss, (query,), (key,))
    with pytest.raises(NotImplementedError, match="forward-mode"), forward_ad.dual_level():
        loss(forward_ad.make_dual(query, key))
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(torch.func.grad(loss), (query,), (key,))
    with pytest.raises(NotImplementedError, match="second derivative"):
        torch.func.grad(lambda x: torch.func.grad(loss)(x).sum())(query)
    (gradient,) = torch.autograd.grad(loss(query.requires_grad_()), query, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        (gradient + query).sum().backward()
    # A tangent that does not pass through attention is no obstacle.
    scaled = torch.func.jvp(
        lambda x: x * flex_attention(key, key, value), (key * 0,), (torch.ones_like(key),)
    )
    assert_same_bits(scaled[1], flex_attention(key, key, value))


@on_each_device
def test_a_tensor_scale_has_a_gradient(device):
    leaves = *operands(device, grad=True), torch.tensor([0.3], device=device, requires_grad=True)
    ours, right = (each(*leaves[:3], scale=leaves[3]) for each in (flex_attention, plain_attention))
    assert_close(with_gradients(ours, leaves), with_gradients(right, leaves))
    with pytest.raises(ValueError, match="scale must be one number"):
        flex_attention(*leaves[:3], scale=torch.ones(2, 1, 1))


class Biased(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.slopes = torch.nn.Parameter(torch.tensor([0.5, -0.25], device=device))

    def forward(self, query, key, value):
        def score_mod(score, b, h, q_idx, kv_idx):
            return score * 0.75 + self.slopes[h] * (q_idx - kv_idx) / 3

        return flex_attention(query, key, value, score_mod, mask_from_mod(causal), scale=0.3)


@on_each_device
@pytest.mark.parametrize("strict", [False, True])
def test_exported_without_gradients_then_loaded_and_trained(device, strict, tmp_path):
    model, file, length = Biased(device), io.BytesIO(), torch.export.Dim("length", min=2, max=99)
    with torch.no_grad(), options(save_to=tmp_path / "calls"):
        exported = torch.export.export(
            model, tuple(operands(device)), dynamic_shapes=[{2: length}] * 3, strict=strict
        )
    torch.export.save(exported, file)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    tensors = operands(device, 2, 2, 21, 16, grad=True)
    expected = with_gradients(model(*tensors), [*tensors, model.slopes])
    for module in loaded, torch.compile(loaded, backend="aot_eager", fullgraph=True):
        assert_same_bits(with_gradients(module(*tensors), [*tensors, loaded.slopes]), expected)
    assert not (tmp_path / "calls").exists()
    with options(save_to=tmp_path / "later"):
        loaded(*tensors)
    assert (tmp_path / "later/call0.json").exists()


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch no longer has torch.jit.trace")
def test_torch_jit_trace():
    with pytest.warns(torch.jit.TracerWarning):
        traced = torch.jit.trace(biased, biased_operands("cpu"), check_trace=False)
    tensors = biased_operands("cpu")
    assert_same_bits(traced(*tensors), biased(*tensors))


def test_the_result_of_a_reduce_node():
    inputs = {"x": {"dtype": "bf16", "shape": ["N", "K"]}}
    node = {"op": "reduce", "kind": "max", "expr": "x[i0, i1]", "shape": ["N"], "over": "K", "out": "y"}
    graph = json.dumps({"version": 1, "inputs": inputs, "nodes": [node], "outputs": ["y"]})
    x = torch.randn(3, 70, dtype=torch.bfloat16)
    assert_same_bits(run_graph(graph, {"x": x})["y"], x.amax(1).float())


@pytest.mark.parametrize("context", [functools.partial(torch.device, "meta"), FakeTensorMode])
def test_tensors_without_data(context):
    with context():
        query, key, value = (torch.empty(2, 12, 2, size, requires_grad=True) for size in (16, 16, 8))
        bias = torch.empty(2, 2, 12, 12, requires_grad=True)
        out = biased(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), bias)
        assert out.shape == (2, 2, 12, 8) and out.transpose(1, 2).is_contiguous()
        assert [each.shape for each in torch.autograd.grad(out.sum(), [key, bias])] == [key.shape, bias.shape]
        with pytest.raises(ValueError, match="'value'"):
            flex_attention(query, key, value[:, :, :1])


@on_each_device
def test_jagged_nested_tensors(device):
    def nested(lengths, seed):
        values = operands(device, sum(lengths), 2, 16, grad=True, seed=seed)
        offsets = torch.tensor([0, *lengths], device=device).cumsum(0)
        return values, [torch.nested.nested_tensor_from_jagged(x, offsets).transpose(1, 2) for x in values]

    (queries, _, _), (query, _, _) = nested([5, 1, 9], 0)
    (_, keys, values), (_, key, value) = nested([7, 3, 9], 1)
    mods = (lambda s, b, h, q, k: s + b * k / 4), mask_from_mod(causal)
    out, aux = flex_attention(query, key, value, *mods, return_aux=AuxRequest(lse=True, max_scores=True))
    assert out.shape == query.shape and aux.lse.shape == aux.max_scores.shape == query.shape[:3]
    parts = []
    for b, part in enumerate(
        zip(queries.split([5, 1, 9]), keys.split([7, 3, 9]), values.split([7, 3, 9]), strict=True)
    ):
        rows, columns = (torch.arange(len(each), device=device) for each in part[:2])
        heads_first = (each.transpose(0, 1) for each in part)
        parts.append(plain_attention(*heads_first, b * columns / 4, rows[:, None] >= columns))
    leaves = queries, keys, values
    assert_close(with_gradients(out.values(), leaves), with_gradients(torch.cat(parts, 1), leaves))
    with pytest.raises(ValueError, match="must all have the layout torch.jagged"):
        flex_attention(query, *operands(device, 3, 2, 9, 16)[:2])


@on_each_device
def test_checkpointing_keeps_the_bits(device):
    tensors = biased_operands(device, grad=True)
    expected = with_gradients(biased(*tensors).sin(), tensors)
    keep = functools.partial(create_selective_checkpoint_contexts, [torch.ops.samebits.forward.default])
    for settings, forwards in ({}, 2), ({"context_fn": keep}, 1):
        with Calls() as calls:
            out = checkpoint(lambda *x: biased(*x).sin(), *tensors, use_reentrant=False, **settings)
            assert_same_bits(with_gradients(out, tensors), expected)
        assert len(calls.seen) == forwards + 1
    out = checkpoint(lambda *x: biased(*x).sin(), *tensors, use_reentrant=True)
    out.backward(torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(device))
    assert_same_bits((out, *(each.grad for each in tensors)), expected)


@on_each_device
def test_opcheck(device):
    tensors = operands(device, grad=True)
    with Calls() as calls:
        Biased(device)(*tensors).sum().backward()
    (forward, (graph, settings, _, inputs, *numbers)), (backward, (_, _, saved, *rest)) = calls.seen
    for training in False, True:
        torch.library.opcheck(forward, (graph, settings, training, inputs, *numbers))
    torch.library.opcheck(backward, (graph, settings, [each.detach() for each in saved], *rest))


@on_each_device
@pytest.mark.parametrize("room", [True, False])
def test_a_compiled_graph_of_two_nodes_with_and_without_room_to_save(device, room, monkeypatch, tmp_path):
    if not room:
        monkeypatch.setattr(_graph.Signature, "saved_capacity", lambda *_: 256)
    x = operands(device, grad=True)[0]
    torch.compiler.reset()
    compiled = torch.compile(
        lambda x: run_graph(TWO_NODES, {"x": x})["o"], backend="aot_eager", fullgraph=True
    )
    with options(backend="emulator"):
        expected = with_gradients(run_graph(TWO_NODES, {"x": x})["o"], [x])
        with options(save_to=tmp_path):
            assert_same_bits(with_gradients(compiled(x), [x]), expected)
    assert_close(expected, with_gradients(plain_attention(x, 2 * x, x), [x]))
    assert len(list(tmp_path.glob("*.json"))) == (1 if room else 2)


def test_a_lazily_negated_tensor():
    query, key, value = operands("cpu")
    negated = torch.complex(key, query).conj().imag
    assert negated.is_neg()
    assert_same_bits(flex_attention(negated, key, value), flex_attention(-query, key, value))


def test_a_repeated_call_reads_and_writes_no_json(monkeypatch):
    tensors = biased_operands("cpu", grad=True)
    expected = with_gradients(biased(*tensors), tensors)
    monkeypatch.delattr(json, "dumps")
    monkeypatch.delattr(json, "loads")
    assert_same_bits(with_gradients(biased(*tensors), tensors), expected)


def test_a_plain_call_does_not_import_the_compiler():
    script = """
import sys, torch
import torch.nn.attention.flex_attention
before = set(sys.modules)
from samebits.torch import flex_attention, mask_from_mod
x = torch.randn(1, 1, 4, 8, requires_grad=True)
mask = mask_from_mod(lambda b, h, q, k: q >= k) if torch.__version__ >= (2, 11) else None
flex_attention(x, x, x, None, mask).sum().backward()
print(*(name for name in set(sys.modules) - before if name.startswith(("torch._dynamo", "torch._inductor"))))
# Here PyTorch does import it, in the middle of a trace.
flex_attention(x, x, x, lambda s, b, h, q, k: torch.nn.functional.mish(s) + x[0, 0, k].sum())
"""
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, ""), done.stderr
