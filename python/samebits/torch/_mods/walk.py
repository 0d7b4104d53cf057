"""Describes all that a mod can read, as a key. Mods with equal keys have equal traces."""

from __future__ import annotations

import collections
import enum
import functools
import numbers
import operator
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from samebits.torch._mods.scope import FIXED_MODULES, Code, Scope

# Past this many parts of a key, tracing again is no slower.
_LONGEST_KEY = 8192
_PLAIN = {
    type(None),
    bool,
    int,
    str,
    bytes,
    range,
    type(...),
    torch.dtype,
    torch.device,
    torch.layout,
    torch.memory_format,
}
_CONTAINERS = (tuple, list, set, frozenset, collections.deque)
# Types with no state but their items and attributes.
_TRANSPARENT = {
    object,
    types.SimpleNamespace,
    dict,
    collections.OrderedDict,
    collections.defaultdict,
    torch.Size,
    functools.partial,
    *_CONTAINERS,
}
_PURE_MODULES = ("math", "cmath", "_operator", "_functools", "builtins", "torch")
_MISSING = object()


def _is_library(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in (
        "builtins",
        "torch",
        "types",
        "collections",
        "functools",
        "typing",
        "abc",
    )


@functools.lru_cache(maxsize=256)
def _library_class_is_transparent(kind: type) -> bool:
    return _class_is_transparent(kind)


def _class_is_transparent(kind: type) -> bool:
    """A class that is written in C has a constructor of its own."""
    return all(
        each in _TRANSPARENT or not isinstance(vars(each).get("__new__"), types.BuiltinFunctionType)
        for each in kind.__mro__
    ) and (kind in _TRANSPARENT or bool(kind.__flags__ & (1 << 9)))


class Walk:
    """Tensors count by their types alone, and are gathered in the order that they are met."""

    __slots__ = ("_seen", "is_complete", "key", "names", "reached", "scope", "tensors")

    def __init__(self, scope: Scope, score_mod: Any, mask_mod: Any, device: torch.device) -> None:
        self.scope = scope
        self.key: list[Any] = [score_mod is None, mask_mod is None, device, torch.get_default_dtype()]
        self.tensors: list[Tensor] = []
        self.names: list[str] = []
        self.reached: list[Code] = []
        # False if it met something whose state it cannot see.
        self.is_complete = True
        self._seen: dict[int, int] = {}
        try:
            if score_mod is not None:
                self.visit(score_mod, "score_mod")
            if mask_mod is not None:
                self.visit(mask_mod, "mask_mod")
            for identity, namespace in scope.kernels.items():
                self._globals(scope.codes[identity], namespace)
        except RecursionError:
            self.is_complete = False

    def visit(self, value: Any, name: str) -> None:
        kind, key = type(value), self.key
        if kind in _PLAIN:
            key += (kind, value)
        elif kind is float:
            key += (kind, value or repr(value))  # Zero has a sign.
        elif value is torch:
            key.append(torch)
        elif (identity := id(value)) in self._seen:
            key += (Walk, self._seen[identity])
        elif (length := len(key)) > _LONGEST_KEY:
            self.is_complete = False
        else:
            self._seen[identity] = length
            _VISITORS.get(kind, Walk._object)(self, value, name)

    def _tensor(self, tensor: Tensor, name: str) -> None:
        self.tensors.append(tensor)
        self.names.append(name)
        self.key += (_tensor_type(tensor), _is_wrapped(tensor))
        if self.scope.has_shapes and tensor.layout == torch.strided and not tensor.is_nested:
            self.key += (tensor.shape, tensor.stride())
        if tensor.__dict__:
            self._members(tensor.__dict__)

    def _function(self, function: types.FunctionType, _: str) -> None:
        code = self.scope.codes.get(id(function.__code__))
        self.key += (types.FunctionType, function.__name__, code and id(code.code))
        if function.__dict__:
            self._members(function.__dict__)
        if code is None:  # It has never run.
            return
        self._globals(code, function.__globals__)
        if cells := function.__closure__:
            for name, cell in zip(code.free_names, cells):  # noqa: B905 (a keyword costs time)
                try:
                    value = cell.cell_contents
                except ValueError:
                    value = _MISSING
                self.visit(value, name)
        if defaults := function.__defaults__:
            self.key.append(len(defaults))
            names = code.code.co_varnames[: code.code.co_argcount]
            for name, value in zip(reversed(names), reversed(defaults), strict=False):
                self.visit(value, name)
        if function.__kwdefaults__:
            self._items(function.__kwdefaults__, "")

    def _globals(self, code: Code, namespace: dict[str, Any]) -> None:
        self.reached.append(code)
        for name in code.global_names:
            # What is not there is built in.
            self.visit(namespace.get(name, ...), name)

    def _sequence(self, items: Any, name: str) -> None:
        self.key += (type(items) if _is_library(type(items)) else None, len(items))
        if len(items) > _LONGEST_KEY:
            self.is_complete = False
            return
        for each in tuple(items):
            self.visit(each, name)

    def _items(self, items: dict[Any, Any], name: str) -> None:
        self.key += (dict, len(items))
        if len(items) > _LONGEST_KEY:
            self.is_complete = False
            return
        for key, value in list(dict.items(items)):
            self.visit(key, name)
            self.visit(value, key if type(key) is str and not key.isdigit() else name)

    def _members(self, members: Mapping[str, Any]) -> None:
        scope = self.scope
        for name in list(members) if scope.has_any_attribute else sorted(members.keys() & scope.names):
            if not (scope.has_any_attribute and name.startswith("__") and name not in scope.names):
                self.key.append(name)
                self.visit(members.get(name), name)
        self.key.append(Scope)

    def _module(self, module: types.ModuleType, _: str) -> None:
        self.key.append(module.__name__)
        if module.__name__.startswith("torch.") and module.__name__ not in FIXED_MODULES:
            self.is_complete = False
        elif module.__name__ not in FIXED_MODULES:
            self._members(vars(module))

    def _class(self, kind: type, _: str) -> None:
        """Not by identity, so that the key does not keep a local class alive, and its tensors with it."""
        if _is_library(kind):
            self.key.append(kind)
            return
        self.key += (type, kind.__qualname__)
        self._members(vars(kind))
        for base in kind.__bases__:
            self.visit(base, "")

    def _builtin(self, function: Any, name: str) -> None:
        self.key += (function.__qualname__, function.__module__)
        owner = function.__self__
        if owner is not None and not isinstance(owner, types.ModuleType):
            self.visit(owner, name)
        elif (function.__module__ or "torch").partition(".")[0] not in _PURE_MODULES:
            self.is_complete = False

    def _object(self, value: Any, name: str) -> None:
        kind = type(value)
        if isinstance(value, type):
            return self._class(value, name)
        if isinstance(value, types.ModuleType):
            return self._module(value, name)
        if isinstance(value, Tensor):
            self.is_complete = False
            self.key.append(Tensor)
            self.tensors.append(value)
            return self.names.append(name)
        self.visit(kind, name)
        if isinstance(value, enum.Enum):
            self.key.append(value.name)
            return self.visit(value.value, name)
        if isinstance(value, numbers.Real) and kind.__module__ == "numpy":
            return self.key.append(repr(value))
        if (
            isinstance(value, torch._ops.OperatorBase | torch._ops.OpOverloadPacket)
            or kind.__name__ == "ufunc"
        ):
            return self.key.append(str(value))
        if not (_library_class_is_transparent if _is_library(kind) else _class_is_transparent)(kind):
            self.is_complete = False
            return None
        if isinstance(value, _CONTAINERS):
            self._sequence(value, name)
        elif isinstance(value, dict):
            self._items(dict(value.items()) if kind is collections.OrderedDict else value, name)
            self.visit(
                getattr(value, "default_factory", None)
                if isinstance(value, collections.defaultdict)
                else None,
                name,
            )
        elif isinstance(value, functools.partial):
            self._partial(value, name)
        self._attributes(value, name)
        return None

    def _attributes(self, value: Any, name: str) -> None:
        for each in type(value).__mro__:
            for slot in vars(each).values() if "__slots__" in vars(each) else ():
                if isinstance(slot, types.MemberDescriptorType):
                    self.visit(_read_slot(slot, value), slot.__name__)
        if type(value).__dictoffset__:
            members = object.__getattribute__(value, "__dict__")
            if isinstance(value, nn.Module):
                self._registered(members, name)
            self._members(members)

    def _registered(self, members: dict[str, Any], name: str) -> None:
        """A module's parameters, buffers and children, which have its name before their own."""
        first = len(self.names)
        for hooks in "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks":
            if members.get(hooks):
                self.visit(members[hooks], name)
        for group in "_parameters", "_buffers", "_modules":
            if group in self.scope.names:
                self.visit(members.get(group), name)
            elif members.get(group):
                self._members(members[group])
        if name not in ("self", "score_mod", "mask_mod"):
            self.names[first:] = [n if n.startswith(name) else f"{name}_{n}" for n in self.names[first:]]

    def _partial(self, partial: functools.partial[Any], name: str) -> None:
        self.key += (functools.partial, len(partial.args))
        self.visit(partial.func, name)
        code = getattr(partial.func, "__code__", None)
        names = code.co_varnames[: code.co_argcount] if code else ()
        for i, each in enumerate(partial.args):
            self.visit(each, names[i] if i < len(names) else name)
        self._items(partial.keywords, name)


def _read_slot(slot: types.MemberDescriptorType, value: Any) -> Any:
    try:
        return slot.__get__(value)
    except AttributeError:
        return _MISSING


def _parts(*attributes: str) -> Callable[[Walk, Any, str], None]:
    def visit(walk: Walk, value: Any, name: str) -> None:
        walk.key.append(type(value))
        for attribute in attributes:
            walk.visit(getattr(value, attribute), "self" if attribute == "__self__" else name)

    return visit


_tensor_type = operator.attrgetter(
    "__class__", "dtype", "ndim", "device", "requires_grad", "layout", "is_nested"
)
_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor
_VISITORS: dict[type, Callable[[Walk, Any, str], None]] = {
    Tensor: Walk._tensor,
    nn.Parameter: Walk._tensor,
    types.FunctionType: Walk._function,
    types.ModuleType: Walk._module,
    types.BuiltinFunctionType: Walk._builtin,
    type: Walk._class,
    tuple: Walk._sequence,
    list: Walk._sequence,
    dict: Walk._items,
    functools.partial: Walk._partial,
    types.MethodType: _parts("__func__", "__self__"),
    staticmethod: _parts("__func__"),
    classmethod: _parts("__func__"),
    property: _parts("fget"),
    slice: _parts("start", "stop", "step"),
    types.MethodDescriptorType: _parts("__qualname__"),
    types.WrapperDescriptorType: _parts("__qualname__"),
    types.MemberDescriptorType: _parts(),
    types.GetSetDescriptorType: _parts(),
    type(collections.namedtuple("_", "x").x): _parts(),  # type: ignore[attr-defined]
}
