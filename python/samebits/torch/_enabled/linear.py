"""The `linear` node on matrices and on groups of them, with its derivative."""

import math
from typing import Any

import torch
from torch import Tensor

from samebits.torch import _autograd, _launch, _ops
from samebits.torch._enabled import sums
from samebits.torch._enabled.launch import graph_text, is_recorded, launch, template
from samebits.torch._graph import signature_of
from samebits.torch._mode_stack import lifted
from samebits.torch._replay import replayed

_NODE = {"op": "linear", "input": "input", "weight": "weight", "out": "out"}
_PLAIN = template("input:MK weight:NK", "out", _NODE)
_BIASED = template("input:MK weight:NK bias:N", "out", _NODE | {"bias": "bias"})
# In attention written by hand, K is the number of keys. In one part, zeros at its end change no bit.
_BATCHED = template("input:GMK weight:GNK", "out", _NODE | {"parts": 1})
_RAGGED = template("input:MK weight:GNK offs:G", "out", _NODE | {"offsets": "offs"})


def _unbiased(x: Tensor, weight: Tensor, ends: Tensor | None) -> tuple[str, list[Tensor]]:
    if ends is not None:
        return _RAGGED, [x, weight, ends]
    return _PLAIN if x.dim() == 2 else _BATCHED, [x, weight]


def _rows(x: Tensor, weight: Tensor) -> Tensor:
    """One graph serves every rank of input."""
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) if weight.dim() == 2 and x.dim() != 2 else x


def _product(
    _: object, x: Tensor, weight: Tensor, bias: Tensor | None, ends: Tensor | None, options: str
) -> Any:
    rows = _rows(x, weight)
    form, tensors = _unbiased(rows, weight, ends) if bias is None else (_BIASED, [rows, weight, bias])
    out = launch(form, options, x.dtype, tensors)[0]
    # A Function's result that is a view could not be changed in place.
    return [out if rows is x else torch.ops.aten._unsafe_view(out, [*x.shape[:-1], weight.shape[0]])]


def _forward(*arguments: Any) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return _product(None, *arguments)[0]
    return replayed(_product, _product, *arguments)[0]


def _backward_text(text: str, *wanted: int) -> str:
    return signature_of(text).with_gradients(wanted).text


# What torch.compiler.assume_constant_result does, without its import of Dynamo.
_backward_text._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _gradients(
    x: Tensor, weight: Tensor, gradient: Tensor, wanted: list[int], options: str, ends: Tensor | None = None
) -> Any:
    """By the node's own backward pass, which copies less than products of transposes would."""
    form, tensors = _unbiased(x, weight, ends)
    text = _backward_text(graph_text(form, x.dtype, *[each.dtype for each in tensors]), *wanted)
    # It never reads the result, so the gradient stands in.
    tensors = [*tensors, gradient]
    if options and _autograd._are_plain(tensors) and not gradient._is_zerotensor():
        return _launch.backward(_launch.Job(signature_of(text), options, (), ()), tensors, [gradient])
    return _ops.backward(text, options, tensors, [gradient])


def _differentiable_gradient(
    x: Tensor, weight: Tensor, ends: Tensor | None, gradient: Tensor, place: int, options: str
) -> Tensor:
    if place == 0:
        return linear_rows(gradient, weight.mT, None, options, ends)
    if ends is None:
        return linear_rows(gradient.mT, x.mT, None, options)
    of_weight: Tensor = sums_by_group(gradient, x, ends, options)
    return of_weight


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, ends: Tensor | None, options: str
    ) -> Tensor:
        ctx.save_for_backward(x, weight, ends)
        ctx.options = options
        out: Tensor = _forward(x, weight, bias, ends, options)
        return out

    @staticmethod
    @lifted
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, ends = ctx.saved_tensors
        rows, gradient = _rows(x, weight), _rows(gradient, weight)
        results: list[Any] = [None] * 5
        wanted = [i for i in (0, 1) if ctx.needs_input_grad[i]]
        if torch.is_grad_enabled():
            for i in wanted:
                results[i] = _differentiable_gradient(rows, weight, ends, gradient, i, ctx.options)
        elif wanted:
            computed = _gradients(rows, weight, gradient, wanted, ctx.options, ends)
            for i, each in zip(wanted, computed, strict=True):
                results[i] = each
        if results[0] is not None and rows is not x:
            results[0] = results[0].view(x.shape)
        if ctx.needs_input_grad[2]:
            results[2] = sums.add_columns(sums.PLAIN_COLUMNS, ctx.options, [gradient]).to(gradient.dtype)
        return tuple(results)


def linear_rows(
    x: Tensor, weight: Tensor, bias: Tensor | None, options: str, ends: Tensor | None = None
) -> Tensor:
    """Of one type: [..., K] by [N, K] with a bias [N]; [G, M, K], or rows cut at `ends`, by [G, N, K]."""
    run: Any = _Linear.apply if is_recorded(x, weight, bias) else _forward
    out: Tensor = run(x, weight, bias, ends, options)
    return out


@torch.library.custom_op("samebits::sums_by_group", mutates_args=())
def sums_by_group(a: Tensor, b: Tensor, ends: Tensor, options: str) -> Tensor:
    """[T, M] and [T, N] give [G, M, N]: each group's product of its own rows, as a weight's gradient is."""
    unread = a.new_empty(()).expand(len(ends), a.shape[1], b.shape[1])
    out: Tensor = _gradients(b.detach(), unread, a.detach(), [1], options, ends)[0]
    return out.contiguous()


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.options = inputs[3]


@lifted
def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    a, b, ends = ctx.saved_tensors
    of_a = linear_rows(b, gradient, None, ctx.options, ends) if ctx.needs_input_grad[0] else None
    of_b = linear_rows(a, gradient.mT, None, ctx.options, ends) if ctx.needs_input_grad[1] else None
    return of_a, of_b, None, None


sums_by_group.register_fake(lambda a, b, ends, _: a.new_empty((ends.shape[0], a.shape[1], b.shape[1])))
sums_by_group.register_autograd(_differentiate, setup_context=_save)
