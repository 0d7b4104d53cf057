"""RMS norm and RoPE on vLLM's layouts, in one call each. They round wherever the separate operators do."""

import functools

import torch
from torch import Tensor

from samebits.torch import _options
from samebits.torch._enabled.launch import launch, map_node, reduce_node, row_node, template
from samebits.torch._mode_stack import lifted

# The function of an expression that rounds to each type.
_ROUNDINGS = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: ""}


@functools.cache
def _norm(rounded: str) -> str:
    return template(
        "x:MN weight:N eps",
        "y",
        reduce_node("squares", "M", "N", "x[i0, i1] * x[i0, i1]"),
        row_node("scale", "1 / sqrt(squares[i0] / N + eps)"),
        map_node("y", "MN", f"weight[i1] * {rounded}(x[i0, i1] * scale[i0])"),
    )


@lifted
def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    """Of one type. A row is no longer than `enabled()` sums in one piece."""
    operands = [x.reshape(-1, len(weight)), weight.detach()]
    y: Tensor = launch(_norm(_ROUNDINGS[x.dtype]), _options.for_call(), x.dtype, operands, float(eps))[0]
    return y.view(x.shape)


@functools.cache
def _rope(rounded: str) -> str:
    def rotated(x: str) -> str:
        def term(element: str, angle: str) -> str:
            return f"{rounded}({x}[i0, i1, {element}] * angles[positions[i0], {angle}])"

        first = f"{term('i2', 'i2')} - {term('i2 + R // 2', 'i2 + R // 2')}"
        second = f"{term('i2', 'i2 - R // 2')} + {term('i2 - R // 2', 'i2')}"
        return f"{first} if i2 < R // 2 else {second} if i2 < R else {x}[i0, i1, i2]"

    nodes = map_node("new_q", "THD", rotated("q")), map_node("new_k", "TGD", rotated("k"))
    return template("q:THD k:TGD angles:PR positions:T", "new_q new_k", *nodes)


@lifted
def rope(
    positions: Tensor, query: Tensor, key: Tensor, head_size: int, angles: Tensor
) -> tuple[Tensor, Tensor]:
    """Turns the two halves of each head's first elements. A row of `angles` is cosines, and then sines."""
    by_head = [torch.unflatten(each.flatten(1), 1, (-1, head_size)) for each in (query, key)]
    operands = [*by_head, angles, positions[: len(query)]]
    q, k = launch(_rope(_ROUNDINGS[query.dtype]), _options.for_call(), query.dtype, operands)
    return q.view(query.shape), k.view(key.shape)
