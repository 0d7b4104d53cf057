"""The backward of an autograd.Function in a mod, traced like the rest of it.

Where it is linear in the gradient, as a derivative is, it amounts to a slope for each input. The value then
hands its gradient to the sum of each input times its slope.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.torch._mods.arrays import Array, Index, all_indices, with_gradient
from samebits.torch._mods.errors import refuse_in
from samebits.torch._mods.recorder import Recorder
from samebits.torch._mods.stand_ins import StandIn
from samebits.torch._mods.terms import Number, Term, call, in_order, literal

_PASSING = {"-{}", "float({})", "f64({})", "bf16({})", "f16({})", "detach({})"}


def _is_linear(result: Term, gradients: set[Term]) -> bool:
    """Whether `result` is a sum of multiples of the gradient, or zero."""
    linear, touched = set(gradients), set(gradients)
    for term in in_order(result):
        flags = [each in linear for each in term.operands]
        free = [each not in touched for each in term.operands]
        if not all(free):
            touched.add(term)
        if (
            term.template in ("0", "0.0", "(-0.0)")
            or (isinstance(term.source, Number) and term.source.text is not None and term.source.value == 0)
            or (term.template in (*_PASSING, "{} + {}", "{} - {}") and all(flags))
            or (term.template in ("{} * {}", "{} / {}") and flags[0] and free[1])
            or (term.template == "{} * {}" and free[0] and flags[1])
            or (term.template == "where({}, {}, {})" and free[0] and all(flags[1:]))
        ):
            linear.add(term)
    return result in linear


def with_own_backward(
    recorder: Recorder,
    output: StandIn,
    node: Any,
    run: Callable[..., Any],
    source_of: Callable[..., Array | None],
) -> Array:
    """`run` calls user code under the trace, and `source_of` finds the value at an edge of autograd."""
    function = node._forward_cls

    def fail(why: str) -> Any:
        refuse_in(function.backward, f"the backward of {function.__name__}, {why}")

    if function.__name__ == "BackwardHookFunction":
        fail("which runs a module's hooks")
    value = output.value()
    ones = Array(value.shape, value.dtype, lambda _: literal(1.0))
    given: list[Tensor] = [
        recorder.stand_in(ones, output, output.device)
        if i == output.output_nr
        else run(functools.partial(torch.zeros, tuple(each.shape), dtype=each.dtype, device=output.device))
        for i, each in enumerate(node._input_metadata)
    ]
    with torch.no_grad():
        results = run(node.apply, *given)
    results = results if isinstance(results, tuple) else (results,)
    wanted = [result for result, is_needed in zip(results, node.needs_input_grad, strict=False) if is_needed]
    pairs = []
    probe = tuple(0 if extent == 1 else Term("probe") for extent in value.shape)
    for result, edge in zip(
        wanted, [each for each in node.next_functions if each[0] is not None], strict=True
    ):
        if result is None:
            continue
        slope, source = recorder.capture(result).value(), source_of(*edge)
        if source is None:
            return fail("as one of its inputs cannot be found")  # type: ignore[no-any-return]
        if slope.shape != source.shape or (value.shape and source.shape != value.shape):
            fail("which does not work element by element; apply it to captured tensors before the call")
        terms = [slope.at(index) for index in ([probe] if value.shape else all_indices(source.shape))]
        if not ones.indices_read() <= {probe}:
            fail("which does not work element by element; apply it to captured tensors before the call")
        if not all(_is_linear(term, {ones.at(probe)}) for term in terms):
            fail("which is not linear in the gradient")
        pairs.append((slope, source))

    def path(index: Index) -> Term:
        terms = [
            call("detach", slope.at(i)) * source.at(i)
            for slope, source in pairs
            for i in ([index] if value.shape else all_indices(source.shape))
        ]
        return functools.reduce(operator.add, terms) if terms else literal(0.0)

    return with_gradient(value, Array(value.shape, value.dtype, path))
