"""Stand-ins for a mod's arguments, which record what is done to them as an expression."""

from __future__ import annotations

import itertools
import math
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor

from samebits.torch._graph import DTYPE_NAMES

Kind = type[bool] | type[int] | type[float]

# Filled by _functions.py, by the names that PyTorch's functions, methods and operators share.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul".split()  # noqa: SIM905
_OTHERS = "eq ne lt le gt ge neg pos abs invert getitem".split()  # noqa: SIM905


class TraceError(TypeError):
    """A score_mod or mask_mod does something that samebits cannot compile."""


def refuse(what: str) -> NoReturn:
    libraries = str(Path(__file__).parent) + "/", str(Path(torch.__file__).parent) + "/"
    frame = next(f for f in reversed(traceback.extract_stack()) if not f.filename.startswith(libraries))
    raise TraceError(f"{frame.filename}:{frame.lineno}: samebits cannot trace {what}\n    {frame.line}")


def kind_of(dtype: torch.dtype) -> Kind:
    return bool if dtype == torch.bool else float if dtype.is_floating_point else int


class Trace:
    """The captured tensors of one call."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.captured: dict[str, Tensor] = {}
        self._names: dict[int, tuple[str, Tensor]] = {}

    @staticmethod
    def lines_for(result: Scalar) -> tuple[list[str], list[int]]:
        """The expression, with `{0}`, `{1}`, ... for its exact integers, and their values."""
        lines: list[str] = []
        integers: list[int] = []
        names: dict[int, str] = {}

        def text_of(operand: Scalar, exact: bool) -> str:
            if exact and type(operand.constant) is int:
                integers.append(operand.constant)
                return f"{{{len(integers) - 1}}}"
            return names.get(id(operand), operand.text)

        # A loop, as a long sum would be too deep for recursion.
        pending = [result] if result.operands else []
        while pending:
            scalar = pending[-1]
            if missing := [each for each in scalar.operands if each.operands and id(each) not in names]:
                pending += reversed(missing)
            elif id(pending.pop()) not in names:
                names[id(scalar)] = f"t{len(lines)}"
                text = scalar.text.format(*(text_of(each, scalar.exact) for each in scalar.operands))
                lines.append(text if scalar is result else f"t{len(lines)} = {text}")
        return lines or [result.text], integers

    def capture(self, tensor: Tensor) -> str:
        if id(tensor) not in self._names:
            if tensor.is_complex():
                refuse("a complex tensor")
            name = f"captured{len(self._names)}"
            self._names[id(tensor)] = name, tensor
            nearest = torch.float32 if tensor.is_floating_point() else torch.int64
            self.captured[name] = tensor.to(
                self.device, tensor.dtype if tensor.dtype in DTYPE_NAMES else nearest
            )
        return self._names[id(tensor)][0]

    def lift(self, value: Any) -> Symbolic:
        if isinstance(value, Symbolic):
            return value
        if isinstance(value, torch.SymInt | torch.SymFloat):
            dtype = torch.int64 if isinstance(value, torch.SymInt) else torch.float32
            value = torch.scalar_tensor(value, dtype=dtype, device=self.device)  # type: ignore[arg-type]
        if isinstance(value, Tensor):
            name, kind = self.capture(value), kind_of(value.dtype)
            if value.dim() == 0:
                return Scalar(self, name, kind)
            return Array(self, value.shape, kind, lambda index: self._load(name, kind, index))
        if hasattr(value, "item"):
            value = value.item()
        if not isinstance(value, bool | int | float):
            refuse(f"a value of type {type(value).__name__}")
        text = "inf - inf" if math.isnan(value) else repr(value)
        return Scalar(self, f"({text})" if text[0] == "-" or " " in text else text, type(value), value)

    def _load(self, name: str, kind: Kind, index: Sequence[Scalar]) -> Scalar:
        if any(each.kind is not int for each in index):
            refuse("an index that is not an integer")
        return Scalar(self, f"{name}[{', '.join(['{}'] * len(index))}]", kind, operands=index)


def call(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if name not in FUNCTIONS:
        refuse(f"'{name}'")
    if "input" in kwargs:
        args = kwargs.pop("input"), *args
    try:
        return FUNCTIONS[name](*args, **kwargs)
    except TraceError:
        raise
    except TypeError as error:
        refuse(f"'{name}' with these arguments ({error})")


def _call_by_name(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Takes `add`, `__add__`, `__radd__` and `__iadd__`."""
    if name.startswith("__"):
        name = name.strip("_")
        if name[0] == "r" and name[1:] in (*_BINARY, "div"):
            name, args = name[1:], args[::-1]
        elif name[0] == "i" and name[1:] in _BINARY and isinstance(args[0], Symbolic):
            name = name[1:]
    return call(name, args, kwargs)


class Symbolic:
    trace: Trace
    kind: Kind
    shape: tuple[int, ...] = ()
    # NumPy's scalars then leave their operators to us.
    __array_ufunc__ = None

    @property
    def dtype(self) -> torch.dtype:
        return {bool: torch.bool, int: torch.int64, float: torch.float32}[self.kind]

    @property
    def device(self) -> torch.device:
        return self.trace.device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def at(self, index: Sequence[Scalar]) -> Scalar:
        raise NotImplementedError

    def elements(self) -> Iterator[Scalar]:
        for index in itertools.product(*map(range, self.shape)):
            yield self.at([Scalar(self.trace, str(i), int, i) for i in index])

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return _call_by_name(function.__name__.split(".")[0], args, dict(kwargs or {}))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: call(name, (self, *args), kwargs)

    def __bool__(self) -> NoReturn:
        refuse("a branch on a traced value; use torch.where, &, | and ~ in place of if, and, or and not")

    def __index__(self) -> NoReturn:
        refuse("a traced value as a Python number; use torch's functions, and index tensors, not lists")

    __int__ = __float__ = __index__


def _operator(name: str) -> Callable[..., Any]:
    return lambda *args: _call_by_name(name, args, {})


for _name in (*_BINARY, *_OTHERS, *(f"r{name}" for name in _BINARY)):
    setattr(Symbolic, f"__{_name}__", _operator(f"__{_name}__"))


class Scalar(Symbolic):
    """`text` is a name, the literal `constant`, or an operation with a `{}` for each operand."""

    def __init__(
        self,
        trace: Trace,
        text: str,
        kind: Kind,
        constant: float | None = None,
        operands: Sequence[Scalar] = (),
        exact: bool = False,
    ) -> None:
        self.trace, self.text, self.kind = trace, text, kind
        self.constant, self.operands, self.exact = constant, operands, exact

    def at(self, index: Sequence[Scalar]) -> Scalar:
        return self


class Array(Symbolic):
    """What is left of a captured tensor before its last index. Its elements are traced when asked for."""

    def __init__(
        self, trace: Trace, shape: Sequence[int], kind: Kind, element: Callable[[Sequence[Scalar]], Scalar]
    ) -> None:
        self.trace, self.shape, self.kind, self._element = trace, tuple(shape), kind, element

    def at(self, index: Sequence[Scalar]) -> Scalar:
        return self._element(index)

    def __iter__(self) -> Iterator[Symbolic]:
        return (call("getitem", (self, i), {}) for i in range(self.shape[0]))
