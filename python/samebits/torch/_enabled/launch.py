"""Runs small graphs whose extents are all named, so that no shape compiles anew."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.torch import _autograd, _ops
from samebits.torch._graph import DTYPE_NAMES, signature_of
from samebits.torch._launch import Job
from samebits.torch._replay import replayed

FLOATS = torch.bfloat16, torch.float16, torch.float32
Node = dict[str, Any]


def map_node(out: str, axes: str, expr: str) -> Node:
    """It gets the type that its launch asks for, unless it is given a "dtype"."""
    return {"op": "map", "out": out, "shape": list(axes), "expr": expr}


def row_node(out: str, expr: str) -> Node:
    """An f32 for each row, computed once. It shares the kernel of a reduce that it reads."""
    return map_node(out, "M", expr) | {"dtype": "f32"}


def reduce_node(out: str, axes: str, over: str | int, expr: str, kind: str = "sum") -> Node:
    return {"op": "reduce", "kind": kind, "out": out, "shape": list(axes), "over": over, "expr": expr}


def template(inputs: str, outputs: str, *nodes: Node) -> str:
    """A graph without its types. In "x:MN eps", x has the axes M and N, and eps is a Python float."""
    return json.dumps([inputs.split(), outputs.split(), nodes])


@functools.lru_cache(maxsize=1024)
def _text(form: str, result: torch.dtype, *dtypes: torch.dtype) -> str:
    names, outputs, nodes = json.loads(form)
    inputs: dict[str, Any] = {}
    for place, (name, is_tensor, axes) in enumerate(each.partition(":") for each in names):
        kind = {"dtype": DTYPE_NAMES[dtypes[place]]} if is_tensor else {"dtype": "f32", "host": True}
        inputs[name] = kind | {"shape": list(axes)}
    nodes = [{"dtype": DTYPE_NAMES[result]} | each if each["op"] == "map" else each for each in nodes]
    return json.dumps({"version": 1, "inputs": inputs, "nodes": nodes, "outputs": outputs})


def graph_text(form: str, result: torch.dtype, *dtypes: torch.dtype) -> str:
    return _text(form, result, *dtypes)


# What torch.compiler.assume_constant_result does, without its import of Dynamo.
graph_text._dynamo_marked_constant = True  # type: ignore[attr-defined]


def launch(form: str, options: str, result: torch.dtype, tensors: list[Tensor], *floats: float) -> Any:
    """The outputs of a `template`, whose maps give the type `result`."""
    if torch.compiler.is_dynamo_compiling():
        text = graph_text(form, result, *[each.dtype for each in tensors])
        return _ops.forward(text, options, False, tensors, [], list(floats))
    return replayed(_run, form, options, result, tensors, floats)


def _run(form: str, options: str, result: torch.dtype, tensors: list[Tensor], floats: Sequence[float]) -> Any:
    text = graph_text(form, result, *[each.dtype for each in tensors])
    return _autograd.run(Job(signature_of(text), options, (), floats), tensors)


def is_recorded(*tensors: Tensor | None) -> bool:
    """Whether a call should go through an autograd.Function with a backward pass of its own.

    The compiler's derivative of a graph is right too, and serves torch.func. But it adds with atomics, which
    is slow, and it keeps the outputs, which the caller then cannot change in place.
    """
    if not torch.is_grad_enabled() or torch._C._are_functorch_transforms_active():
        return False
    return any([each is not None and each.requires_grad for each in tensors])


_AUTOCAST_KERNELS = {
    (name, key == "AutocastCUDA"): torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key)
    for name in "sum softmax.int log_softmax.int logsumexp layer_norm rms_norm nll_loss".split()  # noqa: SIM905
    for key in ("AutocastCUDA", "AutocastCPU")
}


def result_type(operator: str, input: Tensor) -> torch.dtype:
    """Autocast widens some operators to f32. Which, depends on the device and on PyTorch's version."""
    widens = torch.is_autocast_enabled("cuda" if input.is_cuda else "cpu")
    return torch.float32 if widens and _AUTOCAST_KERNELS[operator, input.is_cuda] else input.dtype
