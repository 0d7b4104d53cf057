"""The operators samebits::forward and samebits::backward, which run any graph, and their rules for vmap.

`forward` gives the outputs and, if `training`, the block that `backward` needs. `backward` takes forward's
tensors and then its results, and gives a gradient for each input with `"grad": true`.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.torch import _launch, _options
from samebits.torch._graph import signature_of
from samebits.torch._launch import Job

library = torch.library.Library("samebits", "DEF")  # type: ignore[no-untyped-call]
for _schema in (
    "forward(str graph, str options, bool training, Tensor[] inputs",
    "backward(str graph, str options, Tensor[] tensors, Tensor?[] gradients",
):
    library.define(  # type: ignore[no-untyped-call]
        f"{_schema}, SymInt[] integers=[], float[] floats=[]) -> Tensor[]",
        # Any strides will do, but those of the results follow those of the inputs.
        tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides),
    )
forward = torch.ops.samebits.forward.default
backward = torch.ops.samebits.backward.default


def untraced(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps Dynamo out of a kernel that is called after a graph break, and does not import it."""
    disabled = functools.cache(lambda: torch.compiler.disable(kernel))  # type: ignore[no-untyped-call]

    def run(*arguments: Any) -> Any:
        return (disabled() if "torch._dynamo" in sys.modules else kernel)(*arguments)

    return run


def _job(graph: str, options: str, integers: Sequence[int] = (), floats: Sequence[float] = ()) -> Job:
    return Job(signature_of(graph), options or _options.in_force(), integers, floats)


def _saved_block(graph: str, inputs: list[Tensor]) -> Tensor:
    return inputs[0].new_zeros((signature_of(graph).saved_capacity(inputs),), dtype=torch.uint8)


def _run_forward(graph: str, options: str, training: bool, inputs: list[Tensor], *numbers: Any) -> Any:
    job = _job(graph, options, *numbers)
    if training:
        return _launch.forward_into(job, inputs, _saved_block(graph, inputs))
    return _launch.forward(job, False, inputs)


def _run_backward(
    graph: str, options: str, tensors: list[Tensor], gradients: list[Tensor | None], *numbers: Any
) -> Any:
    return _launch.backward(_job(graph, options, *numbers), tensors, gradients)


def _fake_forward(graph: str, options: str, training: bool, inputs: list[Tensor], *_: Any) -> list[Tensor]:
    signature = signature_of(graph)
    signature.check(inputs)
    outputs = signature.allocate_outputs(inputs, inputs[0].device)
    return [*outputs, _saved_block(graph, inputs)] if training else outputs


def _fake_backward(graph: str, options: str, tensors: list[Tensor], *_: Any) -> list[Tensor]:
    return _launch.allocate_gradients(signature_of(graph), tensors)


def _sample_by_sample(operator: Any, fake: Any, info: Any, axes: Any, *arguments: Any) -> Any:
    """Each sample is a call of its own, so its mods see their own `b` and tensors, and its bits stay."""

    def sample(pick: Callable[[Tensor, int], Tensor]) -> list[Any]:
        return [
            [each if axis is None else pick(each, axis) for each, axis in zip(argument, where, strict=True)]
            if isinstance(argument, list)
            else argument
            for argument, where in zip(arguments, axes, strict=True)
        ]

    if info.batch_size == 0:
        results = [each.expand(0, *each.shape) for each in fake(*sample(torch.sum))]
    else:
        picks = (functools.partial(torch.select, index=i) for i in range(info.batch_size))
        results = [
            torch.stack(each) for each in zip(*(operator(*sample(pick)) for pick in picks), strict=True)
        ]
    return results, [0] * len(results)


for _operator, _kernel, _fake in (
    (forward, _run_forward, _fake_forward),
    (backward, _run_backward, _fake_backward),
):
    library.impl(_operator, untraced(_kernel), "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(_operator, _fake, lib=library)
    torch.library.register_vmap(
        _operator, functools.partial(_sample_by_sample, _operator, _fake), lib=library
    )
