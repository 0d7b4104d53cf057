"""Finds, lifts and restores the mode of `enabled()` on PyTorch's stack, of which each thread has its own."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

Function = TypeVar("Function", bound=Callable[..., Any])


class OurMode(TorchFunctionMode):
    """Lets the code that the mode calls know it, without importing it."""


def modes() -> list[Any]:
    """Outermost first."""
    return [torch._C._get_function_stack_at(i) for i in range(torch._C._len_torch_function_stack())]


def current() -> OurMode | None:
    for i in range(torch._C._len_torch_function_stack()):
        if isinstance(mode := torch._C._get_function_stack_at(i), OurMode):
            return mode
    return None


def is_default_device_alone() -> bool:
    """That mode changes nothing for code that names its devices."""
    is_one = torch._C._len_torch_function_stack() == 1
    return is_one and type(torch._C._get_function_stack_at(0)) is DeviceContext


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
        depth = torch._C._len_torch_function_stack()
        if depth == 1 and isinstance(torch._C._get_function_stack_at(0), OurMode):
            mode = torch._C._pop_torch_function_stack()
            try:
                return function(*arguments, **named)
            finally:
                torch._C._push_on_torch_function_stack(mode)
        if depth <= 1 or current() is None:
            return function(*arguments, **named)
        with restored(None):
            return function(*arguments, **named)

    return cast(Function, run)
