"""Matrix products. All run the `linear` node, so a row has the same bits through any of them.

Each function has the signature of PyTorch's, and gives None for a call that it does not cover.
"""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from samebits.torch import _options
from samebits.torch._enabled import sums
from samebits.torch._enabled.launch import FLOATS
from samebits.torch._enabled.linear import linear_rows
from samebits.torch._mode_stack import lifted


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if input.dim() == 2:
        return linear_rows(input, weight, bias, _options.for_call())
    *rows, inner = input.shape
    flat = input.reshape(math.prod(rows), inner)
    return linear_rows(flat, weight, bias, _options.for_call()).view(*rows, weight.shape[0])


def _allocate(a: Tensor, b: Tensor, ends: Tensor | None, options: str) -> Tensor:
    groups = () if a.dim() != b.dim() else (len(a),) if ends is None else ends.shape
    return a.new_zeros((*groups, a.shape[-2], b.shape[-1]))


@torch.library.custom_op("samebits::grouped_mm", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def _ragged(a: Tensor, b: Tensor, ends: Tensor, options: str) -> Tensor:
    """As for `grouped_mm`, `ends` cuts the rows of `a`, the columns of `b`, or if both are 2-D the sum."""
    if a.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("samebits reads grouped_mm's offsets on the host, so a CUDA graph cannot hold it")
    bounds, out = [0, *ends.tolist()], _allocate(a, b, ends, options)
    extent = a.shape[0] if b.dim() == 3 else b.shape[1] if a.dim() == 3 else b.shape[0]
    if bounds != sorted(bounds) or bounds[-1] > extent:
        raise ValueError(f"grouped_mm's offsets must rise from 0 to at most {extent}, and are {bounds[1:]}")
    a, b, options = a.detach(), b.detach(), options or _options.in_force()
    for i, (begin, end) in enumerate(itertools.pairwise(bounds)):
        if begin == end:
            continue
        if b.dim() == 3:
            out[begin:end] = linear_rows(a[begin:end], b[i].t(), None, options)
        elif a.dim() == 3:
            out[:, begin:end] = linear_rows(a[i], b[:, begin:end].t(), None, options)
        else:
            out[i] = linear_rows(a[:, begin:end], b[begin:end].t(), None, options)
    return out


@torch.library.custom_op("samebits::bmm", mutates_args=())
def _batched(a: Tensor, b: Tensor, ends: Tensor | None, options: str) -> Tensor:
    if not len(a):
        return _allocate(a, b, ends, options)
    pairs = zip(a.detach().unbind(), b.detach().mT.unbind(), strict=True)
    return torch.stack([linear_rows(x, y, None, options or _options.in_force()) for x, y in pairs])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.options = inputs[3]


@lifted
def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    a, b, ends = ctx.saved_tensors
    product = _batched if ends is None else _ragged
    of_a = product(gradient, b.mT, ends, ctx.options) if ctx.needs_input_grad[0] else None
    of_b = product(a.mT, gradient, ends, ctx.options) if ctx.needs_input_grad[1] else None
    return of_a, of_b, None, None


for _operator in _ragged, _batched:
    _operator.register_fake(_allocate)
    _operator.register_autograd(_differentiate, setup_context=_save)


def _operands(*tensors: Tensor) -> tuple[Tensor, ...] | None:
    """After autocast, if they are of one type that the kernels have."""
    device = "cuda" if tensors[0].is_cuda else "cpu"
    if any([each.dtype not in FLOATS for each in tensors]):
        return None
    if torch.is_autocast_enabled(device):
        return tuple([each.to(torch.get_autocast_dtype(device)) for each in tensors])
    return tensors if all([each.dtype == tensors[0].dtype for each in tensors]) else None


def matmul(input: Tensor, other: Tensor) -> Tensor | None:
    if (operands := _operands(input, other)) is None:
        return None
    a, b = operands
    if not a.dim() or not b.dim() or a.shape[-1] != b.shape[-min(b.dim(), 2)]:
        return None
    if b.dim() <= 2:
        return _linear(a, b.t()) if b.dim() == 2 else _linear(a, b[None]).squeeze(-1)
    if a.dim() <= 2:
        return _linear(b.mT, a).mT.contiguous() if a.dim() == 2 else _linear(b.mT, a[None]).squeeze(-1)
    if a.shape[-1] == 1:
        # There is no sum, as in the angles of RoPE.
        return sums.spread(a, b) * b
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # type: ignore[no-untyped-call]
    a, b = (each.expand(*batch, -1, -1).reshape(math.prod(batch), *each.shape[-2:]) for each in (a, b))
    out: Tensor = _batched(a, b, None, _options.for_call())
    return out.view(*batch, *out.shape[1:])


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    operands = _operands(input, weight) if bias is None else _operands(input, weight, bias)
    if operands is None or not input.dim() or weight.dim() > 2 or input.shape[-1:] != weight.shape[-1:]:
        return None
    if weight.dim() == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return _linear(*operands)
    out = matmul(input, weight.t())
    return out if out is None or bias is None else out + operands[2]


def mm(input: Tensor, mat2: Tensor) -> Tensor | None:
    return matmul(input, mat2) if input.dim() == mat2.dim() == 2 else None


def mv(input: Tensor, vec: Tensor) -> Tensor | None:
    return matmul(input, vec) if input.dim() == 2 and vec.dim() == 1 else None


def bmm(input: Tensor, mat2: Tensor) -> Tensor | None:
    fit = input.dim() == mat2.dim() == 3 and input.shape[0] == mat2.shape[0]
    return matmul(input, mat2) if fit else None


def _add(input: Tensor, product: Tensor | None, beta: float, alpha: float) -> Tensor | None:
    if product is None or (operands := _operands(input, product)) is None:
        return None
    product = product if alpha == 1 else product * alpha
    # With a beta of 0, not even a NaN in the input counts.
    addend = operands[0].expand_as(product)
    return product if beta == 0 else product + (addend if beta == 1 else addend * beta)


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor | None:
    if beta == 1 and alpha == 1 and input.dim() == 1 and mat1.dim() == mat2.dim() == 2:
        return linear(mat1, mat2.t(), input)
    return _add(input, mm(mat1, mat2), beta, alpha)


def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor | None:
    return _add(input, bmm(batch1, batch2), beta, alpha)


def grouped_mm(
    input: Tensor,
    mat2: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor | None:
    """Rows past the last offset, which PyTorch leaves unwritten, are zero."""
    ranks = input.dim(), mat2.dim()
    if (
        bias is not None
        or out_dtype not in (None, input.dtype)
        or not (input.dtype == mat2.dtype and input.dtype in FLOATS)
        or min(ranks) < 2
        or max(ranks) > 3
        or input.shape[-1] != mat2.shape[-2]
        or (offs is None) != (ranks == (3, 3))
    ):
        return None
    groups = [each.shape[0] for each in (input, mat2) if each.dim() == 3]
    if offs is None:
        return _batched(input, mat2, None, _options.for_call()) if groups[0] == groups[1] else None
    if offs.dim() != 1 or offs.dtype != torch.int32 or (groups and groups[0] != offs.shape[0]):
        return None
    out: Tensor = _ragged(input, mat2, offs, _options.for_call())
    return out
