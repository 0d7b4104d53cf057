"""Llama's rotary embedding, with the roundings of its separate operators and of their derivatives."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.torch._enabled.launch import is_recorded, launch, map_node, template
from samebits.torch._mode_stack import lifted
from samebits.transformers._fused.operands import ROUNDINGS, suit_kernels


def formula(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> Any:
    def rotated(x: Tensor) -> Tensor:
        half = x.shape[-1] // 2
        return x * cos.unsqueeze(1) + torch.cat((-x[..., half:], x[..., :half]), dim=-1) * sin.unsqueeze(1)

    return rotated(q), rotated(k)


@functools.cache
def _template(rounded: str, back: bool) -> str:
    # A negative index wraps.
    other = "i3 - D // 2"
    sign, angle = ("1.0 if i3 < D // 2 else -1.0", other) if back else ("-1.0 if i3 < D // 2 else 1.0", "i3")

    def rotated(x: str) -> str:
        along, across = (
            f"{x}[i0, i2, i1, i3] * cos[i0, i1, i3]",
            f"{x}[i0, i2, i1, {other}] * sin[i0, i1, {angle}]",
        )
        return f"{rounded}({along}) + ({sign}) * {rounded}({across})"

    nodes = map_node("new_q", "BSHD", rotated("q")), map_node("new_k", "BSGD", rotated("k"))
    return template("q:BHSD k:BGSD cos:BSD sin:BSD", "new_q new_k", *nodes)


def _rotate(back: bool, options: str, *tensors: Tensor) -> tuple[Tensor, ...]:
    """As [batch, length, heads, head size]."""
    dtype = tensors[0].dtype
    return tuple(launch(_template(ROUNDINGS[dtype], back), options, dtype, list(tensors)))


class _Rotation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, back: bool, options: str, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(*tensors[2:])
        ctx.back, ctx.options = back, options
        return _rotate(back, options, *tensors)

    @staticmethod
    @lifted
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        by_head = [each.transpose(1, 2) for each in gradients]
        return None, None, *_rotated(not ctx.back, ctx.options, *by_head, *ctx.saved_tensors), None, None


def _rotated(back: bool, options: str, *tensors: Tensor) -> list[Tensor]:
    rotate: Any = _Rotation.apply if is_recorded(*tensors) else _rotate
    return [each.transpose(1, 2) for each in rotate(back, options, *tensors)]


def run(_: object, options: str, *tensors: Tensor) -> Sequence[Tensor]:
    """The query and the key, or nothing if the separate operators must do it."""
    q, k, cos, sin = tensors
    if not suit_kernels(*tensors) or not q.dtype == k.dtype == cos.dtype == sin.dtype:
        return ()
    # The results must lie as PyTorch's would, which is as `q` and `k` do.
    if not all(x.dim() == 4 and x.transpose(1, 2).is_contiguous() for x in (q, k)):
        return ()
    batch, _, length, width = q.shape
    fits = k.shape[::2] == (batch, length) and k.shape[3] == width and width % 2 == 0
    if not fits or cos.shape != sin.shape or cos.shape not in ((1, length, width), (batch, length, width)):
        return ()
    if is_recorded(cos, sin) or is_recorded(q) != is_recorded(k):
        return ()
    return _rotated(False, options, q, k, cos.expand(batch, -1, -1), sin.expand(batch, -1, -1))
