"""Runs a call again without its Python, if it came to one launch and only its tensors' addresses are new."""

import functools
import re
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from samebits import _native
from samebits.torch import _launch, _mode_stack
from samebits.torch._autograd import PLAIN_TYPES, is_watched

_replays = _native.Replays(tuple(PLAIN_TYPES), torch.dtype, to_dlpack)
_set_dynamo = torch._C._dynamo.eval_frame.set_eval_frame


def replayed(function: Callable[..., Sequence[Any]], owner: object, *arguments: Any) -> Sequence[Any]:
    """`function(owner, *arguments)`. Each `owner` is immutable, and is used with one function.

    The arguments must say all that the function depends on. It must not read a tensor's elements on the
    host, or change a tensor in place.
    """
    try:
        if is_watched():
            return _while_watched(function, owner, arguments)
        if _launch.log.launches is not None:
            # The call around this one is being recorded, and must see the launch.
            return function(owner, *arguments)
        results = _replays.replay(owner, arguments, torch.is_grad_enabled())
        if results is None:
            return _record(function, owner, arguments)
        return results or function(owner, *arguments)
    except ValueError as error:
        # The place is in a text that the caller never wrote.
        if place := re.match(r"graph:\d+:\d+: ", str(error)):
            error.args = (str(error)[place.end() :],)
        raise


def _while_watched(
    function: Callable[..., Sequence[Any]], owner: object, arguments: tuple[Any, ...]
) -> Sequence[Any]:
    if torch.compiler.is_dynamo_compiling() or not _mode_stack.is_default_device_alone():
        return function(owner, *arguments)
    mode = torch._C._pop_torch_function_stack()
    try:
        return replayed(function, owner, *arguments)
    finally:
        torch._C._push_on_torch_function_stack(mode)


def _record(
    function: Callable[..., Sequence[Any]], owner: object, arguments: tuple[Any, ...]
) -> Sequence[Any]:
    launches: list[_launch.Launched] = []
    _launch.log.launches = launches
    # After a graph break, Inductor might compute in the launch's output.
    dynamo = _set_dynamo(None)
    try:
        results = function(owner, *arguments)
    finally:
        _set_dynamo(dynamo)
        _launch.log.launches = None
    if len(launches) != 1 or not _are_outputs(results, launches[0][1]):
        _replays.refuse(owner, arguments, torch.is_grad_enabled())
        return results
    call, outputs = launches[0]
    allocators = [_allocator(each) for each in (*results, *outputs[len(results) :])]
    if scratch := call.workspace_bytes + call.saved_bytes:
        count = scratch + 2 * _native.scratch_alignment
        allocators.append(methodcaller("new_empty", count, dtype=torch.uint8))
    stream = functools.partial(_launch.current_stream, outputs[0].device.index)
    _replays.record(owner, arguments, torch.is_grad_enabled(), call, allocators, stream)
    return results


def _are_outputs(results: Sequence[Any], outputs: list[Tensor]) -> bool:
    return 0 < len(results) <= len(outputs) and all(map(_is_all_of, results, outputs))


def _is_all_of(result: Any, output: Tensor) -> bool:
    return result is output or (
        type(result) is Tensor
        and result.data_ptr() == output.data_ptr()
        and result.nbytes == output.nbytes
        and result.permute(sorted(range(result.dim()), key=result.stride, reverse=True)).is_contiguous()
    )


def _allocator(like: Tensor) -> Callable[[Tensor], Tensor]:
    """The forms that PyTorch parses fastest. The tensor that it takes only says where."""
    if like.is_contiguous() and like.dim():
        return methodcaller("new_empty", *like.shape, dtype=like.dtype)
    return methodcaller("new_empty_strided", like.shape, like.stride(), dtype=like.dtype)
