from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from samebits.torch import _autograd, _ops, _options
from samebits.torch._graph import signature_of
from samebits.torch._launch import Job


def _names_in(graph: str) -> tuple[Any, ...]:
    signature = signature_of(graph)
    return (
        signature.tensors,
        signature.integers,
        signature.floats,
        signature.outputs,
        signature.differentiable,
    )


# What torch.compiler.assume_constant_result does, without its import of Dynamo.
_names_in._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _number(name: str, value: Any, kinds: tuple[type, ...]) -> Any:
    if not isinstance(value, kinds):
        kind = "number" if float in kinds else "integer"
        raise TypeError(
            f"'{name}' is a host input, so it must be a Python {kind}, not {type(value).__name__}"
        )
    return value


def run_graph(graph: str, inputs: Mapping[str, Tensor | float]) -> dict[str, Tensor]:
    """Runs a graph file's text, and returns its outputs. Inputs with `"grad": true` get gradients.

    An input with `"host": true` is a Python number.
    """
    tensor_names, integer_names, float_names, output_names, differentiable = _names_in(graph)
    names = tensor_names + integer_names + float_names
    if set(inputs) != set(names):
        raise ValueError(f"the graph's inputs are {list(names)}, not {list(inputs)}")
    tensors: list[Tensor] = []
    for i, name in enumerate(tensor_names):
        tensor = inputs[name]
        if not isinstance(tensor, Tensor):
            raise TypeError(f"'{name}' must be a tensor; for a number, declare it with \"host\": true")
        if tensor.requires_grad and torch.is_grad_enabled() and i not in differentiable:
            raise ValueError(f"'{name}' requires a gradient, and lacks \"grad\": true in the graph")
        tensors.append(tensor)
    integers = [_number(name, inputs[name], (int, torch.SymInt)) + 0 for name in integer_names]
    floats = [float(_number(name, inputs[name], (float, int, torch.SymFloat))) for name in float_names]
    options = _options.for_call()
    if torch.compiler.is_dynamo_compiling():
        results = _ops.forward(graph, options, False, tensors, integers, floats)
    else:
        results = _autograd.run(Job(signature_of(graph), options, integers, floats), tensors)
    return {name: results[i] for i, name in enumerate(output_names)}
