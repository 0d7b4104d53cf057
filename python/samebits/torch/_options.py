"""The options of a thread or task. They travel as JSON, which can be an argument of an operator."""

import contextlib
import functools
import json
import os
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch

from samebits.torch import _mode_stack

_KEY = "samebits.options"


class Options(NamedTuple):
    backend: str | None = None
    target: str | None = None
    fast: bool = False
    schedule_seed: int = 0
    compute_units: int = 0
    save_to: str | None = None


class _Stack:
    """What each open context was given, outermost first, and what that comes to."""

    def __init__(self, *layers: dict[str, Any]) -> None:
        self.layers = layers
        merged = {key: value for layer in layers for key, value in layer.items()}
        self.text = json.dumps(merged, sort_keys=True)


_EMPTY = _Stack()
_own: ContextVar[_Stack | None] = ContextVar(_KEY, default=None)
_of_main_thread: _Stack | None = None


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Options:
    return Options(**json.loads(text))


def _stack() -> _Stack:
    stack = _own.get()
    if stack is None and _of_main_thread and torch._C._is_key_in_tls(_KEY) and not _on_main_thread():
        stack = _of_main_thread
    return stack or _EMPTY


def _set(stack: _Stack | None) -> None:
    """Autograd's threads have no Python context, but get PyTorch's thread state from the caller of backward.

    A mark in that state says that the caller is the main thread. No other thread can be marked: if it ends
    while Python shuts down, freeing the mark aborts the process.
    """
    global _of_main_thread
    _own.set(stack)
    if _on_main_thread():
        _of_main_thread = stack
        # Once only, as PyTorch drops a reference that it never took when it replaces the mark.
        if not torch._C._is_key_in_tls(_KEY):
            torch._C._stash_obj_in_tls(_KEY, None)


def _on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def in_force() -> str:
    return _stack().text


def for_call() -> str:
    if torch.compiler.is_dynamo_compiling():
        from samebits.torch import _options

        return _options.guarded
    return _for_call()


def _for_call() -> str:
    """An exported program holds no options: "" stands for those of whoever runs it."""
    return "" if torch.compiler.is_exporting() else _stack().text


def __getattr__(name: str) -> str:
    """Dynamo cannot trace a ContextVar, but guards a module's attribute by reading it before each call."""
    if name == "guarded":
        return _for_call()
    raise AttributeError(name)


def _bound(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, under the options and the `enabled()` of now, wherever and whenever it is called."""
    stack, mode = _stack(), _mode_stack.current()

    def run(*arguments: Any, **named: Any) -> Any:
        token = _own.set(stack)
        try:
            with _mode_stack.restored(mode):
                return function(*arguments, **named)
        finally:
            _own.reset(token)

    return run


@functools.cache
def _bind_checkpoints() -> None:
    """Checkpointing restores autocast before it recomputes, and has no hook by which to restore more."""
    from torch.utils.checkpoint import CheckpointFunction, _CheckpointFrame

    make_frame, forward = _CheckpointFrame.__init__, CheckpointFunction.forward

    def make_bound_frame(frame: Any, *arguments: Any, **named: Any) -> None:
        make_frame(frame, *arguments, **named)
        frame.recompute_fn = _bound(frame.recompute_fn)

    @functools.wraps(forward)
    def bound_forward(ctx: Any, *arguments: Any) -> Any:
        results = forward(ctx, *arguments)  # type: ignore[no-untyped-call]
        ctx.run_function = _bound(ctx.run_function)
        return results

    _CheckpointFrame.__init__ = make_bound_frame  # type: ignore[method-assign, assignment]
    CheckpointFunction.forward = staticmethod(bound_forward)  # type: ignore[method-assign]


def _check(given: dict[str, Any]) -> None:
    choices = {"backend": ("gpu", "emulator", "eager"), "target": ("gfx942", "gfx950", "sm_90")}
    for name, value in given.items():
        if name in choices and value not in choices[name]:
            raise ValueError(f"{name} is one of {', '.join(choices[name])}, not {value!r}")
    for name, bits in ("schedule_seed", 64), ("compute_units", 32):
        value = given.get(name, 0)
        if not isinstance(value, int) or not 0 <= value < 2**bits:
            raise ValueError(f"{name} is a whole number from 0 to 2**{bits} - 1, not {value!r}")
    if given.get("fast", False) not in (False, True):
        raise ValueError(f"fast is True or False, not {given['fast']!r}")


@contextlib.contextmanager
def options(
    *,
    backend: str | None = None,
    target: str | None = None,
    fast: bool | None = None,
    schedule_seed: int | None = None,
    compute_units: int | None = None,
    save_to: str | os.PathLike[str] | None = None,
) -> Iterator[None]:
    """Changes how this thread's or task's calls run, and their backward passes. The rest stays as it was.

    backend: "eager" or "emulator", for CPU tensors. GPU tensors always run on their GPU.
    target: the emulator's "gfx942" or "gfx950".
    fast: gives up determinism where that is quicker.
    schedule_seed, compute_units: the emulator's order of waves, and its CU count.
    save_to: a folder, which gets a graph file and inputs for each call, for `samebits check`.
    """
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.graph_break()
    folder = None if save_to is None else os.fspath(save_to)
    values = backend, target, fast, schedule_seed, compute_units, folder
    given = {name: value for name, value in zip(Options._fields, values, strict=True) if value is not None}
    _check(given)
    _bind_checkpoints()
    before, inside = _own.get(), _Stack(*_stack().layers, given)
    _set(inside)
    try:
        yield
    finally:
        # The contexts of generators may end in any order.
        others = (layer for layer in _stack().layers if layer is not given)
        _set(before if _own.get() is inside else _Stack(*others))
