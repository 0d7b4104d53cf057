"""Turns each ATen operator that a mod runs into arrays: by the table, or as a step for PyTorch."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from samebits.torch._mods.arrays import Array, Call, Step, computed, detached, leaves, mapped, uniform
from samebits.torch._mods.errors import refuse
from samebits.torch._mods.plan import evaluate
from samebits.torch._mods.stand_ins import StandIn, Storage, View
from samebits.torch._mods.table import DECOMPOSED, TABLE, decomposition_of
from samebits.torch._mods.terms import Scalar
from samebits.torch._mods.translate import FILLS, NUMBERS, translated
from samebits.torch._mods.watch import Watch
from samebits.torch._mods.writes import out_of_place, write

aten = torch.ops.aten
_CPU = torch.device("cpu")
_MASKS = torch.bool, torch.uint8
_COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
BRANCH = (
    "a Python number or a branch that depends on the position; use torch.where, &, | and ~ in place of "
    "if, and, or and not, use torch's functions, index tensors, not lists, and join them with torch.stack"
)


class Recorder(TorchDispatchMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.device = device
        self.token = object()
        self.captured: dict[int, tuple[Tensor, StandIn, Step]] = {}
        self.made: list[StandIn] = []
        # Whether the mod has read a tensor's data, so that its trace holds for this call only.
        self.has_read_data = False
        # The numbers written at the user's instruction. None if all numbers count as written.
        self.constants: tuple[Any, ...] | None = ()
        self.watch = Watch()

    def __enter__(self) -> Recorder:
        """The base also saves and restores a flag of the process, which two threads would leave set."""
        torch._C._push_on_torch_dispatch_stack(self)
        return self

    def __exit__(self, *_: Any) -> None:
        torch._C._pop_torch_dispatch_stack(None)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """The caller has turned it off, and this would import it."""
        return False

    def stand_in(self, array: Array, like: Tensor, device: torch.device) -> StandIn:
        self.made.append(StandIn(like, device, Storage(array, self.token)))
        return self.made[-1]

    def capture(self, value: Any) -> Any:
        """The stand-in for a tensor from outside the mod. Anything else stays."""
        if not isinstance(value, Tensor) or (type(value) is StandIn and value.storage_.owner is self.token):
            return value
        if id(value) not in self.captured:
            if value.layout != torch.strided or value.is_nested:
                refuse("a sparse or nested tensor")
            step = Step(None, value.device, captured=weakref.ref(value))
            if type(value) is StandIn:
                step = value.value().step or refuse("a tensor that an earlier call made from its position")
                self.has_read_data = True
            array = computed(step, value.shape, value.dtype)
            array.has_gradient = value.is_floating_point()
            new = StandIn(value, value.device, Storage(array, self.token, is_captured=True))
            # Under vmap, the tensor inside may require a gradient though this one does not say so.
            is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(value)
            new.requires_grad = value.requires_grad or (array.has_gradient and is_wrapped)
            self.captured[id(value)] = value, new, step
        return self.captured[id(value)][1]

    def read_data(self, x: Any) -> Any:
        if not isinstance(x, StandIn):
            return x
        array = x.value()
        if array.step is None:
            refuse(BRANCH)
        if array.scalar is not None:
            return torch.full(array.shape, array.scalar.value, dtype=array.dtype, device=_CPU)
        self.has_read_data = True
        return evaluate(array.step)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        was_on = self.watch.turn(False)
        try:
            with torch._C.DisableTorchFunction():
                if (
                    func in (aten.lift_fresh.default, aten.lift_fresh_copy.default)
                    and type(args[0]) is Tensor
                ):
                    return self._constant(args[0])
                return self._run(func, *mapped(self.capture, (args, kwargs or {})))
        finally:
            self.watch.turn(was_on)

    def _constant(self, tensor: Tensor) -> StandIn:
        """What `torch.tensor` has just made."""
        if tensor.dim() == 0 and not tensor.is_meta:
            array = uniform(_scalar(self.constants, tensor.item()), (), tensor.dtype, tensor.device)
        else:
            step = Step(aten.lift_fresh_copy.default, tensor.device, (tensor,))
            array = computed(step, tensor.shape, tensor.dtype)
            # Memory that NumPy owns can change unseen.
            self.has_read_data |= not tensor.untyped_storage().resizable()
        return self.stand_in(array, tensor, tensor.device)

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = f"'{func.overloadpacket.__name__}' ({func})"
        if torch.Tag.nondeterministic_seeded in func.tags:
            refuse(f"{name}, which draws random numbers; draw them before the call, and index them")
        if func._schema.is_mutable:
            return self._run_in_place(func, args, kwargs, name)
        if func is aten.detach.default:
            return self._view(func, args, kwargs, args[0], None, None)
        if func not in TABLE and func not in FILLS and func.has_kernel_for_dispatch_key(_COMPOSITE):
            with self:
                return func.decompose(*args, **kwargs)
        tensors = [x for x in leaves((args, kwargs)) if isinstance(x, StandIn)]
        if not all("Tensor" in str(each.type) for each in func._schema.returns):
            return func(*mapped(self.read_data, args), **mapped(self.read_data, kwargs))
        is_static = func in FILLS or all(x.value().step is not None for x in tensors)
        if not is_static and func not in TABLE:
            return self._run_by_parts(func, args, kwargs, name)
        if not is_static and func is aten.index.Tensor and any(x.dtype in _MASKS for x in tensors[1:]):
            refuse("an index that is a mask, as the result's shape would vary; use torch.where")

        devices = [kwargs.get("device"), *(x.device for x in tensors if x.device != _CPU)]
        device = torch.empty(0, device=next((each for each in devices if each is not None), _CPU)).device
        examples, result = self._infer(func, args, kwargs, tensors, is_static)
        is_one = isinstance(result, Tensor)
        results = [result] if is_one else list(result)
        call = Call(results, examples, functools.partial(_scalar, self.constants), self.device)

        def translate(args: Any, kwargs: Any) -> list[Array]:
            return translated(func, args, kwargs, call, device, is_one)

        if func.is_view or func is aten._unsafe_view.default:
            outputs = [
                self._view(func, args, kwargs, each, None if is_one else i, translate)
                for i, each in enumerate(results)
            ]
        else:
            arrays = translate(*mapped(lambda x: x.value() if isinstance(x, StandIn) else x, (args, kwargs)))
            if not torch.is_grad_enabled():
                arrays = [detached(each) for each in arrays]
            outputs = [
                self.stand_in(array, each, device) for array, each in zip(arrays, results, strict=True)
            ]
        return outputs[0] if is_one else type(result)(outputs)

    def _infer(self, func: Any, args: Any, kwargs: Any, tensors: list[StandIn], is_static: bool) -> Any:
        """Examples of the arguments and of the result. Single elements go through the real kernel."""
        is_real = all(x.dim() == 0 for x in tensors) and (
            torch.Tag.pointwise in func.tags or func is aten._to_copy.default
        )

        def example(x: Any) -> Any:
            if isinstance(x, StandIn):
                return torch.ones((), dtype=x.dtype, device=_CPU) if is_real else x.example()
            if isinstance(x, torch.device):
                return _CPU if is_real else torch.device("meta")
            if isinstance(x, torch.SymFloat) or (
                isinstance(x, torch.SymInt) and torch.Tag.pointwise in func.tags
            ):
                return 1.0 if isinstance(x, torch.SymFloat) else 1
            return x

        examples, named = mapped(example, (args, kwargs))
        if not tensors and any(each.name == "device" for each in func._schema.arguments):
            named["device"] = "meta"
        named.pop("pin_memory", None)
        if func is aten.bucketize.Scalar:
            # PyTorch 2.8 cannot do this one without data.
            return examples, func(examples[0], torch.zeros(1, dtype=examples[1].dtype, device=_CPU), **named)
        try:
            with (
                torch._C._EnablePythonDispatcher()
                if _is_symbolic(args, tensors)
                else contextlib.nullcontext()
            ):
                return examples, func(*examples, **named)
        except (RuntimeError, NotImplementedError):
            if not is_static:
                raise
        # The shape depends on the data, as that of `nonzero` does.
        return examples, func(*mapped(self.read_data, args), **mapped(self.read_data, kwargs))

    def _view(
        self, func: Any, args: Any, kwargs: Any, like: Tensor, position: int | None, translate: Any
    ) -> StandIn:
        base, rest = args[0], args[1:]
        view = View(func, rest, kwargs, position, lambda x: translate((x, *rest), kwargs)[position or 0])
        detaches = func is aten.detach.default
        family = object() if detaches or not torch.is_grad_enabled() else base.family
        self.made.append(StandIn(like, base.device, base.storage_))
        self.made[-1].bind(base.storage_, family, base.views if detaches else (*base.views, view))
        return self.made[-1]

    def _run_by_parts(self, func: Any, args: Any, kwargs: Any, name: str) -> Any:
        """Through PyTorch's decomposition, or the Python kernel of a custom operator."""
        if func in DECOMPOSED:
            outer = self.constants
            numbers = [x for x in leaves((args, kwargs)) if isinstance(x, NUMBERS)]
            is_literal = all(_scalar(outer, x).is_literal for x in numbers)
            self.constants = None if is_literal else ()
            try:
                with self:
                    return decomposition_of(func)(*args, **kwargs)
            finally:
                self.constants = outer
        for key in "CompositeExplicitAutograd", "CPU":
            if func.namespace != "aten" and f"{func.name().replace('::', '/')}/{key}" in torch.library._impls:
                with self:
                    return self.watch.run_kernel(
                        func._op_dk, getattr(torch.DispatchKey, key), *args, **kwargs
                    )
        refuse(name)

    def _run_in_place(self, func: Any, args: Any, kwargs: Any, name: str) -> StandIn:
        plain = out_of_place(func)
        if plain is None:
            refuse(f"{name}, which writes to an argument")
        target: StandIn = args[0]
        if target.storage_.is_captured:
            refuse(f"{name}, which changes a captured tensor")
        with self:
            result = plain(*args, **kwargs)
        if torch.Tag.inplace_view in func.tags:
            target.bind(result.storage_, result.family, result.views)
            with torch._C._DisableTorchDispatch():
                aten.as_strided_(target, result.shape, result.stride())
            return target
        if result.shape != target.shape or not torch.can_cast(result.dtype, target.dtype):
            refuse(
                f"{name}, as {result.dtype} {list(result.shape)} does not fit "
                f"{target.dtype} {list(target.shape)}"
            )
        with self:
            result = result.to(target.dtype)
        write(target, result.value())
        return target


def _scalar(constants: tuple[Any, ...] | None, value: Any) -> Scalar:
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return Scalar(value, False)
    return Scalar(value, constants is None or value in constants)


def _is_symbolic(args: Any, tensors: Sequence[Tensor]) -> bool:
    sizes = [*leaves(args), *(extent for x in tensors for extent in x.shape)]
    return any(isinstance(each, torch.SymInt) for each in sizes)
