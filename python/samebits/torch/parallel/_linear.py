"""The two layers of tensor parallelism, as differentiable functions of a rank's own tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.function import once_differentiable

from samebits.torch import _options
from samebits.torch._enabled import linear, sums
from samebits.torch._mode_stack import lifted
from samebits.torch.parallel._exchange import PARTS, as_rows, check_row_parallel, gathered, product

_FLOATS = torch.bfloat16, torch.float16, torch.float32


def _local(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return linear.linear_rows(as_rows(x), weight, bias, _options.for_call()).view(*x.shape[:-1], len(weight))


def _local_gradients(gradient: Tensor, x: Tensor, weight: Tensor, wanted: Sequence[bool]) -> list[Any]:
    """Those of one device, by its own code."""
    rows, options = as_rows(gradient), _options.for_call()
    results: list[Any] = [None] * 3
    if factors := [i for i in (0, 1) if wanted[i]]:
        for i, each in zip(
            factors, linear._gradients(as_rows(x), weight, rows, factors, options), strict=True
        ):
            results[i] = each.reshape((x, weight)[i].shape)
    if wanted[2]:
        results[2] = sums.add_columns(sums.PLAIN_COLUMNS, options, [rows]).to(rows.dtype)
    return results


def _row_gradients(
    gradient: Tensor, x: Tensor, weight: Tensor, wanted: Sequence[bool], group: Any, dim: int | None
) -> list[Any]:
    return _local_gradients(gradient if dim is None else gathered(gradient, dim, group), x, weight, wanted)


def _column_gradients(
    gradient: Tensor, x: Tensor, weight: Tensor, wanted: Sequence[bool], group: Any, dim: int | None
) -> list[Any]:
    """The input's is a sum over the output features, which one device makes in one piece and ranks cannot."""
    of_x = product(gradient, weight.t(), None, group, 1, dim) if wanted[0] else None
    if dim is not None and wanted[1]:
        x = gathered(x, dim, group)
    return [of_x, *_local_gradients(gradient, x, weight, (False, wanted[1], wanted[2]))[1:]]


class _Parallel(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, by_rows: bool, group: Any, dim: int | None
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        gradients: Callable[..., Any] = _row_gradients if by_rows else _column_gradients
        ctx.gradients = gradients if torch.compiler.is_compiling() else _options._bound(gradients)
        ctx.group, ctx.dim = group, dim
        if by_rows:
            out = product(x, weight, bias, group, PARTS // dist.get_world_size(group), dim)
        else:
            out = _local(x if dim is None else gathered(x, dim, group), weight, bias)
        # Autograd would refuse to change a view in place.
        return out.detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        results = ctx.gradients(gradient, *ctx.saved_tensors, ctx.needs_input_grad, ctx.group, ctx.dim)
        return *results, None, None, None


@lifted
def _run(
    x: Tensor, weight: Tensor, bias: Tensor | None, by_rows: bool, group: Any, dim: int | None
) -> Tensor:
    if torch.is_autocast_enabled(x.device.type):
        dtype = torch.get_autocast_dtype(x.device.type)
        x, weight, bias = x.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype)
    dtypes = [each.dtype for each in (x, weight, bias) if each is not None]
    if x.dtype not in _FLOATS or any([each != x.dtype for each in dtypes]):
        raise ValueError(f"input, weight and bias must all be bfloat16, float16 or float32, not {dtypes}")
    if weight.dim() != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ValueError(f"input {list(x.shape)} and weight {list(weight.shape)} are not [..., K] and [N, K]")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias has shape {list(bias.shape)}, and needs {list(weight.shape[:1])}")
    ranks = dist.get_world_size(group)
    if by_rows:
        check_row_parallel(weight.shape[1] * ranks, ranks)
    if dim is not None:
        if not -x.dim() <= dim < x.dim() or dim % x.dim() == x.dim() - 1:
            raise ValueError(f"ranks can share an axis of {list(x.shape)} before the last, not axis {dim}")
        dim %= x.dim()
        if by_rows and x.shape[dim] % ranks:
            raise ValueError(f"{ranks} ranks cannot share axis {dim} of {list(x.shape)} equally")
    if ranks == 1:
        return _local(x, weight, bias)
    return _Parallel.apply(x, weight, bias, by_rows, group, dim)  # type: ignore[no-any-return, no-untyped-call]


def row_parallel_linear(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: dist.ProcessGroup | None = None,
    scatter_dim: int | None = None,
) -> Tensor:
    """`F.linear` under `enabled()`, where the ranks hold equal shares of the input features, in rank order.

    Every rank gives the whole `bias`. It gets the whole result, or its share along `scatter_dim`.
    """
    return _run(input, weight, bias, True, group, scatter_dim)


def column_parallel_linear(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: dist.ProcessGroup | None = None,
    gather_dim: int | None = None,
) -> Tensor:
    """`F.linear` under `enabled()`, where the ranks hold equal shares of the output features, in rank order.

    Every rank gives the whole `input`, or its share along `gather_dim`, and gets that tensor's gradient.
    """
    return _run(input, weight, bias, False, group, gather_dim)
