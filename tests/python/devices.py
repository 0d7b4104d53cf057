"""`pytest tests/python -k cuda` runs the tests that need a GPU."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


def operands(device, *shape, dtype=torch.float32, grad=False, seed=0):
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(3, *(shape or (2, 2, 12, 16)), generator=generator)
    return [each.to(device, dtype, copy=True).requires_grad_(grad) for each in noise]


def causal(b, h, q_idx, kv_idx):
    return q_idx >= kv_idx


def plain_attention(query, key, value, bias=0.0, kept=None, scale=None):
    """In ordinary operators, which every transform of PyTorch's can take."""
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale) + bias
    return (scores if kept is None else scores.masked_fill(~kept, -torch.inf)).softmax(-1) @ value


def with_gradients(out, leaves):
    weights = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
    return out.detach(), *torch.autograd.grad(out, leaves, weights)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=2e-4)


def assert_same_bits(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


class Calls(TorchDispatchMode):
    """Records the operators of one namespace, or of all."""

    def __init__(self, namespace="samebits"):
        super().__init__()
        self.namespace, self.seen = namespace, []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if self.namespace in (None, function.namespace):
            self.seen.append((function, args))
        return function(*args, **(kwargs or {}))
