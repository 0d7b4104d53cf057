"""The RMS norm and RoPE of Transformers' models in one call each, against their separate operators."""

import importlib
import inspect

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from transformers.models.llama import modeling_llama as llama

from samebits.torch import enabled, options
from samebits.transformers import _fused
from tests.python.devices import assert_same_bits, on_each_device, with_gradients
from tests.python.families import tiny
from tests.python.test_enabled import Operators
from tests.python.test_same_logprobs import SIZES


@pytest.fixture
def fused(monkeypatch):
    """Whether each call that tried the kernels took them."""
    taken, attempt = [], _fused._try

    def spy(*arguments):
        results = attempt(*arguments)
        taken.append(bool(results))
        return results

    monkeypatch.setattr(_fused, "_try", spy)
    _fused.fuse_family(vars(llama))
    torch.manual_seed(0)
    with enabled(), torch.no_grad():
        yield taken


@pytest.fixture(params=["eager", "emulator"])
def backend(request):
    with options(backend=request.param, target="gfx950"):
        yield


@pytest.mark.parametrize(
    "dtype, weights", [(torch.bfloat16,) * 2, (torch.float32,) * 2, (torch.float16, torch.float32)]
)
@on_each_device
def test_a_norm_keeps_its_bits(dtype, weights, device, fused, backend):
    norm = llama.LlamaRMSNorm(600, 1e-5).to(device, weights)
    norm.weight.normal_()
    for scale in 1, 1e-3:
        x = (torch.randn(2, 9, 600) * scale).to(device, dtype)
        assert_same_bits(norm(x), inspect.unwrap(llama.LlamaRMSNorm.forward)(norm, x))
    with torch.enable_grad():
        leaves = [x.requires_grad_(), norm.weight]
        results = norm(x), _fused.norm.formula(norm, x)
        assert_same_bits(*(with_gradients(each + x, leaves) for each in results))
    assert fused == [True, True, dtype != torch.float32]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@on_each_device
def test_rope_keeps_its_bits_and_strides(dtype, device, fused, backend):
    for batch in 1, 2, 2:
        q, k = (torch.randn(2, 3, heads, 12).to(device, dtype).transpose(1, 2) for heads in (4, 2))
        cos, sin = torch.randn(2, batch, 3, 12).to(device, dtype)
        got, want = (f(q, k, cos, sin) for f in (llama.apply_rotary_pos_emb, _fused.rope.formula))
        assert_same_bits(got, want)
        assert [x.stride() for x in got] == [x.stride() for x in want]
    with torch.enable_grad():
        leaves = [q.requires_grad_(), k.requires_grad_()]
        results = (f(q, k, cos, sin) for f in (llama.apply_rotary_pos_emb, _fused.rope.formula))
        assert_same_bits(*(with_gradients(torch.cat(each, 1), leaves) for each in results))
    assert fused == [True] * 4


def test_second_derivatives(fused):
    norm = llama.LlamaRMSNorm(12).half()
    x, cos, sin = torch.randn(1, 3, 2, 12).half().requires_grad_(), *torch.randn(2, 1, 3, 12).half()

    def curvature(normalise, rotate):
        heads = normalise(x).transpose(1, 2)
        (first,) = torch.autograd.grad(torch.mul(*rotate(heads, heads, cos, sin)).sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)[0].float()

    with torch.enable_grad():
        got = curvature(norm, llama.apply_rotary_pos_emb)
        want = curvature(lambda x: _fused.norm.formula(norm, x), _fused.rope.formula)
    assert fused == [True] * 2 and (got - want).norm() < 0.01 * want.norm()


@on_each_device
def test_a_model_takes_them_and_keeps_its_bits(device, fused, monkeypatch):
    config = llama.LlamaConfig(**SIZES)
    model = tiny.build(llama.LlamaForCausalLM, config, "samebits").to(device, torch.bfloat16)
    tokens = torch.arange(1, 11, device=device).view(2, 5)
    fused.clear()
    sampled = model(tokens).logits
    with torch.enable_grad():
        trained = with_gradients(model(tokens).logits, list(model.parameters()))
        monkeypatch.setattr(_fused, "_may_fuse", lambda: False)
        assert_same_bits(trained, with_gradients(model(tokens).logits, list(model.parameters())))
    assert_same_bits(sampled, trained[0])
    assert fused == [True] * 8


def test_a_checkpoint_recomputes_under_another_mode(fused):
    norm, x = llama.LlamaRMSNorm(8).half(), torch.randn(2, 8).half().requires_grad_()
    with torch.enable_grad():
        with Operators():
            watched = checkpoint(norm, x, use_reentrant=False)
        assert_same_bits(with_gradients(watched, [x]), with_gradients(norm(x), [x]))
    assert fused and all(fused)


def test_a_norm_that_asks_its_layer_more_is_left():
    class OptionRMSNorm:
        def forward(self, x):
            return x if hasattr(self, "bypass") else _fused.norm.formula(self, x)

    before = OptionRMSNorm.forward
    _fused.fuse_family({"OptionRMSNorm": OptionRMSNorm})
    assert OptionRMSNorm.forward is before


@pytest.mark.parametrize(
    "family, norm, rope",
    [
        ("qwen3", True, True),
        ("gemma", False, True),  # Adds 1 to its weight.
        ("olmo2", False, False),  # Rounds later.
        ("helium", False, False),  # Rotates neighbours.
    ],
)
def test_only_the_same_arithmetic_is_replaced(family, norm, rope):
    names = vars(importlib.import_module(f"transformers.models.{family}.modeling_{family}"))
    _fused.fuse_family(names)
    rotate = names["apply_rotary_pos_emb"]
    functions = names[f"{family.capitalize()}RMSNorm"].forward, getattr(rotate, "forward", rotate)
    assert [each.__code__.co_filename == _fused.__file__ for each in functions] == [norm, rope]
