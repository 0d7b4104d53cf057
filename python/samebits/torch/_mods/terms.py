"""Scalar expressions in the language of graph files, and PyTorch's types on top of its four."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from samebits.torch._mods.errors import refuse

_ROUNDINGS = {torch.bfloat16: "bf16", torch.float16: "f16"}
# An input of at most this size, added to two others or to an index, still fits 32 bits.
_SMALL = 1 << 29


def _operator(sign: str, reflected: bool = False) -> Callable[[Term, Operand], Term]:
    template = f"{{}} {sign} {{}}"
    return (lambda a, b: Term(template, b, a)) if reflected else (lambda a, b: Term(template, a, b))


class Term:
    """`template` has a `{}` for each operand and, if it reads an input, a `{name}` for `source`."""

    __slots__ = ("operands", "source", "template")

    def __init__(self, template: str, *operands: Operand, source: Any = None) -> None:
        self.template, self.source = template, source
        self.operands = [each if isinstance(each, Term) else literal(each) for each in operands]

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __floordiv__, __mod__, __pow__ = _operator("//"), _operator("%"), _operator("**")
    __and__, __or__, __xor__ = _operator("&"), _operator("|"), _operator("^")
    __lshift__, __rshift__ = _operator("<<"), _operator(">>")
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    eq, ne = _operator("=="), _operator("!=")

    def __neg__(self) -> Term:
        return Term("-{}", self)

    def __invert__(self) -> Term:
        return Term("~{}", self)

    def __abs__(self) -> Term:
        return call("abs", self)


Operand = Term | bool | int | float


def literal(value: bool | int | float) -> Term:
    text = "inf - inf" if value != value else repr(value)
    return Term(f"({text})" if text[0] == "-" or " " in text else text)


def call(function: str, *operands: Operand) -> Term:
    return Term(f"{function}({', '.join(['{}'] * len(operands))})", *operands)


def where(condition: Term, then: Operand, otherwise: Operand) -> Term:
    return call("where", condition, then, otherwise)


def in_order(result: Term) -> Iterator[Term]:
    """Each term that `result` needs, once, after its operands. A long sum is too deep for recursion."""
    done: set[Term] = set()
    pending = [result]
    while pending:
        term = pending[-1]
        if missing := [each for each in term.operands if each not in done]:
            pending += reversed(missing)
        elif pending.pop() not in done:
            done.add(term)
            yield term


def narrowed(x: Term, dtype: torch.dtype) -> Term:
    """What is left of the result of arithmetic, once it is stored in `dtype`."""
    if dtype in (torch.float32, torch.float64, torch.int64):
        return x
    if dtype == torch.bool:
        return x.ne(0)
    if dtype in _ROUNDINGS:
        return call(_ROUNDINGS[dtype], x)
    if dtype.is_floating_point or dtype.is_complex or dtype == torch.uint64:
        refuse(f"arithmetic in {dtype}")
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    # The selection and the clamp change nothing. They let mask and range analysis see through the wrap.
    return call("clamp", where((x >= low) & (x <= high), x, ((x - low) & (high - low)) + low), low, high)


def converted(x: Term, source: torch.dtype, target: torch.dtype) -> Term:
    if source == target:
        return x
    if target == torch.bool:
        return x.ne(0)
    if target == torch.float64:
        return call("f64", x)
    if target.is_floating_point:
        is_f32 = source.is_floating_point and source != torch.float64
        return narrowed(x if is_f32 else call("float", x), target)
    if source == torch.bool:
        return call("int", x)
    return narrowed(call("int", x) if source.is_floating_point else x, target)


@dataclass(frozen=True, eq=False)
class Number:
    """One use of a Python number that is an input. `text` is the literal that it stands for."""

    value: Any
    dtype: torch.dtype
    text: str | None


@dataclass(frozen=True)
class Scalar:
    """A Python number among an operator's arguments. Under torch.compile it may be symbolic."""

    value: Any
    is_literal: bool

    def term(self, dtype: torch.dtype, is_literal: bool | None = None) -> Term:
        """As an integer of `dtype`, or in f32 or f64: not rounded to a shorter float."""
        value = self.value
        if isinstance(value, complex):
            refuse("a complex number")
        if isinstance(value, torch.SymInt | torch.SymFloat):
            source = torch.int64 if isinstance(value, torch.SymInt) else torch.float64
            x = Term("{name}", source=Number(value, source, None))
            if dtype.is_floating_point:
                x, source = converted(x, source, torch.float64), torch.float64
            return converted(x, source, torch.float32 if dtype in _ROUNDINGS else dtype)
        if dtype == torch.bool or isinstance(value, bool):
            return converted(literal(bool(value)), torch.bool, dtype)
        is_literal = self.is_literal if is_literal is None else is_literal
        if dtype.is_floating_point:
            x = literal(float(value))
            x = call("f64", x) if dtype == torch.float64 else x
            if is_literal or not math.isfinite(value):
                return x
            number = Number(float(value), torch.float64, x.template.format(repr(float(value))))
            return Term("{name}" if dtype == torch.float64 else "float({name})", source=number)
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        return _integer((int(value) - low) % (high - low + 1) + low, is_literal)

    def stored(self, dtype: torch.dtype) -> Term:
        """Arithmetic takes a number with all the digits of f32. Other operators round it to their type."""
        return narrowed(self.term(dtype), dtype) if dtype.is_floating_point else self.term(dtype)

    def divisor(self, dtype: torch.dtype) -> Term:
        """An integer that is known to be positive divides much faster."""
        x = self.term(dtype)
        if x.source is not None and x.source.dtype == torch.int32 and x.source.value > 0:
            return Term(f"clamp({{name}}, 1, {_SMALL})", source=x.source)
        return x

    def factor(self, dtype: torch.dtype) -> Term:
        """Kernels merge factors, and drop a literal 1. For equal bits, these cases take one form only."""
        if dtype.is_floating_point and type(self.value) in (int, float):
            if self.value == 1:
                return self.term(dtype, is_literal=False)
            if self.value and not 2.0**-40 < abs(self.value) < 2.0**40:
                return self.term(dtype, is_literal=True)
        return self.term(dtype)


def _integer(value: int, is_literal: bool) -> Term:
    x = literal(value)
    if is_literal:
        return x
    if abs(value) <= _SMALL:
        return Term(f"clamp({{name}}, -{_SMALL}, {_SMALL})", source=Number(value, torch.int32, x.template))
    return Term("{name}", source=Number(value, torch.int64, x.template))
