"""Matrix products, all on the `linear` node.

Each function has the signature of PyTorch's, and gives None for a call that it does not cover.
"""

import math

import torch
from torch import Tensor

from samebits.torch import _options
from samebits.torch._enabled import sums
from samebits.torch._enabled.launch import FLOATS
from samebits.torch._enabled.linear import linear_rows, sums_by_group


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return linear_rows(input, weight, bias, _options.for_call())


def _operands(*tensors: Tensor) -> tuple[Tensor, ...] | None:
    """After autocast, if they are of one type that the kernels have."""
    device, dtypes = "cuda" if tensors[0].is_cuda else "cpu", [each.dtype for each in tensors]
    if not torch.is_autocast_enabled(device):
        return tensors if dtypes[0] in FLOATS and dtypes == dtypes[:1] * len(dtypes) else None
    if any([each not in FLOATS for each in dtypes]):
        return None
    return tuple([each.to(torch.get_autocast_dtype(device)) for each in tensors])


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
    out = linear_rows(a, b.mT, None, _options.for_call())
    return out.view(*batch, *out.shape[1:])


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    operands = _operands(input, weight) if bias is None else _operands(input, weight, bias)
    shape = weight.shape
    if operands is None or not input.dim() or not 0 < len(shape) <= 2 or input.shape[-1] != shape[-1]:
        return None
    if len(shape) == 2 and (bias is None or bias.shape == shape[:1]):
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
    options = _options.for_call()
    if offs is None:
        return linear_rows(input, mat2.mT, None, options) if groups[0] == groups[1] else None
    if offs.dim() != 1 or offs.dtype != torch.int32 or (groups and groups[0] != offs.shape[0]):
        return None
    # The offsets cut the rows of `input`, the columns of `mat2`, or if both are matrices the sum.
    if ranks == (2, 3):
        return linear_rows(input, mat2.mT, None, options, offs)
    if ranks == (3, 2):
        return linear_rows(mat2.t(), input, None, options, offs).t().contiguous()
    out: Tensor = sums_by_group(input.t(), mat2, offs, options)
    return out
