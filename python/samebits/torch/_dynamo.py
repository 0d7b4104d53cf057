"""Attention under torch.compile.

Dynamo cannot follow our tracer, but it can record the mods, on example tensors, in a subgraph that takes
their captured tensors as arguments. When the next stage replays that subgraph, it gets our stand-ins in place
of the examples, and so all that is left of it is one call of the custom operator.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.utils import _disable_side_effect_safety_checks_for_current_subtracer
from torch._higher_order_ops.wrap import dynamo_bypassing_wrapper
from torch.overrides import TorchFunctionMode

from samebits.torch._mods import NO_MODS, Mod, cores, finish, stand_ins
from samebits.torch._symbolic import Trace

_replay = threading.local()


class _IndexWithoutReading(TorchFunctionMode):
    """Indexing by a rank-0 tensor reads its value, which an example tensor does not have."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is Tensor.__getitem__:
            keys = args[1] if isinstance(args[1], tuple) else (args[1],)
            if any(isinstance(key, Tensor) for key in keys):
                return _index(args[0], keys)
        return func(*args, **(kwargs or {}))


def _index(source: Tensor, keys: tuple[Any, ...]) -> Any:
    plain = tuple(slice(None) if isinstance(key, Tensor) else key for key in keys)
    remaining = [key if isinstance(key, Tensor) else None for key in keys if isinstance(key, Tensor | slice)]
    return torch.ops.aten.index(source[plain], remaining)


def _replayed(subgraph: Callable[..., Any]) -> Callable[..., Any]:
    def replay(*arguments: Any) -> Any:
        _replay.active = True
        try:
            if isinstance(subgraph, torch.fx.GraphModule):
                # The interpreter adds the user's own line to an error.
                return torch.fx.Interpreter(subgraph).run(*arguments)
            return subgraph(*arguments)
        finally:
            _replay.active = False

    return replay


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _arguments(query: Tensor) -> tuple[Any, ...]:
    if getattr(_replay, "active", False):
        return stand_ins(Trace(query.device))
    return tuple(query.new_empty((), dtype=dtype) for dtype in (torch.float32, *[torch.int64] * 4))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _results(core: int, b: Any, score: Any, kept: Any, query: Tensor, *more: Any) -> Any:
    traced = finish(b.trace, score, kept) if getattr(_replay, "active", False) else (NO_MODS, [])
    return cores[core](*traced, query, *more)


def run_while_compiling(
    core: int, score_mod: Mod | None, mask_mod: Mod | None, query: Tensor, more: tuple[Any, ...]
) -> Any:
    def apply_mods(score: Tensor, *indices: Tensor) -> Any:
        with _IndexWithoutReading():
            score = score if score_mod is None else score_mod(score, *indices)
            return score, True if mask_mod is None else mask_mod(*indices)

    def record() -> Any:
        score, *indices = _arguments(query)
        # Dynamo counts entering a mode as a side effect, though leaving it undoes that.
        score, kept = _disable_side_effect_safety_checks_for_current_subtracer(apply_mods, score, *indices)
        return _results(core, indices[0], score, kept, query, *more)

    return dynamo_bypassing_wrapper(_replayed, record)
