"""RMS norm and layer norm, computed in f32 and rounded once.

Each public function has the signature of PyTorch's, and gives None for a call that it does not cover.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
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


def _centred(centres: bool, row: str = "i0") -> str:
    return f"(x[{row}, i1] - mean[{row}])" if centres else f"x[{row}, i1]"


def _normed(centres: bool, row: str = "i0") -> str:
    return f"{_centred(centres, row)} * scale[{row}]"


def _statistics(centres: bool) -> str:
    """What forward keeps of each row, as inputs."""
    return "mean:M " * centres + "scale:M"


def _forward_template(centres: bool, weighs: bool, shifts: bool) -> str:
    return template(
        "x:MN" + " weight:N" * weighs + " bias:N" * shifts + " eps",
        "y " + _statistics(centres).replace(":M", ""),
        *[reduce_node("total", "M", "N", "x[i0, i1]"), row_node("mean", "total[i0] / N")] * centres,
        reduce_node("squares", "M", "N", f"{_centred(centres)} * {_centred(centres)}"),
        row_node("scale", "rsqrt(squares[i0] / N + eps)"),
        map_node("y", "MN", _normed(centres) + " * weight[i1]" * weighs + " + bias[i1]" * shifts),
    )


def _backward_template(centres: bool, weighs: bool) -> str:
    given = "g[i0, i1]" + " * weight[i1]" * weighs
    removed = f"{_normed(centres)} * along[i0]" + " + level[i0]" * centres
    return template(
        f"g:MN x:MN {_statistics(centres)}" + " weight:N" * weighs,
        "out",
        *[reduce_node("total", "M", "N", given), row_node("level", "total[i0] / N")] * centres,
        reduce_node("products", "M", "N", f"{given} * {_normed(centres)}"),
        row_node("along", "products[i0] / N"),
        map_node("out", "MN", f"scale[i0] * ({given} - ({removed}))"),
    )


_FORWARD = {form: _forward_template(*form) for form in itertools.product((False, True), repeat=3)}
_OF_INPUT = {form: _backward_template(*form) for form in itertools.product((False, True), repeat=2)}
_OF_WEIGHT = {
    centres: sums.columns_template(
        f"g:MN x:MN {_statistics(centres)}", f"g[row, i1] * {_normed(centres, 'row')}"
    )
    for centres in (False, True)
}


def _forward(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, centres: bool, eps: float, options: str, dtype: Any
) -> Any:
    """The result, and then the statistics."""
    form = _FORWARD[centres, weight is not None, bias is not None]
    return launch(form, options, dtype, [each for each in (x, weight, bias) if each is not None], eps)


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor | None, bias: Tensor | None, settings: Any) -> Any:
        y, *statistics = _forward(x, weight, bias, *settings)
        ctx.save_for_backward(x, weight, bias, *statistics)
        ctx.settings = settings
        return y

    @staticmethod
    @lifted
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, *statistics = ctx.saved_tensors
        centres, _, options, _ = ctx.settings
        if torch.is_grad_enabled():
            # A second derivative must see how they depend on x.
            statistics = _forward(x, weight, bias, *ctx.settings)[1:]
        tensors = [gradient, x, *statistics]
        of_x = of_weight = of_bias = None
        if ctx.needs_input_grad[0]:
            form = _OF_INPUT[centres, weight is not None]
            of_x = launch(form, options, x.dtype, tensors if weight is None else [*tensors, weight])[0]
        if weight is not None and ctx.needs_input_grad[1]:
            of_weight = sums.add_columns(_OF_WEIGHT[centres], options, tensors).to(weight.dtype)
        if bias is not None and ctx.needs_input_grad[2]:
            of_bias = sums.add_columns(sums.PLAIN_COLUMNS, options, [gradient]).to(bias.dtype)
        return of_x, of_weight, of_bias, None


def _norm(
    name: str, input: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor | None:
    if not isinstance(shape, (list, tuple)) or not shape or input.shape[-len(shape) :] != tuple(shape):
        return None
    given = [each for each in (weight, bias) if each is not None]
    if input.dtype not in FLOATS or any([x.dtype not in FLOATS or x.shape != tuple(shape) for x in given]):
        return None
    x = input.reshape(math.prod(input.shape[: -len(shape)]), math.prod(shape))
    if len(shape) > 1:
        weight, bias = [None if each is None else each.flatten() for each in (weight, bias)]
    settings = name == "layer_norm", float(eps), _options.for_call(), result_type(name, input)
    if is_recorded(x, weight, bias):
        y: Tensor = _Norm.apply(x, weight, bias, settings)  # type: ignore[no-untyped-call]
    else:
        y = _forward(x, weight, bias, *settings)[0]
    return y.view(input.shape)


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor | None:
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return _norm("rms_norm", input, normalized_shape, weight, None, eps)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor | None:
    return _norm("layer_norm", input, normalized_shape, weight, bias, eps)
