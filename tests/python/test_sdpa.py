"""scaled_dot_product_attention against PyTorch's own, in float64, and against flex_attention's bits."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right, causal_upper_left

from samebits.torch import flex_attention, mask_from_mod, options, scaled_dot_product_attention
from tests.python import reference
from tests.python.devices import on_each_device

# Query, key and value without their last axis, then the mask, and more arguments.
CALLS = {
    "plain": ((2, 4, 9), (2, 4, 11), (2, 4, 11), None, {}),
    "causal from the top left": ((2, 4, 5), (2, 4, 11), (2, 4, 11), None, dict(is_causal=True, scale=0.4)),
    "more queries than keys": ((2, 4, 11), (2, 4, 5), (2, 4, 5), None, dict(is_causal=True)),
    "grouped": ((2, 4, 9), (2, 2, 11), (2, 2, 11), (2, 4, 9, 11), dict(enable_gqa=True)),
    "grouped unequally": ((2, 12, 9), (2, 2, 11), (2, 3, 11), (9, 11), dict(enable_gqa=True)),
    "grouped, three axes": ((4, 9), (2, 11), (2, 11), (4, 1, 11), dict(enable_gqa=True)),
    "one key head": ((2, 4, 9), (2, 1, 11), (2, 1, 11), (2, 1, 1, 11), {}),
    "one query head": ((2, 1, 9), (2, 4, 11), (2, 1, 11), (4, 9, 1), {}),
    "shared keys": ((3, 2, 9), (1, 2, 11), (2, 11), (3, 1, 9, 11), {}),
    "two axes": ((9,), (11,), (11,), (9, 11), {}),
    "three axes": ((3, 9), (3, 11), (3, 11), (3, 9, 11), {}),
    "five axes": ((2, 3, 2, 9), (2, 1, 2, 11), (2, 3, 2, 11), (3, 1, 9, 11), {}),
    "one query": ((2, 4, 1), (2, 4, 11), (2, 4, 11), (2, 1, 1, 11), {}),
    "no keys": ((2, 4, 3), (2, 4, 0), (2, 4, 0), (3, 0), {}),
    "no batch": ((0, 4, 3), (0, 4, 5), (0, 4, 5), None, {}),
}


def expected(*tensors, **settings):
    with sdpa_kernel(SDPBackend.MATH):
        wide = [x.double() if x is not None and x.is_floating_point() else x for x in tensors]
        return F.scaled_dot_product_attention(*wide, **settings).float()


@pytest.mark.parametrize("name", CALLS)
@on_each_device
def test_results_and_gradients_are_pytorchs(name, device):
    torch.manual_seed(0)
    *shapes, mask_shape, settings = CALLS[name]
    operands = [
        torch.randn(*shape, size).to(device).requires_grad_()
        for shape, size in zip(shapes, (16, 16, 8), strict=True)
    ]
    masks = [None]
    if mask_shape:
        kept = (torch.rand(mask_shape) < 0.6).to(device)
        masks = [kept, torch.randn(mask_shape).to(device).masked_fill(~kept, -torch.inf).requires_grad_()]
    for mask in masks:
        leaves = [x for x in (*operands, mask) if x is not None and x.requires_grad]
        got = scaled_dot_product_attention(*operands, mask, **settings)
        torch.testing.assert_close(got, want := expected(*operands, mask, **settings), rtol=1e-4, atol=2e-5)
        weights = torch.randn_like(got)
        gradients = (torch.autograd.grad(x, leaves, weights, materialize_grads=True) for x in (got, want))
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=2e-4)


@on_each_device
def test_a_row_of_the_lowest_float_takes_the_mean_and_one_of_minus_infinity_zero(device):
    query, key, value = (x.to(device) for x in reference.operands(kv_heads=4, queries=3, keys=5))
    mask = torch.zeros(3, 5, device=device)
    mask[0], mask[1], mask[2, :2] = torch.finfo(mask.dtype).min, -torch.inf, torch.finfo(mask.dtype).min
    torch.testing.assert_close(
        scaled_dot_product_attention(query, key, value, mask), expected(query, key, value, mask)
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make, diagonal", [(causal_lower_right, 6), (causal_upper_left, 0)])
def test_causal_bias_objects(make, diagonal):
    operands = reference.operands(kv_heads=4, queries=5, keys=11)
    kept = torch.ones(5, 11, dtype=torch.bool).tril(diagonal)
    torch.testing.assert_close(
        scaled_dot_product_attention(*operands, make(5, 11)), expected(*operands, kept)
    )


@on_each_device
def test_the_bits_are_flex_attentions(device):
    operands = [x.to(device) for x in reference.operands(1, 4, 2, 100, 100, 32, torch.bfloat16)]
    kept = torch.ones(100, 100, dtype=torch.bool, device=device).tril()
    with options(backend="emulator"):
        want = flex_attention(*operands, None, mask_from_mod(lambda b, h, i, j: i >= j), enable_gqa=True)
        assert torch.equal(scaled_dot_product_attention(*operands, is_causal=True, enable_gqa=True), want)
        assert torch.equal(scaled_dot_product_attention(*operands, kept, enable_gqa=True), want)


def test_under_compile_and_autocast():
    query, key, value = reference.operands(queries=9, keys=11)
    arguments = query[0], key[0], value[0], torch.randn(9, 11)
    compiled = torch.compile(scaled_dot_product_attention, backend="aot_eager", fullgraph=True)
    with torch.autocast("cpu", torch.bfloat16):
        got = scaled_dot_product_attention(*arguments, enable_gqa=True)
        assert torch.equal(compiled(*arguments, enable_gqa=True), got)
        torch.testing.assert_close(
            got, F.scaled_dot_product_attention(*arguments, enable_gqa=True), rtol=0.02, atol=0.02
        )


@pytest.mark.parametrize(
    "settings, words",
    [
        (dict(dropout_p=1.1, enable_gqa=True), "probability must be from 0 to 1"),
        (
            dict(attn_mask=torch.ones(9, 6, dtype=torch.bool), enable_gqa=True),
            r"attn_mask has shape \[9, 6\]",
        ),
        (dict(attn_mask=torch.ones(9, 12), enable_gqa=True), r"attn_mask has shape \[9, 12\]"),
        (dict(attn_mask=torch.ones(9, 11, dtype=torch.int64), enable_gqa=True), "not torch.int64"),
        ({}, "enable_gqa=True"),
    ],
)
def test_refusals(settings, words):
    with pytest.raises((ValueError, NotImplementedError), match=words):
        scaled_dot_product_attention(*reference.operands(queries=9, keys=11), **settings)
