"""Random mods, against PyTorch's own values and gradients."""

import random
import re

import pytest
import torch
import torch.nn.functional as F

from samebits.torch import flex_attention, mask_from_mod, options
from samebits.torch._mods import table
from tests.python import reference
from tests.python.devices import assert_same_bits

# What each kind of hole may become: its leaves, and then the rest. Only `S` depends on the score, and it is
# never rounded or compared for equality, where a last bit would decide.
GRAMMAR = {
    "I": (
        "b; h; q; k; q; k; ids[q]; ids[k]; pairs[b, -1 - k]; pairs[b][q]",
        "@I + @I; @I - @I; @I * @n; @n - @I; @I // @n; @I % @n; -@I; @I.abs(); @I & @I; @I ^ @n; @I >> 1; "
        "torch.div(@I, -@n, rounding_mode='trunc'); torch.fmod(@I, @n); @I.clamp(-@n, @n); @I.where(@B, @I); "
        "(@I.int() * 1103515245) % @n; (@I * 50).to(torch.int8) // 16; (@I * 50).to(torch.uint8).long() % 9; "
        "torch.maximum(@I, @I); @B.long(); (@I / 4).round().to(int); ids[@I.long() % 7]; ids.cumsum(0)[k]; "
        "torch.bucketize(@I, ends); (pairs[:, q] - pairs[:, k]).abs().max(-1)[0]; @I.clone().add_(@n)",
    ),
    "B": (
        "q >= k; ids[q] == ids[k]; flags[k]; k < ends[b]",
        "@I < @I; @I >= @n; @I != @I; @B & @B; @B | @B; @B ^ @B; ~@B; @I.bool(); @I / 8 > @x; "
        "torch.logical_and(@I, @B); (pairs[:, k] > @I).any(); torch.isin(@I, ends); times[q] - times[k] < @n",
    ),
    "S": (
        "s; s; s; s; bias[h, q, k]; bias[..., k][h, q]; slopes[h]; slopes.exp()[-1]; rows[q] @ rows[k]",
        "@S + @S; @S - @S; @S * @S.tanh(); @S * @x; @S / @x; @x - @S; @S + @I / 8; @S * @B; @S.sin(); "
        "@S.sigmoid(); F.softplus(@S); F.gelu(@S); F.elu(@S); @S.relu(); @S.abs(); @S.clamp(-@x, @x); "
        "(@S.square() + @x).sqrt(); (@S.abs() + 1).log(); @x ** @S.cos(); torch.where(@B, @S, @S); "
        "@S.where(@S > @x, @x); @S.masked_fill(@B, @x); torch.minimum(@S, @S); @S + @S.detach(); "
        "(@S.double() * @x).float(); @S + (@I / 7).bfloat16() * 0.25; @S.clone().mul_(@x); "
        "torch.stack([@S, @S]).logsumexp(0); (rows[k] * @S).softmax(0)[h]; (rows[q] - rows[k] + @S).norm()",
    ),
}


def grown(generator, kind, depth):
    """A number stands in angle brackets."""
    if kind in "nx":
        return f"<<{generator.randint(1, 9) if kind == 'n' else round(generator.uniform(0.2, 2), 2)}>>"
    form = generator.choice(GRAMMAR[kind][depth > 0 and generator.random() < 0.9].split("; "))
    return "(" + re.sub(r"@(\w)", lambda hole: grown(generator, hole[1], depth - 1), form) + ")"


def captured(seed):
    generator = torch.Generator().manual_seed(seed)
    shapes = {"bias": (2, 6, 7), "slopes": (2,), "rows": (7, 3)}
    return {
        name: torch.randn(shape, generator=generator).requires_grad_() for name, shape in shapes.items()
    } | {
        "ids": torch.randint(3, (7,), generator=generator, dtype=torch.int32),
        "pairs": torch.randint(-4, 5, (2, 7), generator=generator),
        "flags": torch.rand(7, generator=generator) < 0.7,
        "ends": torch.tensor([2, 5, 6]),
        "times": 1.7e9 + 2 * torch.arange(7, dtype=torch.float64),
    }


def check(seed):
    """Also that a number gives the same bits when it is written in the mod and when it is a variable."""
    generator, names = random.Random(seed), captured(seed)
    source = (
        f"lambda s, b, h, q, k: s + {grown(generator, 'S', 3)}, lambda b, h, q, k: {grown(generator, 'B', 3)}"
    )
    print(source)
    tensors = reference.operands(heads=2, queries=6, keys=7, grad=True)
    leaves = [*tensors, *(each for each in names.values() if each.requires_grad)]
    names |= {"torch": torch, "F": F}

    def variable(number):
        names[name := f"number{len(names)}"] = eval(number[1])
        return name

    def results(out):
        weights = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
        return out, *torch.autograd.grad(out, leaves, weights, materialize_grads=True)

    written, named = (eval(re.sub("<<(.*?)>>", how, source), names) for how in (r"(\1)", variable))
    first, second = (results(flex_attention(*tensors, s, mask_from_mod(m))) for s, m in (written, named))
    torch.testing.assert_close(first, results(reference.attention(*tensors, *written)), rtol=2e-4, atol=2e-4)
    assert_same_bits(second, first)


@pytest.mark.parametrize("seed", range(60))
def test_in_eager(seed):
    check(seed)


@pytest.mark.parametrize("seed", [100, 101])
def test_in_kernels(seed):
    with options(backend="emulator"):
        check(seed)


def test_a_wrong_row_is_found(monkeypatch):
    aten = torch.ops.aten
    monkeypatch.setitem(table.TABLE, aten.remainder.Scalar, table.TABLE[aten.fmod.Scalar])
    monkeypatch.setattr("samebits.torch._mods.cache._entries", {})
    with pytest.raises(AssertionError):
        for seed in range(60):
            check(seed)
