"""Notes which Python code a mod runs, apart from what PyTorch and the tracer run for it."""

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from samebits.torch._mods.errors import OUR_FOLDER


class Watch:
    def __init__(self) -> None:
        # Whichever of the interpreter's two hooks no debugger or profiler has.
        self._install = sys.settrace if sys.gettrace() is None else sys.setprofile
        self.is_blind = sys.gettrace() is not None and sys.getprofile() is not None
        self.is_on = False
        self._is_in_kernel = False
        # Both are by the code's id. The Python kernel of a custom operator comes with its globals.
        self.ran: dict[int, CodeType] = {}
        self.kernels: dict[int, dict[str, Any]] = {}

    def turn(self, on: bool) -> bool:
        """Returns how it was."""
        was_on, self.is_on = self.is_on, on
        if on != was_on and not self.is_blind:
            self._install(self._note if on else None)
        return was_on

    def run_kernel(self, kernel: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        was_in_kernel, self._is_in_kernel = self._is_in_kernel, True
        was_on = self.turn(True)
        try:
            return kernel(*args, **kwargs)
        finally:
            self.turn(was_on)
            self._is_in_kernel = was_in_kernel

    def _note(self, frame: FrameType, event: str, _: Any) -> None:
        code = frame.f_code
        if event == "call" and not code.co_filename.startswith(OUR_FOLDER):
            self.ran[id(code)] = code
            if self._is_in_kernel and not code.co_freevars:
                self.kernels[id(code)] = frame.f_globals
