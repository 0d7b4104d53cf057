"""A launch chooses its kernels by the size of the work. Large work must have the bits of its small parts."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from samebits.torch import flex_attention, mask_from_mod, options
from tests.python.devices import causal, needs_gpu

pytestmark = needs_gpu


def noise(*shape):
    generator = torch.Generator("cuda").manual_seed(sum(shape))
    return torch.randn(shape, generator=generator, device="cuda", dtype=torch.bfloat16)


def with_kernels(call):
    """What it gives, and the names of our kernels that ran."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        results = call()
        torch.cuda.synchronize()
    return results, [event.name for event in profiler.events()]


def named(kernels, label):
    return [name for name in kernels if name.startswith(label)]


def results(query, key, value, out_gradient, score_mod=None):
    leaves = [each.detach().requires_grad_() for each in (query, key, value)]
    out = flex_attention(*leaves, score_mod, mask_from_mod(causal), enable_gqa=True)
    return out, *torch.autograd.grad(out, leaves, out_gradient)


def gradients(*tensors):
    return results(*tensors)[1:]


def operands(batch, heads, length, size):
    query, out_gradient = noise(2, batch, heads[0], length, size)
    key, value = noise(3, batch, heads[1], length, size)[1:]
    return query, key, value, out_gradient


def spoil(query, key, value, out_gradient):
    """In the last sequence. The query is masked for the later half of its block of keys."""
    query[-1, 0, 158, 3] = value[-1, -1, -40, 5] = torch.nan


def assert_last_agrees(whole, alone):
    for ours, expected in zip(whole, alone, strict=True):
        assert expected.isfinite().any()
        torch.testing.assert_close(ours[-1:], expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("size", [64, 128])
def test_few_keys_take_smaller_blocks(size):
    tensors = operands(24, (8, 2), 460, size)
    spoil(*tensors)
    whole, many = with_kernels(lambda: gradients(*tensors))
    alone, few = with_kernels(lambda: gradients(*(each[-1:] for each in tensors)))
    assert named(many, "key_gradient") != named(few, "key_gradient")
    assert_last_agrees(whole, alone)


@pytest.mark.parametrize("batch, rounds", [(5, 2), (17, 0)])
def test_stored_gradients_stay_within_their_gibibyte(batch, rounds):
    """Alone, a sequence takes one round. A key head of the larger batch does not fit at all."""
    tensors = operands(batch, (10, 5), 4000, 256)
    spoil(*tensors)
    alone, one_round = with_kernels(lambda: gradients(*(each[-1:] for each in tensors)))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    whole, kernels = with_kernels(lambda: gradients(*tensors))
    assert torch.cuda.max_memory_allocated() - before < 2**30 * bool(rounds) + 7 * tensors[0].nbytes
    (reading,) = named(one_round, "key_gradient")
    assert kernels.count(reading) == rounds
    assert_last_agrees(whole, alone)


def test_unordered_sums_of_stored_gradients_reach_their_keys():
    tensors = operands(1, (2, 1), 700, 256)
    with options(fast=True):
        unordered = gradients(*tensors)
    for ours, expected in zip(unordered, gradients(*tensors), strict=True):
        torch.testing.assert_close(ours, expected)


@pytest.mark.parametrize("size", [64, 128, 256])
def test_drawn_items_have_the_bits_of_first_items(size):
    """The first sequence's blocks are drawn last. Each has several segments, and a masked value is NaN."""
    tensors = operands(29, (2, 2), 4200, size)
    tensors[2][0, 0, 4150, 5] = torch.nan
    whole, many = with_kernels(lambda: results(*tensors))
    alone, few = with_kernels(lambda: results(*(each[:1] for each in tensors)))
    assert named(many, "clear") and not named(few, "clear")
    assert whole[0][0, 0, :4150].isfinite().all() and whole[1][0, 0, :4150].isfinite().all()
    assert_last_agrees([each[:1] for each in whole], alone)


def test_sequences_take_turns_at_a_bias_that_they_share():
    tensors, bias = operands(3, (40, 40), 2000, 64), noise(40, 2000, 2000)

    def biased(score, b, h, q, kv):
        return score + bias[h, q, kv]

    whole = results(*tensors, biased)
    for end in range(1, 4):
        alone = results(*(each[end - 1 : end] for each in tensors), biased)
        assert_last_agrees([each[:end] for each in whole], alone)


def test_a_kernel_that_starts_early_waits_for_its_inputs():
    """A replay leaves no gap between the calls, and each takes long enough for the next to start."""
    query, key, value, _ = operands(1, (2, 2), 4096, 128)
    query = query * 8  # Otherwise a few averages would leave all rows alike.

    def chain(pause):
        out = value
        for _ in range(6):
            out = flex_attention(query, key, out)
            pause()
        return out

    expected = chain(torch.cuda.synchronize)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = chain(lambda: None)
    graph.replay()
    assert torch.equal(replayed, expected)


def test_a_full_card_decodes_latent_heads_with_no_merge():
    query, key = noise(64, 128, 1, 576), noise(64, 1, 2100, 576)

    def decode(query, key):
        return [flex_attention(query, key, key[..., :512], enable_gqa=True)]

    whole, many = with_kernels(lambda: decode(query, key))
    alone, few = with_kernels(lambda: decode(query[-1:], key[-1:]))
    assert named(few, "merge") and not named(many, "merge")
    assert_last_agrees(whole, alone)
    assert_last_agrees(
        whole, [flex_attention(query[-1:], key[-1:], key[-1:, ..., :512].clone(), enable_gqa=True)]
    )
