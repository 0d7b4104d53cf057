"""Traces each mod once. Whether a trace is found here changes nothing but the time that a call takes."""

from __future__ import annotations

import threading
from types import FunctionType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from samebits.torch._mods.errors import Refusal, TraceError, refuse_in
from samebits.torch._mods.plan import NO_MODS, Mod, Mods, Plan, Value
from samebits.torch._mods.scope import Scope
from samebits.torch._mods.walk import Walk

if TYPE_CHECKING:
    from samebits.torch._mods.trace import Trace

_MOST_ENTRIES = 256
# A mod may fill a memo on its first run. One that changes its state on each has no meaning.
_MOST_RUNS = 4

# By the code of both mods: the scope of all their traces, and the plans by their keys in that scope.
_entries: dict[tuple[int, int], tuple[Scope, dict[tuple[Any, ...], Plan]]] = {}
_NO_ENTRY: tuple[Scope, dict[tuple[Any, ...], Plan]] = Scope(), {}
_writing = threading.Lock()


def _identity(mod: Any) -> int:
    """Only a hint of where to look, so two mods may share it."""
    if type(mod) is FunctionType:
        return id(mod.__code__)
    mod = getattr(mod, "func", mod)
    return id(getattr(mod, "__code__", type(mod)))


def trace_mods(score_mod: Mod | None, mask_mod: Mod | None, device: torch.device) -> tuple[Mods, list[Value]]:
    """The mods as expressions, and this call's value for each of their inputs."""
    if score_mod is None and mask_mod is None:
        return NO_MODS, []
    place = 0 if score_mod is None else _identity(score_mod), 0 if mask_mod is None else _identity(mask_mod)
    scope, plans = _entries.get(place, _NO_ENTRY)
    walk = Walk(scope, score_mod, mask_mod, device)
    plan, tensors = plans.get(tuple(walk.key)) if walk.is_complete else None, walk.tensors
    if plan is None:
        try:
            plan, tensors = _trace(score_mod, mask_mod, device, place, walk)
        except Refusal as refusal:
            raise TraceError(str(refusal)).with_traceback(refusal.__traceback__) from None
    return plan.mods, plan.values(tensors)


def _trace(
    score_mod: Mod | None, mask_mod: Mod | None, device: torch.device, place: tuple[int, int], before: Walk
) -> tuple[Plan, list[Tensor]]:
    """Runs the mods until a walk sees all that they read, and finds it the same before and after."""
    # It needs private parts of PyTorch, which a call without mods does not.
    from samebits.torch._mods.trace import Trace

    for _ in range(_MOST_RUNS):
        trace = Trace(device)
        trace.run(score_mod, mask_mod)
        watch = trace.recorder.watch
        seen = watch.ran.values(), watch.kernels, trace.functions.reads_shapes
        after = Walk(before.scope.grown(*seen), score_mod, mask_mod, device)
        if (
            after.scope is before.scope
            and after.key == before.key
            and _are_same(after.tensors, before.tensors)
        ):
            break
        before = after
    else:
        refuse_in(score_mod or mask_mod, "a mod that changes what it captures each time that it runs")

    # In the scope of this trace alone, so that names do not depend on other calls.
    own = Walk(Scope().grown(*seen), score_mod, mask_mod, device)
    names = {id(tensor): name for tensor, name in zip(own.tensors, own.names, strict=True)}
    plan, tensors = trace.plan(after.tensors, lambda tensor: names.get(id(tensor), "captured"))
    if _is_repeatable(trace, after):
        with _writing:
            scope, plans = _entries.pop(place, _NO_ENTRY)
            plans = plans if scope is after.scope else {}
            _keep(plans, tuple(after.key), plan)
            _keep(_entries, place, (after.scope, plans))
    elif after.scope is not _entries.get(place, _NO_ENTRY)[0]:
        with _writing:
            _keep(_entries, place, (after.scope, {}))
    return plan, tensors


def _are_same(first: list[Tensor], second: list[Tensor]) -> bool:
    return list(map(id, first)) == list(map(id, second))


def _is_repeatable(trace: Trace, walk: Walk) -> bool:
    """Whether the walk has seen every tensor and every function that the mods used."""
    if trace.recorder.watch.is_blind or trace.recorder.has_read_data or not walk.is_complete:
        return False
    reached = {identity for code in walk.reached for identity in code.nested}
    codes = [walk.scope.codes[identity] for identity in trace.recorder.watch.ran]
    return trace.recorder.captured.keys() <= set(map(id, walk.tensors)) and all(
        code.is_library or (id(code.code) in reached and not code.is_opaque) for code in codes
    )


def _keep(table: dict[Any, Any], key: Any, value: Any) -> None:
    table[key] = value
    if len(table) > _MOST_ENTRIES:
        del table[next(iter(table))]
