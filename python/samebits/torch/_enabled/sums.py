"""Sums and means, over any axes. The order of a sum depends on its length alone.

Each public function has the signature of PyTorch's, and gives None for a call that it does not cover.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.torch import _options
from samebits.torch._enabled.launch import (
    FLOATS,
    is_recorded,
    launch,
    map_node,
    reduce_node,
    result_type,
    template,
)
from samebits.torch._mode_stack import lifted

Axes = int | Sequence[int] | None

# One workgroup takes a whole sum, so a longer one is cut into parts of this length.
PART = 1 << 16
_TERMS = "x[i0, i2, i1]"
_TOTAL = reduce_node("total", "AB", "N", _TERMS)
_SUM_IN_F32 = template("x:ANB", "total", _TOTAL)
_DIVIDED = template("x:ANB", "out", _TOTAL, map_node("out", "AB", "total[i0, i1] / N"))
_ROUNDED = template("x:ANB", "out", _TOTAL, map_node("out", "AB", "total[i0, i1]"))


def add_up(x: Tensor, options: str, dtype: torch.dtype, divides: bool = False) -> Tensor:
    """Over the middle one of three axes."""
    outer, length, inner = x.shape
    if length > PART:
        whole = length // PART
        parts = x[:, : whole * PART].reshape(outer * whole, PART, inner)
        totals = add_up(parts, options, torch.float32).view(outer, whole, inner)
        rest = add_up(x[:, whole * PART :], options, torch.float32)
        total = add_up(torch.cat([totals, rest[:, None]], 1), options, torch.float32)
        return (total / length if divides else total).to(dtype)
    form = _DIVIDED if divides else _SUM_IN_F32 if dtype == torch.float32 else _ROUNDED
    out: Tensor = launch(form, options, dtype, [x])[0]
    return out


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, options: str, dtype: torch.dtype, divides: bool) -> Tensor:
        ctx.length, ctx.divides, ctx.dtype = x.shape[1], divides, x.dtype
        return add_up(x, options, dtype, divides)

    @staticmethod
    @lifted
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        share = gradient / ctx.length if ctx.divides else gradient
        return share.to(ctx.dtype)[:, None].expand(-1, ctx.length, -1), None, None, None


def chosen_axes(input: Tensor, dim: Axes) -> list[int] | None:
    """Ascending, or None if PyTorch would refuse them."""
    rank = input.dim()
    given = [dim] if isinstance(dim, int) else [] if dim is None else dim
    if not isinstance(given, (list, tuple)) or not all([isinstance(each, int) for each in given]):
        return None
    if any([not -max(rank, 1) <= each < max(rank, 1) for each in given]):
        return None
    axes = [axis for axis in range(rank) if not given or axis in given or axis - rank in given]
    return axes if len(given) <= max(len(axes), 1) else None


def reduced_shape(input: Tensor, axes: list[int], keepdim: bool) -> list[int]:
    return [1 if i in axes else extent for i, extent in enumerate(input.shape) if keepdim or i not in axes]


def _reduce(input: Tensor, dim: Axes, keepdim: bool, dtype: torch.dtype, divides: bool) -> Tensor | None:
    axes = chosen_axes(input, dim)
    if axes is None or dtype not in FLOATS or input.dtype not in FLOATS:
        return None
    shape = reduced_shape(input, axes, keepdim)
    if dtype != torch.float32:
        input = input.to(dtype)
    first, count = axes[0] if axes else 0, len(axes)
    if axes and axes[-1] != first + count - 1:
        input = input.movedim(axes, list(range(first, first + count)))
    extents = input.shape[:first], input.shape[first : first + count], input.shape[first + count :]
    x = input.reshape([math.prod(each) for each in extents])
    run: Any = _Sum.apply if is_recorded(x) else add_up
    out: Tensor = run(x, _options.for_call(), dtype, divides)
    return out.view(shape)


def total(
    input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor | None:
    return _reduce(input, dim, keepdim, dtype or result_type("sum", input), False)


def mean(
    input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor | None:
    return _reduce(input, dim, keepdim, dtype or input.dtype, True)


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, column: Tensor, width: int, options: str) -> Tensor:
        ctx.options = options
        return column.expand(*column.shape[:-1], width)

    @staticmethod
    @lifted
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        *rows, width = gradient.shape
        terms = gradient.reshape(math.prod(rows), width, 1)
        return add_up(terms, ctx.options, gradient.dtype).view(*rows, 1), None, None


def spread(tensor: Tensor, other: Tensor) -> Tensor:
    """Broadcasts a number for each row along the rows of `other`, so that its gradient is our sum."""
    by_row = tensor.dim() > 1 and other.dim() > 0 and tensor.shape[-1] == 1 and other.shape[-1] != 1
    if by_row and tensor.dtype in FLOATS and is_recorded(tensor):
        return _Spread.apply(tensor, other.shape[-1], _options.for_call())  # type: ignore[no-any-return, no-untyped-call]
    return tensor


# Rows that one thread adds, before the tree takes over.
_STRIP = 32


def columns_template(inputs: str, term: str) -> str:
    """Sums `term` over `row`, for each column `i1`. Neighbouring threads read neighbouring columns."""
    within = term.replace("row", f"i0 * {_STRIP} + j")
    strips = map_node("strips", "SN", f"sum({within} for j in range({_STRIP}))") | {"dtype": "f32"}
    return template(f"{inputs} count:S", "out", strips, reduce_node("out", "N", "S", "strips[i1, i0]"))


def add_columns(form: str, options: str, tensors: list[Tensor]) -> Tensor:
    """In f32. Past the last row every load gives 0, for which the term must be 0."""
    # A graph learns an extent only from a tensor.
    count = tensors[0].new_empty(((tensors[0].shape[0] + _STRIP - 1) // _STRIP,))
    out: Tensor = launch(form, options, torch.float32, [*tensors, count])[0]
    return out


PLAIN_COLUMNS = columns_template("x:MN", "x[row, i1]")
