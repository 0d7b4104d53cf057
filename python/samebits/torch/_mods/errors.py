"""Refusals, and the user's line that caused one."""

import linecache
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

import torch

OUR_FOLDER = os.path.dirname(__file__) + os.sep
TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep


class TraceError(TypeError):
    """A score_mod or mask_mod does something that samebits cannot compile."""


class Refusal(Exception):
    """A TraceError on its way out of a mod. PyTorch's operators would swallow a TypeError."""

    def __init__(self, what: str, file: str, line: int) -> None:
        super().__init__(what, file, line)
        self.what, self.file, self.line = what, file, line

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}: samebits cannot trace {self.what}\n    {source}".rstrip()


def call_mod(mod: Callable[..., Any], *arguments: Any) -> Any:
    """The search for the user's frame ends here."""
    return mod(*arguments)


def users_frame() -> FrameType:
    """The innermost frame of the running mod that is neither PyTorch's nor ours, or else the mod's own."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_back.f_code is not call_mod.__code__:
        if not frame.f_code.co_filename.startswith((OUR_FOLDER, TORCH_FOLDER)):
            break
        frame = frame.f_back
    return frame


def refusal_of(what: str) -> Refusal:
    frame = users_frame()
    return Refusal(what, frame.f_code.co_filename, frame.f_lineno)


def refuse(what: str) -> NoReturn:
    raise refusal_of(what)


def refuse_in(function: Any, what: str) -> NoReturn:
    """For a fault of a whole function, which is no longer running."""
    while not hasattr(function, "__code__") and hasattr(function, "func"):
        function = function.func
    function = getattr(function, "forward", function)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    raise Refusal(what, *((code.co_filename, code.co_firstlineno) if code else (repr(function), 0)))
