"""Finds, lifts and restores the mode of `enabled()` on PyTorch's stack, of which each thread has its own."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import torch
from torch.overrides import TorchFunctionMode

Function = TypeVar("Function", bound=Callable[..., Any])


class OurMode(TorchFunctionMode):
    """Lets the code that the mode calls know it, without importing it."""


def modes() -> list[Any]:
    """Outermost first."""
    return [torch._C._get_function_stack_at(i) for i in range(torch._C._len_torch_function_stack())]


def current() -> OurMode | None:
    ours = [each for each in modes() if isinstance(each, OurMode)]
    return ours[0] if ours else None


def replace(stack: list[Any]) -> None:
    for _ in range(torch._C._len_torch_function_stack()):
        torch._C._pop_torch_function_stack()
    for each in stack:
        torch._C._push_on_torch_function_stack(each)


@contextlib.contextmanager
def restored(mode: OurMode | None) -> Iterator[None]:
    """Goes back to what `current` gave."""
    before = modes()
    replace([each for each in before if not isinstance(each, OurMode)] + ([mode] if mode else []))
    try:
        yield
    finally:
        replace(before)


def lifted(function: Function) -> Function:
    """For our own code, which has no use for the mode and would pay for it at each touch of a tensor."""

    @functools.wraps(function)
    def run(*arguments: Any, **named: Any) -> Any:
        if not torch._C._len_torch_function_stack() or current() is None:
            return function(*arguments, **named)
        with restored(None):
            return function(*arguments, **named)

    return cast(Function, run)
