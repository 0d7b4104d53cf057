"""Runs PyTorch's own matrix products, norms, sums and attention on our kernels."""

from contextlib import AbstractContextManager
from typing import Any

import torch

from samebits.torch import _mode_stack, _options
from samebits.torch._enabled.mode import Enabled, show_to_dynamo


def _prepare() -> None:
    _options._bind_checkpoints()
    show_to_dynamo()


def enabled() -> AbstractContextManager[Any]:
    """Inside it, a row's bits depend on that row and the weights alone. Like autocast, it is the thread's.

    The logger `samebits` warns, once, of each operator that could break this and is left to PyTorch.
    """
    if not torch.compiler.is_dynamo_compiling():
        _prepare()
    return Enabled()


def enable() -> None:
    """`enabled()` for this thread, from now on."""
    _prepare()
    stack = _mode_stack.modes()
    if not any(isinstance(each, Enabled) and each.lasts for each in stack):
        # Below the contexts that are open, since each pops the top. The default device must be lowest.
        default = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
        place = sum(each is default for each in stack[:1])
        _mode_stack.replace([*stack[:place], Enabled(lasts=True), *stack[place:]])
