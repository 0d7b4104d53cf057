"""Turns one call's mods into a graph, and runs it."""

import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.torch import _options
from samebits.torch._functions import cast
from samebits.torch._graph import DTYPE_NAMES
from samebits.torch._ops import forward
from samebits.torch._symbolic import Kind, Scalar, Trace, TraceError

Mod = Callable[..., Any]

# For each shape of mod that has been traced: its Python integers, with None for those that have changed.
_integers_seen: dict[tuple[str, ...], list[int | None]] = {}


def stand_ins(trace: Trace) -> tuple[Scalar, ...]:
    """The arguments of a score_mod."""
    return Scalar(trace, "score", float), *(
        Scalar(trace, name, int) for name in ("b", "h", "q_idx", "kv_idx")
    )


def _settle_integers(trace: Trace, lines: list[str], integers: list[int]) -> list[str]:
    """A literal compiles best, but one that changes, such as a decoding offset, becomes an input."""
    seen = _integers_seen.setdefault(tuple(lines), list(integers))
    texts = []
    for i, value in enumerate(integers):
        if seen[i] != value:
            seen[i] = None
            texts.append(trace.capture(torch.full((), value, dtype=torch.int64, device=trace.device)))
        else:
            texts.append(f"({value})" if value < 0 else str(value))
    return [line.format(*texts) for line in lines]


def _expression(trace: Trace, result: Any, kind: Kind) -> list[str]:
    lifted = trace.lift(result)
    if any(extent != 1 for extent in lifted.shape):
        raise TraceError(f"a mod must give one value, not a tensor of shape {lifted.shape}")
    return _settle_integers(trace, *trace.lines_for(cast(next(lifted.elements()), kind)))


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Mod | None,
    mask_mod: Mod | None,
    scale: float | None,
) -> tuple[Tensor, Tensor]:
    """Out and lse."""
    trace = Trace(query.device)
    score, *indices = stand_ins(trace)
    score = score if score_mod is None else score_mod(score, *indices)
    kept = True if mask_mod is None else mask_mod(*indices)
    return attend_traced(trace, (query, key, value), score, kept, scale, _options.current)


def attend_traced(
    trace: Trace,
    operands: tuple[Tensor, Tensor, Tensor],
    score: Any,
    kept: Any,
    scale: float | None,
    options: str,
) -> tuple[Tensor, Tensor]:
    """Only head counts, head sizes, types and what the mods do are compiled in."""
    query, key, value = operands
    node: dict[str, Any] = {"op": "attention", "query": "query", "key": "key", "value": "value"}
    node |= {"out": "out", "lse": "lse"}
    if scale is not None:
        node["scale"] = float(scale)
    if (lines := _expression(trace, score, float)) != ["score"]:
        node["score_mod"] = lines
    if (lines := _expression(trace, kept, bool)) != ["True"]:
        node["mask_mod"] = lines

    key_batch = "B" if key.shape[0] == query.shape[0] else 1
    shapes: dict[str, list[int | str]] = {
        "query": ["B", int(query.shape[1]), "Lq", int(query.shape[3])],
        "key": [key_batch, int(key.shape[1]), "Lkv", int(key.shape[3])],
        "value": [key_batch, int(value.shape[1]), "Lkv", int(value.shape[3])],
    }
    tensors = {"query": query, "key": key, "value": value} | trace.captured
    inputs = {
        name: {
            "dtype": DTYPE_NAMES[tensor.dtype],
            "shape": shapes.get(name) or [f"{name}_{axis}" for axis in range(tensor.dim())],
            "grad": tensor.requires_grad and torch.is_grad_enabled(),
        }
        for name, tensor in tensors.items()
    }
    graph = {"version": 1, "inputs": inputs, "nodes": [node], "outputs": ["out", "lse"]}
    training = any(each["grad"] for each in inputs.values())
    out, lse, *_ = forward(json.dumps(graph), options, training, list(tensors.values()))
    return out, lse
