"""Edge cases in which releases of PyTorch differ. The one that is installed is asked."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from samebits.torch._mods.terms import Scalar


@functools.cache
def share_at_tie(name: str, with_tensor: bool) -> float:
    """The part of the gradient that the first argument of a function gets when the second is equal to it."""

    def ask() -> float:
        x = torch.zeros((), device="cpu", requires_grad=True)
        y = getattr(torch, name)(x, x.detach() if with_tensor else 0)
        gradients = y.grad_fn(torch.ones_like(x))
        return float((gradients[0] if isinstance(gradients, tuple) else gradients).detach())

    # A new thread has none of the modes of a trace.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(ask).result()


def bound_in_range(bound: Any, dtype: torch.dtype, is_upper: bool) -> Any:
    """A bound of a clamp that an integer type cannot hold either wraps or has no effect."""
    if (
        dtype.is_floating_point
        or dtype == torch.bool
        or not isinstance(bound, Scalar)
        or type(bound.value) not in (int, float)
    ):
        return bound
    limits = torch.iinfo(dtype)
    if limits.min <= bound.value <= limits.max:
        return bound
    extreme = torch.full((), limits.max if is_upper else limits.min, dtype=dtype, device="cpu")
    clamped = extreme.clamp(max=int(bound.value)) if is_upper else extreme.clamp(min=int(bound.value))
    return Scalar(clamped.item(), bound.is_literal)
