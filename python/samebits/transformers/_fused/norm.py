"""Llama's RMS norm, with the roundings of its separate operators and of their derivatives."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.torch._autograd import is_watched
from samebits.torch._enabled.launch import is_recorded, launch, map_node, reduce_node, row_node, template
from samebits.torch._enabled.sums import PART
from samebits.torch._mode_stack import lifted
from samebits.transformers._fused.operands import ROUNDINGS, suit_kernels

_SQUARES = reduce_node("squares", "M", "N", "x[i0, i1] * x[i0, i1]")
# The eager backend's rsqrt rounds only once.
_SCALE = row_node("scale", "1 / sqrt(squares[i0] / N + eps)")
_UNWEIGHTED = template(
    "x:MN eps", "y squares scale", _SQUARES, _SCALE, map_node("y", "MN", "x[i0, i1] * scale[i0]")
)


def formula(layer: Any, x: Tensor) -> Any:
    wide = x.to(torch.float32)
    scale = torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + layer.variance_epsilon)
    return layer.weight * (wide * scale).to(x.dtype)


@functools.cache
def _whole(rounded: str) -> str:
    y = map_node("y", "MN", f"weight[i1] * {rounded}(x[i0, i1] * scale[i0])")
    return template("x:MN weight:N eps", "y", _SQUARES, _SCALE, y)


@functools.cache
def _backward(on_gpu: bool) -> str:
    """On a GPU `enabled()` takes a root and then its reciprocal, and PyTorch multiplies by 1 / N."""
    share = (
        "-along[i0] * (scale[i0] * scale[i0]) / (2 * sqrt(squares[i0] / N + eps)) * (1 / N)"
        if on_gpu
        else "-0.5 * along[i0] * (scale[i0] * scale[i0] * scale[i0]) / N"
    )
    return template(
        "g:MN x:MN squares:M scale:M eps",
        "out",
        reduce_node("along", "M", "N", "g[i0, i1] * x[i0, i1]"),
        row_node("share", share),
        map_node("out", "MN", "g[i0, i1] * scale[i0] + share[i0] * (2 * x[i0, i1])"),
    )


class _Unweighted(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, eps: float, options: str) -> Any:
        y, *statistics = launch(_UNWEIGHTED, options, x.dtype, [x], eps)
        ctx.save_for_backward(x, *statistics)
        ctx.eps, ctx.options = eps, options
        return y

    @staticmethod
    @lifted
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, *statistics = ctx.saved_tensors
        if torch.is_grad_enabled():
            # A second derivative must see how they depend on x.
            statistics = launch(_UNWEIGHTED, ctx.options, x.dtype, [x], ctx.eps)[1:]
        tensors = [gradient, x, *statistics]
        return launch(_backward(x.is_cuda), ctx.options, x.dtype, tensors, ctx.eps)[0], None, None


def run(_: object, options: str, x: Tensor, weight: Tensor, eps: Any) -> Sequence[Tensor]:
    """The result, or nothing if the separate operators must do it."""
    if not (suit_kernels(x, weight) and isinstance(eps, float) and x.is_contiguous()):
        return ()
    if weight.dim() != 1 or x.shape[-1:] != weight.shape or not 1 < weight.numel() <= PART:
        return ()
    rows = x.view(-1, weight.numel())
    # `first_difference` should see the same operators in a sampler and in a trainer.
    if not is_recorded(x, weight) and not is_watched():
        dtype = torch.promote_types(x.dtype, weight.dtype)
        return [launch(_whole(ROUNDINGS[x.dtype]), options, dtype, [rows, weight], eps)[0].view(x.shape)]
    if x.dtype == torch.float32:
        # Without a cast, autograd adds the norm's two gradients to the residual's one at a time.
        return ()
    # The weight's gradient is a sum in PyTorch's order.
    return [weight * _Unweighted.apply(rows, eps, options).view(x.shape)]  # type: ignore[no-untyped-call]
