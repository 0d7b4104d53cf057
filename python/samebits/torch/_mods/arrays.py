"""The values of a trace: arrays whose elements are terms, and steps that PyTorch does for each call."""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

from samebits.torch._mods.errors import refuse
from samebits.torch._mods.terms import Scalar, Term, call, converted

Index = tuple[Any, ...]  # Terms, and ints where the trace knows them.
MOST_ELEMENTS = 16384
_TREES = (tuple, list, dict)


@dataclass(eq=False)
class Step:
    """An operator on other steps, or a captured tensor."""

    function: Callable[..., Any] | None
    device: torch.device
    args: Sequence[Any] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    captured: weakref.ref[Tensor] | None = None
    # The captured tensor that it comes from, whose name it has in messages.
    origin: Step | None = None

    def operands(self) -> list[Step]:
        return [each for each in leaves((self.args, self.kwargs)) if isinstance(each, Step)]


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    if not isinstance(tree, _TREES) or type(tree) is torch.Size:
        return function(tree)
    if isinstance(tree, dict):
        return {key: mapped(function, each) for key, each in tree.items()} if tree else {}
    items = [mapped(function, each) if isinstance(each, _TREES) else function(each) for each in tree]
    return tuple(items) if isinstance(tree, tuple) else items


@dataclass(eq=False)
class Array:
    """A tensor's value at one position of the scores. Its elements are traced when they are asked for."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    element: Callable[[Index], Any]
    # Every index reaches a load as it is, which wraps it and checks its range.
    is_direct: bool = False
    # How PyTorch computes it, if it does not depend on the position.
    step: Step | None = None
    # The value of all its elements, if that is a Python number.
    scalar: Scalar | None = None
    origin: Step | None = None
    has_gradient: bool = False
    _known: dict[Index, Term] = field(default_factory=dict)

    def at(self, index: Index = ()) -> Term:
        if index not in self._known:
            self._known[index] = self.element(index)
        return self._known[index]

    def spread(self, index: Index, shape: Sequence[int]) -> Term:
        """An element of this array when it is broadcast to `shape`."""
        skipped = len(shape) - len(self.shape)
        axes = zip(self.shape, shape[skipped:], index[skipped:], strict=True)
        return self.at(tuple(0 if own == 1 and whole != 1 else i for own, whole, i in axes))

    def indices_read(self) -> set[Index]:
        return set(self._known)

    def only(self) -> Term:
        return self.at((0,) * len(self.shape))

    def to(self, dtype: torch.dtype) -> Array:
        if dtype == self.dtype:
            return self
        return Array(self.shape, dtype, lambda i: converted(self.at(i), self.dtype, dtype), self.is_direct)


@dataclass(frozen=True, eq=False)
class Load:
    """The source of a term that reads the result of a step."""

    step: Step
    dtype: torch.dtype
    rank: int


def computed(step: Step, shape: Sequence[int], dtype: torch.dtype) -> Array:
    source = Load(step, dtype, len(shape))

    def load(index: Index) -> Term:
        if dtype.is_complex or dtype == torch.uint64:
            refuse(f"a tensor of {dtype}")
        subscript = f"[{', '.join(['{}'] * len(index))}]" if index else ""
        return Term("{name}" + subscript, *index, source=source)

    return Array(tuple(shape), dtype, load, True, step, origin=step if step.captured else step.origin)


def uniform(scalar: Scalar, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Array:
    step = Step(
        torch.ops.aten.full.default, device, (list(shape), scalar.value), {"dtype": dtype, "device": device}
    )
    element = functools.cache(lambda: scalar.stored(dtype))
    return Array(tuple(shape), dtype, lambda _: element(), False, step, scalar)


def detached(x: Array) -> Array:
    if not x.has_gradient:
        return x
    if x.step is not None:
        return computed(
            Step(torch.ops.aten.detach.default, x.step.device, (x.step,), origin=x.origin), x.shape, x.dtype
        )
    return Array(x.shape, x.dtype, lambda i: call("detach", x.at(i)), x.is_direct, origin=x.origin)


def with_gradient(value: Array, path: Array) -> Array:
    """The elements of `value`, whose gradient goes to `path`."""

    def element(index: Index) -> Term:
        return call("with_gradient", value.at(index), path.at(index))

    return Array(value.shape, value.dtype, element, value.is_direct, origin=value.origin, has_gradient=True)


def all_indices(shape: Sequence[int]) -> Iterator[Index]:
    if math.prod(shape) > MOST_ELEMENTS:
        refuse(f"work on {math.prod(shape)} elements at each position; the limit is {MOST_ELEMENTS}")
    return itertools.product(*(range(int(extent)) for extent in shape))


@dataclass
class Call:
    """What a row of the table is told beside the operator's arguments."""

    # Examples of the results, with the types and shapes that PyTorch gave them.
    results: Sequence[Tensor]
    # Examples of the arguments.
    examples: Sequence[Any]
    scalar: Callable[[Any], Scalar]
    device: torch.device

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.results[0].shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.results[0].dtype

    def array(self, element: Callable[[Index], Any], is_direct: bool = False) -> Array:
        return Array(self.shape, self.dtype, element, is_direct)


Row = TypeVar("Row", bound=Callable[..., Any])
TABLE: dict[Any, Callable[..., Any]] = {}


def overloads(names: str) -> list[Any]:
    """As in "add.Tensor neg", where no overload means the default one."""
    pairs = (f"{name}.default".split(".")[:2] for name in names.split())
    return [getattr(getattr(torch.ops.aten, packet), overload) for packet, overload in pairs]


def row(names: str) -> Callable[[Row], Row]:
    """A row takes a Call and all the schema's arguments, by position. It gives an array for each result."""

    def register(function: Row) -> Row:
        TABLE.update(dict.fromkeys(overloads(names), function))
        return function

    return register
