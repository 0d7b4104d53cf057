"""The `linear` node on matrices, with its derivative."""

from typing import Any

import torch
from torch import Tensor

from samebits.torch import _autograd, _launch, _ops
from samebits.torch._enabled import sums
from samebits.torch._enabled.launch import graph_text, is_recorded, launch, template
from samebits.torch._graph import signature_of
from samebits.torch._mode_stack import lifted

_NODE = {"op": "linear", "input": "input", "weight": "weight", "out": "out"}
_PLAIN = template("input:MK weight:NK", "out", _NODE)
_BIASED = template("input:MK weight:NK bias:N", "out", _NODE | {"bias": "bias"})


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, options: str) -> Tensor:
    form, tensors = (_PLAIN, [x, weight]) if bias is None else (_BIASED, [x, weight, bias])
    out: Tensor = launch(form, options, x.dtype, tensors)[0]
    return out


def _backward_text(dtype: torch.dtype, *wanted: int) -> str:
    return signature_of(graph_text(_PLAIN, dtype, dtype, dtype)).with_gradients(wanted).text


# What torch.compiler.assume_constant_result does, without its import of Dynamo.
_backward_text._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _gradients(x: Tensor, weight: Tensor, gradient: Tensor, wanted: list[int], options: str) -> Any:
    if torch.is_grad_enabled():
        factors = (gradient, weight.t()), (gradient.t(), x.t())
        return [linear_rows(*factors[i], None, options) for i in wanted]
    # The node's own backward pass copies less. It never reads the result, so the gradient stands in.
    text, tensors = _backward_text(x.dtype, *wanted), [x, weight, gradient]
    if options and _autograd._are_plain(tensors) and not gradient._is_zerotensor():
        return _launch.backward(_launch.Job(signature_of(text), options, (), ()), tensors, [gradient])
    return _ops.backward(text, options, tensors, [gradient])


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, options: str) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.options = options
        return _forward(x, weight, bias, options)

    @staticmethod
    @lifted
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        results: list[Tensor | None] = [None] * 4
        if wanted := [i for i in (0, 1) if ctx.needs_input_grad[i]]:
            for i, each in zip(wanted, _gradients(x, weight, gradient, wanted, ctx.options), strict=True):
                results[i] = each
        if ctx.needs_input_grad[2]:
            results[2] = sums.add_columns(sums.PLAIN_COLUMNS, ctx.options, [gradient]).to(gradient.dtype)
        return tuple(results)


def linear_rows(x: Tensor, weight: Tensor, bias: Tensor | None, options: str) -> Tensor:
    """[M, K] by [N, K], and a bias [N], all of one type."""
    run: Any = _Linear.apply if is_recorded(x, weight, bias) else _forward
    out: Tensor = run(x, weight, bias, options)
    return out
