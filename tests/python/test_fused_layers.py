"""The RMS norm and RoPE of Transformers' models in one call each, against their separate operators."""

import importlib
import inspect

import pytest
import torch
from transformers.models.llama import modeling_llama as llama

from samebits.torch import enabled, options
from samebits.transformers import _fused
from tests.python.devices import assert_same_bits, on_each_device
from tests.python.families import tiny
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
    with options(backend="emulator", target="gfx950"), enabled(), torch.no_grad():
        yield taken


@pytest.mark.parametrize(
    "dtype, weights", [(torch.bfloat16,) * 2, (torch.float32,) * 2, (torch.float16, torch.float32)]
)
@on_each_device
def test_a_norm_keeps_its_bits(dtype, weights, device, fused):
    norm = llama.LlamaRMSNorm(600, 1e-5).to(device, weights)
    norm.weight.normal_()
    for scale in 1, 1e-3:
        x = (torch.randn(2, 9, 600) * scale).to(device, dtype)
        assert_same_bits(norm(x), inspect.unwrap(llama.LlamaRMSNorm.forward)(norm, x))
    with torch.enable_grad():
        assert norm(x).requires_grad
    assert fused == [True, True, False]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@on_each_device
def test_rope_keeps_its_bits_and_strides(dtype, device, fused):
    for batch in 1, 2, 2:
        q, k = (torch.randn(2, 3, heads, 12).to(device, dtype).transpose(1, 2) for heads in (4, 2))
        cos, sin = torch.randn(2, batch, 3, 12).to(device, dtype)
        got, want = (f(q, k, cos, sin) for f in (llama.apply_rotary_pos_emb, _fused._rope_formula))
        assert_same_bits(got, want)
        assert [x.stride() for x in got] == [x.stride() for x in want]
    assert fused == [True] * 3


@on_each_device
def test_a_sampler_takes_them_and_has_the_trainers_bits(device, fused):
    config = llama.LlamaConfig(**SIZES)
    model = tiny.build(llama.LlamaForCausalLM, config, "samebits").to(device, torch.bfloat16)
    tokens = torch.arange(1, 11, device=device).view(2, 5)
    fused.clear()
    sampled = model(tokens).logits
    assert fused == [True] * 4
    with torch.enable_grad():
        assert_same_bits(model(tokens).logits, sampled)
    assert fused[4:] == [False] * 4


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
