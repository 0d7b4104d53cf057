"""Turns one call's mods into expressions."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.torch._functions import cast
from samebits.torch._graph import DTYPE_NAMES
from samebits.torch._symbolic import Kind, Scalar, Trace, TraceError

__all__ = ["NO_MODS", "Mod", "Mods", "TraceError", "takes_mods", "trace_mods"]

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


class Mods:
    def __init__(self, node: Any, inputs: Any) -> None:
        self.node: dict[str, Any] = dict(node)
        self.inputs: dict[str, Any] = {
            name: {"dtype": dtype, "shape": [f"{name}_{axis}" for axis in range(rank)]}
            for name, dtype, rank in inputs
        }


_interned = functools.lru_cache(maxsize=1024)(Mods)
NO_MODS = _interned((), ())


def finish(trace: Trace, score: Any, kept: Any) -> tuple[Mods, list[Any]]:
    node = {"score_mod": _expression(trace, score, float), "mask_mod": _expression(trace, kept, bool)}
    texts = tuple((key, tuple(lines)) for key, lines in node.items() if lines not in (["score"], ["True"]))
    inputs = tuple((name, DTYPE_NAMES[each.dtype], each.dim()) for name, each in trace.captured.items())
    return _interned(texts, inputs), list(trace.captured.values())


def trace_mods(score_mod: Mod | None, mask_mod: Mod | None, device: torch.device) -> tuple[Mods, list[Any]]:
    if score_mod is None and mask_mod is None:
        return NO_MODS, []
    trace = Trace(device)
    score, *indices = stand_ins(trace)
    score = score if score_mod is None else score_mod(score, *indices)
    return finish(trace, score, True if mask_mod is None else mask_mod(*indices))


cores: list[Callable[..., Any]] = []


def takes_mods(core: Callable[..., Any]) -> Callable[..., Any]:
    number = len(cores)
    cores.append(core)

    def run(score_mod: Mod | None, mask_mod: Mod | None, query: Tensor, *more: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            from samebits.torch._dynamo import run_while_compiling

            return run_while_compiling(number, score_mod, mask_mod, query, more)
        return core(*trace_mods(score_mod, mask_mod, query.device), query, *more)

    return run
