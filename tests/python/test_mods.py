"""Mods as people write them: each is right, or is refused with its cause and its line."""

import contextlib
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import and_masks, or_masks

from samebits.torch import TraceError, flex_attention, mask_from_mod, options, synchronize
from tests.python import reference
from tests.python.devices import assert_close, assert_same_bits, causal, on_each_device, operands

torch.manual_seed(0)
BIAS, POINTS, GAIN = (torch.randn(shape, requires_grad=True) for shape in ((2, 12), (12, 3), ()))
EMBEDDING = nn.Embedding(23, 2)
NETWORK = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.GELU(), nn.Dropout(0.5), nn.Linear(4, 2)).eval()
LEARNT = BIAS, POINTS, GAIN, EMBEDDING.weight, *NETWORK.parameters()
CELLS, ENDS = torch.randint(4, (12, 2)), torch.tensor([3, 7, 12])
SECONDS = 1.7e9 + 10 * torch.arange(12, dtype=torch.float64)


class Clipped(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x.clamp(-1, 1)

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class Gated(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x, y):
        return x * (y > 0)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, gradient):
        x, y = ctx.saved_tensors
        return -0.5 * gradient, gradient * x * y.sigmoid()


class Limited(Clipped):
    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-0.1, 0.1)


def through_an_alias(s, b, h, q, k):
    first = s * 1
    second = first
    second += k / 8
    return first


def through_a_view(s, b, h, q, k):
    row = POINTS[k] * s
    row[1:] *= 2
    row[0] = GAIN
    return row.sum()


def straight_through(s, b, h, q, k):
    with torch.no_grad():
        change = s.clamp(-1, 1) - s
    return s + change


def t5_buckets(s, b, h, q, k):
    distance = -torch.min(k - q, torch.zeros_like(q))
    far = 2 + (torch.log(distance.float() / 2) / math.log(9 / 2) * 3).to(torch.long)
    return s + BIAS.T[torch.where(distance < 2, distance, torch.min(far, torch.full_like(far, 4))), h]


SCORE_MODS = {
    "where as a method": lambda s, b, h, q, k: s.where(q >= k, -math.inf),
    "a Python type": lambda s, b, h, q, k: s + (k / 3).to(int),
    "in place": lambda s, b, h, q, k: (s * 2).masked_fill_(k > q, -math.inf),
    "detach": lambda s, b, h, q, k: s + (s.clamp(-1, 1) - s).detach(),
    "own backward": lambda s, b, h, q, k: Clipped.apply(s * 2) + Clipped.apply(GAIN * 9) * s,
    "own backward of two": lambda s, b, h, q, k: Gated.apply(Clipped.apply(s), BIAS[h, k]),
    "ellipsis": lambda s, b, h, q, k: s + BIAS[..., k][h],
    "gather": lambda s, b, h, q, k: s + BIAS[h].gather(0, k.unsqueeze(0))[0],
    "embedding": lambda s, b, h, q, k: s + EMBEDDING(q - k + 11)[h],
    "network": lambda s, b, h, q, k: s + NETWORK(POINTS[q] - POINTS[k])[h],
    "norm": lambda s, b, h, q, k: s - torch.linalg.norm(POINTS[q] - POINTS[k]),
    "work for PyTorch": lambda s, b, h, q, k: (
        s + torch.fft.fft(BIAS).real.sort().values[h, k] * GAIN.lgamma()
    ),
    "new tensors": lambda s, b, h, q, k: s * torch.tensor([0.5, 2.0])[h] + torch.linspace(0, 1, 12)[k],
    **{each.__name__: each for each in (through_an_alias, through_a_view, straight_through, t5_buckets)},
}
MASK_MODS = {
    "max with dim": lambda b, h, q, k: (CELLS[q] - CELLS[k]).abs().max(-1)[0] <= 1,
    "f64": lambda b, h, q, k: (SECONDS[q] - SECONDS[k]).abs() <= 35,
    "i32 wraps": lambda b, h, q, k: (q.int() * 1103515245 + k.int() * 1664525) % 7 < 4,
    "searchsorted": lambda b, h, q, k: (
        torch.searchsorted(ENDS, q, right=True) == torch.searchsorted(ENDS, k, right=True)
    ),
    "combined": and_masks(causal, or_masks(lambda b, h, q, k: k < 2, lambda b, h, q, k: q - k < len(ENDS))),
}


def results(attention, score_mod=None, mask_mod=None):
    tensors = operands("cpu", grad=True)
    out = attention(*tensors, score_mod, mask_mod)
    weights = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
    return out, *torch.autograd.grad(out, [*tensors, *LEARNT], weights, materialize_grads=True)


def ours(query, key, value, score_mod=None, mask_mod=None):
    return flex_attention(query, key, value, score_mod, mask_mod and mask_from_mod(mask_mod))


def compiled(function=ours, **settings):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True, **settings)


@pytest.mark.parametrize("name", SCORE_MODS)
def test_score_mod(name):
    assert_close(results(ours, SCORE_MODS[name]), results(reference.attention, SCORE_MODS[name]))


@pytest.mark.parametrize("name", MASK_MODS)
def test_mask_mod(name):
    assert_close(results(ours, None, MASK_MODS[name]), results(reference.attention, None, MASK_MODS[name]))


@pytest.mark.parametrize(
    "score_name, mask_name",
    [
        ("ellipsis", "max with dim"),
        ("own backward of two", "f64"),
        ("straight_through", "i32 wraps"),
        ("through_a_view", "searchsorted"),
        ("network", "combined"),
    ],
)
def test_torch_compile_keeps_the_bits(score_name, mask_name):
    mods = SCORE_MODS[score_name], MASK_MODS[mask_name]
    assert_same_bits(results(compiled(), *mods), results(ours, *mods))


def test_numbers_that_change_under_torch_compile():
    """Dynamo makes them symbolic, and would fail past its limit of recompilations."""
    attention, tensors = compiled(), operands("cpu")
    for n in range(1, 12):
        cap = 1.5 + n
        score_mod = lambda s, b, h, q, k: cap * (s / cap).tanh() + (k - q) * (n / 99)  # noqa: B023, E731
        mask_mod = lambda b, h, q, k: (q - k).abs() < n + 1  # noqa: B023, E731
        assert_same_bits(attention(*tensors, score_mod, mask_mod), ours(*tensors, score_mod, mask_mod))


def test_a_mod_that_dynamo_cannot_follow():
    torch.compiler.reset()
    attention, tensors, gain = torch.compile(ours, backend="aot_eager"), operands("cpu"), torch.ones(())
    for value in 2.0, 3.0:
        gain.fill_(value)
        out = attention(*tensors, lambda s, b, h, q, k: s * gain.tolist())
        assert_close(out, flex_attention(*tensors, scale=value / 4))


REFUSED = [
    (lambda s, b, h, q, k: torch.lgamma(s), r"'lgamma' \(aten.lgamma.default\)"),
    (lambda s, b, h, q, k: s if q > k else -s, "torch.where"),
    (lambda s, b, h, q, k: s + math.log(k + 1), "torch's functions"),
    (lambda s, b, h, q, k: s + [1, 2][h], "index tensors, not lists"),
    (lambda s, b, h, q, k: s + BIAS[h, :k].sum(), "depends on the position"),
    (lambda s, b, h, q, k: s + torch.rand(()), "'rand'.*random"),
    (lambda s, b, h, q, k: F.dropout(s, 0.5), "random"),
    (lambda s, b, h, q, k: s + SECONDS.add_(1)[k], "changes a captured tensor"),
    (lambda s, b, h, q, k: s + POINTS[k], r"shape \[3\]"),
    (lambda s, b, h, q, k: None, "NoneType"),
    (lambda s, b, h, q, k: s + torch.tensor([q, k]).sum(), "torch.stack"),
    (lambda s, b, h, q, k: s + BIAS[h][SECONDS > 0].sum(), "an index that is a mask"),
    (lambda s, b, h, q, k: s + torch.vmap(torch.sin)(POINTS[k]).sum(), "inside a mod"),
]


@pytest.mark.parametrize("score_mod, cause", REFUSED)
def test_a_refusal_names_the_cause_and_the_line(score_mod, cause):
    with pytest.raises(TraceError, match=f"test_mods.py:{score_mod.__code__.co_firstlineno}: .*{cause}"):
        ours(*operands("cpu"), score_mod)


def test_a_refusal_that_the_mod_catches_still_counts():
    def score_mod(s, b, h, q, k):
        with contextlib.suppress(Exception):
            s = s if q > k else -s
        return s

    with pytest.raises(TraceError, match="a branch"):
        ours(*operands("cpu"), score_mod)


def test_a_refusal_under_torch_compile():
    score_mod, cause = REFUSED[0]
    with pytest.raises(Exception, match=f"test_mods.py:{score_mod.__code__.co_firstlineno}: .*{cause}"):
        compiled()(*operands("cpu"), score_mod)


def test_a_backward_that_is_not_linear_is_refused_when_gradients_are_on():
    tensors = operands("cpu", grad=True)
    with pytest.raises(TraceError, match="Limited, which is not linear"):
        ours(*tensors, lambda s, b, h, q, k: Limited.apply(s))
    with torch.no_grad():
        out = ours(*tensors, lambda s, b, h, q, k: Limited.apply(s))
        assert_same_bits(out, ours(*tensors, lambda s, b, h, q, k: s.clamp(-1, 1)))


@pytest.mark.parametrize(
    "mask_mod",
    [
        lambda b, h, q, k: torch.where(q >= k, 0.0, -math.inf),
        lambda b, h, q, k: BIAS[h, k],
        lambda b, h, q, k: 0.0,
    ],
)
def test_a_mask_mod_that_gives_a_float_is_refused(mask_mod):
    with pytest.raises(TraceError, match=f"test_mods.py:{mask_mod.__code__.co_firstlineno}: .*gives a float"):
        ours(*operands("cpu"), None, mask_mod)


@pytest.mark.parametrize(
    "score_mod, name",
    [
        (lambda s, b, h, q, k: s + BIAS[h, k + 1], "BIAS"),
        (lambda s, b, h, q, k: s + BIAS[h][-2 - k], "BIAS"),
        (lambda s, b, h, q, k: s + BIAS[:, :11][h, k], "BIAS"),
        (lambda s, b, h, q, k: s + BIAS[h, 1:5][k], "BIAS"),
        (lambda s, b, h, q, k: s + EMBEDDING(k - 1)[h], "EMBEDDING_weight"),
    ],
)
def test_an_index_out_of_range_names_the_tensor(score_mod, name):
    with pytest.raises(Exception, match=f"out of range.*'{name}"):
        ours(*operands("cpu"), score_mod)


@on_each_device
def test_an_index_from_the_score_that_is_out_of_range_spoils_its_row(device):
    query, key, value = operands(device)
    steps = torch.randn(2, device=device)

    def score_mod(s, b, h, q, k):
        return torch.where(q < 9, s + steps[s.abs().long()], s)

    with options(backend="emulator" if device == "cpu" else "gpu"):
        out = ours(query, key, value, score_mod)
    is_outside = (query @ key.mT / 4).abs().amax(-1) >= 2
    assert is_outside[:, :, :9].any() and is_outside[:, :, 9:].any()
    is_outside[:, :, 9:] = False
    assert torch.equal(out.isnan().any(-1), is_outside)


@on_each_device
def test_an_index_out_of_range_matters_only_where_it_is_kept(device):
    tensors, by_distance = operands(device), torch.randn(4, device=device)

    def attention(window):
        out = ours(
            *tensors, lambda s, b, h, q, k: s + by_distance[q - k], lambda b, h, q, k: (q - k).abs() < window
        )
        synchronize()
        return out

    with options(backend="emulator" if device == "cpu" else "gpu"):
        assert attention(4).isfinite().all()
        with pytest.raises(Exception, match="out of range.*'by_distance'"):
            attention(5)
