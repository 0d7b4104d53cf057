"""Softmax and its relatives, which all subtract a row's maximum and add its exponentials in one order.

Each public function has the signature of PyTorch's, and gives None for a call that it does not cover.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from samebits.torch import _options
from samebits.torch._enabled import sums
from samebits.torch._enabled.launch import (
    FLOATS,
    is_recorded,
    launch,
    map_node,
    reduce_node,
    result_type,
    row_node,
    template,
)
from samebits.torch._mode_stack import lifted

_TOP = reduce_node("top", "M", "N", "x[i0, i1]", "max")
_TOTAL = reduce_node("total", "M", "N", "exp(x[i0, i1] - top[i0])")
_LSE = "top[i0] if abs(top[i0]) == inf else top[i0] + log(total[i0])"
_FORWARD = {
    name: template("x:MN", "y", _TOP, _TOTAL, *last)
    for name, last in {
        "softmax": [map_node("y", "MN", "exp(x[i0, i1] - top[i0]) / total[i0]")],
        "log_softmax": [
            row_node("offset", "log(total[i0])"),
            map_node("y", "MN", "x[i0, i1] - top[i0] - offset[i0]"),
        ],
        "logsumexp": [map_node("y", "M", _LSE)],
    }.items()
}
_BACKWARD = {
    "softmax": template(
        "g:MN y:MN",
        "out",
        reduce_node("total", "M", "N", "g[i0, i1] * y[i0, i1]"),
        map_node("out", "MN", "y[i0, i1] * (g[i0, i1] - total[i0])"),
    ),
    "log_softmax": template(
        "g:MN y:MN",
        "out",
        reduce_node("total", "M", "N", "g[i0, i1]"),
        map_node("out", "MN", "g[i0, i1] - exp(y[i0, i1]) * total[i0]"),
    ),
    "logsumexp": template("g:M x:MN y:M", "out", map_node("out", "MN", "g[i0] * exp(x[i0, i1] - y[i0])")),
}


def _forward(x: Tensor, name: str, options: str, dtype: torch.dtype) -> Tensor:
    y: Tensor = launch(_FORWARD[name], options, dtype, [x])[0]
    return y


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, name: str, options: str, dtype: torch.dtype) -> Tensor:
        y = _forward(x, name, options, dtype)
        ctx.save_for_backward(*((x, y) if name == "logsumexp" else (y,)))
        ctx.kind, ctx.options, ctx.dtype = name, options, x.dtype
        return y

    @staticmethod
    @lifted
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        tensors = [gradient, *ctx.saved_tensors]
        return launch(_BACKWARD[ctx.kind], ctx.options, ctx.dtype, tensors)[0], None, None, None


def _by_rows(name: str, input: Tensor, count: int, dtype: torch.dtype) -> Tensor:
    """A row is the last `count` axes."""
    split = input.dim() - count
    x = input.reshape(math.prod(input.shape[:split]), math.prod(input.shape[split:]))
    run: Any = _Softmax.apply if is_recorded(x) else _forward
    y: Tensor = run(x, name, _options.for_call(), dtype)
    return y


def _normalised(name: str, input: Tensor, dim: int | None, dtype: torch.dtype | None) -> Tensor | None:
    dtype = dtype or result_type(f"{name}.int", input)
    axes = sums.chosen_axes(input, dim) if isinstance(dim, int) else None
    if axes is None or dtype not in FLOATS or input.dtype not in FLOATS:
        return None
    if dtype != torch.float32:
        input = input.to(dtype)
    if not axes or axes[0] == input.dim() - 1:
        return _by_rows(name, input, len(axes), dtype).view(input.shape)
    turned = input.transpose(axes[0], -1)
    return _by_rows(name, turned, 1, dtype).view(turned.shape).transpose(axes[0], -1).contiguous()


def softmax(input: Tensor, dim: int | None = None, dtype: torch.dtype | None = None) -> Tensor | None:
    return _normalised("softmax", input, dim, dtype)


def log_softmax(input: Tensor, dim: int | None = None, dtype: torch.dtype | None = None) -> Tensor | None:
    return _normalised("log_softmax", input, dim, dtype)


def logsumexp(input: Tensor, dim: sums.Axes = None, keepdim: bool = False) -> Tensor | None:
    axes = None if dim is None else sums.chosen_axes(input, dim)
    if axes is None or input.dtype not in FLOATS:
        return None
    turned = input.permute([axis for axis in range(input.dim()) if axis not in axes] + axes)
    out = _by_rows("logsumexp", turned, len(axes), result_type("logsumexp", input))
    return out.view(sums.reduced_shape(input, axes, keepdim))


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor | None:
    """A token's loss is its `log_softmax`, negated, to the bit."""
    is_soft = target.is_floating_point()
    if not input.dim() or reduction not in ("none", "sum", "mean") or not 0 <= label_smoothing <= 1:
        return None
    if is_soft and (target.shape != input.shape or ignore_index >= 0):
        return None
    axis = min(1, input.dim() - 1)
    classes = input.shape[axis]
    if weight is not None and weight.shape != (classes,):
        return None
    logprobs = log_softmax(input, axis, result_type("nll_loss", input))
    if logprobs is None:
        return None
    losses: Any
    if is_soft or label_smoothing:
        weighted = logprobs if weight is None else logprobs * weight.view(-1, *[1] * (input.dim() - axis - 1))
    if is_soft:
        losses = sums.total(-weighted * (target * (1 - label_smoothing) + label_smoothing / classes), axis)
        return losses if reduction == "none" else (sums.total if reduction == "sum" else sums.mean)(losses)
    losses = F.nll_loss(logprobs, target, weight, ignore_index=ignore_index, reduction="none")
    counts = target != ignore_index
    if label_smoothing:
        evenly: Any = sums.mean(weighted, axis)
        losses = losses * (1 - label_smoothing) - evenly.where(counts, 0) * label_smoothing
    if reduction == "none":
        return losses  # type: ignore[no-any-return]
    total: Any = sums.total(losses, dtype=torch.float32)
    if reduction == "mean" and weight is not None:
        total = total / sums.total(weight[target.long().where(counts, 0)] * counts, dtype=torch.float32)
    elif reduction == "mean":
        total = total / counts.sum()
    return total.to(losses.dtype)  # type: ignore[no-any-return]
