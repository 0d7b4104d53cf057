"""Derivatives of the operators, and the short way past the dispatcher for plain tensors."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from samebits.torch import _launch, _ops, _options
from samebits.torch._graph import signature_of
from samebits.torch._launch import Job
from samebits.torch._mode_stack import lifted

PLAIN_TYPES = frozenset((Tensor, torch.nn.Parameter))
_requires_grad = operator.attrgetter("requires_grad")


def is_watched() -> bool:
    """Whether a mode, a transform or a tracer must see each operator."""
    return bool(
        is_dynamo_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
        or torch._C._is_torch_function_mode_enabled()
    )


def _are_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether the dispatcher would do nothing for these tensors but autograd, and nobody is watching it."""
    return not (
        is_watched()
        or not PLAIN_TYPES.issuperset(map(type, tensors))
        or tensors[0].is_meta
        or any(map(Tensor.is_neg, tensors))
        or not all(map(torch._C._has_storage, tensors))
    )


def _wanting_gradients(tensors: Sequence[Tensor]) -> tuple[int, ...]:
    if not torch.is_grad_enabled():
        return ()
    return tuple(itertools.compress(itertools.count(), map(_requires_grad, tensors)))


def run(job: Job, tensors: list[Tensor]) -> Sequence[Tensor]:
    """The graph's outputs. Any tensor that requires a gradient gets one."""
    if not job.options or not _are_plain(tensors):
        arguments = job.signature.text, job.options, False, tensors, job.integers, job.floats
        results: list[Tensor] = _ops.forward(*arguments)
        return results
    if wanted := _wanting_gradients(tensors):
        job = Job(job.signature.with_gradients(wanted), job.options, job.integers, job.floats)
        return SamebitsForward.apply(job, functools.partial(_launch.forward, job, True), True, *tensors)[:-1]
    return _launch.forward(job, False, tensors)


class _Node(torch.autograd.function._SingleLevelFunction):
    """A Function would hand its call to torch.func, which here has already come by way of the dispatcher."""

    apply: ClassVar[Callable[..., tuple[Tensor, ...]]]
    _compiled_autograd_key = staticmethod(torch.autograd.Function._compiled_autograd_key)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise NotImplementedError(
            "samebits has no forward-mode derivative (jvp, jacfwd, hessian); use grad, vjp or jacrev"
        )


class SamebitsForward(_Node):
    @staticmethod
    def forward(ctx: Any, job: Job, compute: Any, keeps_block: bool, *tensors: Tensor) -> tuple[Tensor, ...]:
        results = compute(tensors)
        ctx.job = job
        ctx.save_for_backward(*tensors, *(results if keeps_block else results[: len(job.signature.outputs)]))
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    @lifted
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        job, signature = ctx.job, ctx.job.signature
        tensors, gradients = ctx.saved_tensors, given[: len(signature.outputs)]
        present = [each for each in gradients if each is not None]
        if (
            job.options
            and not torch.is_grad_enabled()
            and _are_plain((*tensors, *present))
            and not any(map(Tensor._is_zerotensor, present))
        ):
            computed = _launch.backward(job, tensors, gradients)
        else:
            computed = _ops.backward(
                signature.text, job.options, list(tensors), list(gradients), job.integers, job.floats
            )
        results: list[Tensor | None] = [None] * len(signature.tensors)
        for i, gradient in zip(signature.differentiable, computed, strict=True):
            results[i] = gradient
        return None, None, None, *results


class SamebitsBackward(_Node):
    """Without this node a gradient would pass for a constant, and its derivative for zero."""

    @staticmethod
    def forward(ctx: Any, compute: Any, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        return tuple(compute())

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> NoReturn:
        raise NotImplementedError("samebits has no second derivative: its gradients cannot be differentiated")


def _one_level() -> contextlib.AbstractContextManager[None]:
    """Lets a Function serve one level of torch.func, as the node of a built-in operator does."""
    from torch._functorch.utils import enable_single_level_autograd_function

    return enable_single_level_autograd_function()


def _below_autograd(overload: Any, keys: Any, *arguments: Any) -> Callable[..., list[Tensor]]:
    """A Function turns differentiation off, and the outer levels of torch.func still need it."""
    reverse, forward = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

    def compute(*_: Any) -> list[Tensor]:
        with (
            torch.set_grad_enabled(reverse) if nested else contextlib.nullcontext(),
            forward_ad._set_fwd_grad_enabled(forward) if nested else contextlib.nullcontext(),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            results: list[Tensor] = overload.redispatch(keys & torch._C._after_autograd_keyset, *arguments)
            return results

    nested = torch._C._are_functorch_transforms_active()
    return compute


def _differentiate_forward(
    keys: Any,
    graph: str,
    options: str,
    training: bool,
    inputs: list[Tensor],
    integers: Sequence[int] = (),
    floats: Sequence[float] = (),
) -> list[Tensor]:
    """Gradients are chosen here, by the tensors at hand, and not when the call was traced or exported."""
    wanted = _wanting_gradients(inputs)
    if not wanted and forward_ad._current_level < 0:
        return _below_autograd(_ops.forward, keys, graph, options, training, inputs, integers, floats)()
    signature = signature_of(graph).with_gradients(wanted)
    if not options and torch._guards.TracingContext.try_get() is None:
        options = _options.in_force()
    # A saved block serves only the program that wrote it.
    keeps_block = bool(options and wanted) and (not training or signature.text == graph)
    arguments = signature.text if keeps_block else graph, options, training or keeps_block, inputs
    compute = _below_autograd(_ops.forward, keys, *arguments, integers, floats)
    with _one_level():
        results = SamebitsForward.apply(
            Job(signature, options, integers, floats), compute, keeps_block, *inputs
        )
    return list(results if training else results[: len(signature.outputs)])


def _differentiate_backward(
    keys: Any, graph: str, options: str, tensors: list[Tensor], gradients: list[Tensor | None], *numbers: Any
) -> list[Tensor]:
    compute = _below_autograd(_ops.backward, keys, graph, options, tensors, gradients, *numbers)
    if not torch.is_grad_enabled() and forward_ad._current_level < 0:
        return compute()
    with _one_level():
        return list(SamebitsBackward.apply(compute, *tensors, *gradients))


for _operator, _kernel in (_ops.forward, _differentiate_forward), (_ops.backward, _differentiate_backward):
    _ops.library.impl(_operator, _ops.untraced(_kernel), "Autograd", with_keyset=True)  # type: ignore[no-untyped-call]
