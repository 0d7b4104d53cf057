"""What must happen above autograd, where PyTorch's Python functions are called."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

from samebits.torch._mods.arrays import Array, leaves, mapped
from samebits.torch._mods.backward import with_own_backward
from samebits.torch._mods.errors import Refusal, call_mod, refusal_of, refuse, refuse_in, users_frame
from samebits.torch._mods.literals import constants_at
from samebits.torch._mods.recorder import Recorder
from samebits.torch._mods.stand_ins import StandIn, Storage
from samebits.torch._mods.subscripts import is_scalar_key, subscript

_READS = {
    Tensor.tolist,
    Tensor.numpy,
    Tensor.__array__,
    Tensor.data_ptr,
    Tensor.untyped_storage,
    Tensor.__dlpack__,
}
_FROM_LISTS = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}
_HOOKS = {Tensor.register_hook, Tensor.backward, torch.autograd.grad, torch.autograd.backward}
_SHAPELESS = {
    Tensor.dim,
    Tensor.is_floating_point,
    *(getattr(Tensor, name).__get__ for name in ("dtype", "device", "ndim")),
}


class Functions(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        # Whether the trace may hold only for these shapes of the captured tensors.
        self.reads_shapes = False
        # Why the result has no gradient, if it should have one.
        self.lacks_gradient: Refusal | None = None
        self.refusal: Refusal | None = None
        self.all_literal = False
        # Nodes whose backward is running. It may read their own results.
        self._open: set[Any] = set()
        self._edges: dict[tuple[Any, int], Array] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        was_on = self.recorder.watch.turn(False)
        try:
            return self._run(func, args, kwargs or {})
        except RecursionError:
            raise
        except RuntimeError as error:
            self.refusal = refusal_of(f"'{getattr(func, '__name__', func)}': {error}")
            raise self.refusal from None
        except Refusal as refusal:
            self.refusal = refusal
            raise
        finally:
            self.recorder.watch.turn(was_on)

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        recorder = self.recorder
        if torch._C._are_functorch_transforms_active():
            refuse("vmap or another transform of torch.func inside a mod")
        if func in _HOOKS:
            refuse(f"'{func.__name__}'")
        if func == Tensor.grad.__get__:  # type: ignore[union-attr]
            recorder.has_read_data = True
            return func(*args)
        args, kwargs = mapped(recorder.capture, (args, kwargs))
        tensors = [x for x in leaves((args, kwargs)) if isinstance(x, StandIn)]
        if getattr(func, "__name__", "") == "__set__":
            refuse("an assignment to an attribute of a tensor")
        if func in _FROM_LISTS and any(isinstance(each, list | tuple) for each in args):
            args = *args[:-1], mapped(recorder.read_data, args[-1])
        if func in _READS:
            with torch.utils._python_dispatch._disable_current_modes():
                return func(*mapped(recorder.read_data, args), **kwargs)
        is_lookup = (
            func is Tensor.__getitem__
            and all(map(is_scalar_key, leaves(args[1])))
            and type(args[1]) is not list
        )
        if not is_lookup and func not in _SHAPELESS:
            self.reads_shapes |= any(x.dim() for x in tensors)
        for x in tensors:
            self.honour_backward(x)
        recorder.constants = None if self.all_literal else constants_at(users_frame())
        return subscript(*args) if func is Tensor.__getitem__ else func(*args, **kwargs)

    def as_user(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self:
            was_on = self.recorder.watch.turn(True)
            try:
                return call_mod(function, *arguments)
            finally:
                self.recorder.watch.turn(was_on)

    def honour_backward(self, x: StandIn) -> None:
        """PyTorch has no hook for autograd.Function, so its results are recognised when they are used."""
        if not x.requires_grad or (node := x.grad_fn) is None:
            return
        if isinstance(node, BackwardCFunction) and x.honoured is not node and node not in self._open:
            x.honoured = node
            self._open.add(node)
            try:
                x.bind(Storage(self._with_own_backward(x, node), self.recorder.token))
            except Refusal as refusal:
                self.lacks_gradient, self.refusal = Refusal(refusal.what, refusal.file, refusal.line), None
            self._open.remove(node)
        self._edges.setdefault((node, x.output_nr), x.value())

    def _with_own_backward(self, x: StandIn, node: Any) -> Array:
        try:
            return with_own_backward(self.recorder, x, node, self.as_user, self._source_of)
        except (RuntimeError, AssertionError) as error:
            refuse_in(node._forward_cls.backward, f"the backward of {node._forward_cls.__name__}: {error}")

    def _source_of(self, node: Any, number: int) -> Array | None:
        if (node, number) in self._edges:
            return self._edges[node, number]
        candidates: list[Tensor] = [
            *self.recorder.made,
            *(each[0] for each in self.recorder.captured.values()),
        ]
        found = (x for x in candidates if x.requires_grad and x.grad_fn is node and x.output_nr == number)
        tensor = node.variable if hasattr(node, "variable") else next(found, None)
        if tensor is None:
            return None
        x: StandIn = self.recorder.capture(tensor)
        self.honour_backward(x)
        return x.value()
