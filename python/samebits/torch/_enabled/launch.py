"""Runs small graphs whose extents are all named, so that no shape compiles anew."""

import functools
import json
from typing import Any

import torch
from torch import Tensor

from samebits.torch._graph import DTYPE_NAMES
from samebits.torch._run_graph import run_graph

FLOATS = torch.bfloat16, torch.float16, torch.float32


@functools.lru_cache(maxsize=1024)
def _text(nodes: str, outputs: str, *inputs: tuple[str, str, torch.dtype | None, bool]) -> str:
    declared: dict[str, Any] = {
        name: {"dtype": DTYPE_NAMES[dtype], "shape": list(axes), "grad": grad}
        if dtype
        else {"dtype": "f32", "shape": [], "host": True}
        for name, axes, dtype, grad in inputs
    }
    return json.dumps({"version": 1, "inputs": declared, "nodes": json.loads(nodes), "outputs": outputs.split()})


def _graph(*form: Any) -> str:
    return _text(*form)


# What torch.compiler.assume_constant_result does, without its import of Dynamo.
_graph._dynamo_marked_constant = True  # type: ignore[attr-defined]


def launch(nodes: str, outputs: str, **inputs: tuple[Tensor | float | None, str]) -> dict[str, Tensor]:
    """Each input comes with a letter for each of its axes. One that is None is left out."""
    values, form, training = {}, [], torch.is_grad_enabled()
    for name, (value, axes) in inputs.items():
        if isinstance(value, Tensor):
            form.append((name, axes, value.dtype, training and value.requires_grad))
        elif value is not None:
            form.append((name, axes, None, False))  # type: ignore[arg-type]
        if value is not None:
            values[name] = value
    return run_graph(_graph(nodes, outputs, *form), values)
