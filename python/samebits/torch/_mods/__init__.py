"""Traces score_mod and mask_mod to typed ATen operators, and those to the expressions of a graph.

A mod runs on stand-ins (`trace`). Each operator that depends on the position is a row of `table`, and any
other is a step that PyTorch does for each call (`plan`). `cache` finds a trace again by a `walk` of its mod.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.torch._mods.cache import trace_mods
from samebits.torch._mods.errors import TraceError
from samebits.torch._mods.plan import NO_MODS, Mod, Mods, Value

__all__ = ["NO_MODS", "Mod", "Mods", "TraceError", "Value", "takes_mods", "trace_mods"]

# A graph of Dynamo's cannot hold a function, so it holds a place in this list.
CORES: list[Callable[..., Any]] = []
_set_dynamo = torch._C._dynamo.eval_frame.set_eval_frame


def takes_mods(core: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `core(mods, values, query, ...)` a function of `(score_mod, mask_mod, query, (...))`.

    Dynamo does not trace `core`.
    """
    number = len(CORES)
    CORES.append(core)

    def attend(score_mod: Mod | None, mask_mod: Mod | None, query: Tensor, more: tuple[Any, ...]) -> Any:
        if torch.compiler.is_dynamo_compiling():
            from samebits.torch._mods.dynamo import attend_while_compiling

            return attend_while_compiling(number, score_mod, mask_mod, query, *more)
        # After a graph break, Dynamo would try each function that this one calls.
        dynamo = _set_dynamo(None)
        try:
            return core(*trace_mods(score_mod, mask_mod, query.device), query, *more)
        finally:
            _set_dynamo(dynamo)

    return attend
