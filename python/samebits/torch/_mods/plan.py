"""What a trace leaves: the expressions, and how to get each call's values for their inputs."""

from __future__ import annotations

import keyword
import re
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from samebits.torch._graph import DTYPE_NAMES
from samebits.torch._mods.arrays import Load, Step, mapped
from samebits.torch._mods.errors import Refusal, TraceError
from samebits.torch._mods.terms import Number, Term, in_order

Mod = Callable[..., Any]
Value = Tensor | int | float | torch.SymInt

_RESERVED = {*"score b h q_idx kv_idx q_pos q_len kv_len inf query key value out lse B Lq Lkv".split()}  # noqa: SIM905
# A loop's counter is no literal either. Past this many, numbers are compiled in.
_MOST_NUMBERS = 64


class Mods:
    """Keys for an attention node, and the inputs that they read. Equal ones are one object."""

    def __init__(self, node: dict[str, list[str]], inputs: dict[str, dict[str, Any]]) -> None:
        self.node, self.inputs = node, inputs


_interned: weakref.WeakValueDictionary[str, Mods] = weakref.WeakValueDictionary()
_interning = threading.Lock()


def _intern(node: dict[str, list[str]], inputs: dict[str, dict[str, Any]]) -> Mods:
    with _interning:
        return _interned.setdefault(repr((node, inputs)), Mods(node, inputs))


NO_MODS = _intern({}, {})


def _in_order(results: Iterable[Step]) -> list[Step]:
    done: dict[Step, None] = {}
    pending = list(results)[::-1]
    while pending:
        if missing := [each for each in pending[-1].operands() if each not in done]:
            pending += reversed(missing)
        else:
            done[pending.pop()] = None
    return list(done)


def evaluate(result: Step) -> Tensor:
    """At once, for a mod that looks at the data."""
    values: dict[Step, Any] = {}
    for step in _in_order([result]):
        if step.function is not None:
            args, kwargs = mapped(lambda x: values[x] if isinstance(x, Step) else x, (step.args, step.kwargs))
            values[step] = step.function(*args, **kwargs)
        elif step.captured is None or (values.setdefault(step, step.captured())) is None:
            raise RuntimeError("this tensor was made in a mod, from one that no longer exists")
    tensor: Tensor = values[result]
    return tensor


@dataclass(frozen=True)
class _Register:
    number: int


@dataclass(frozen=True)
class Plan:
    """It holds no tensor of the user's. Registers count through the captured tensors, and then the steps."""

    mods: Mods
    steps: Sequence[tuple[Callable[..., Any], Any, Any]]
    outputs: Sequence[int]
    numbers: list[Value]
    lacks_gradient: Refusal | None

    def values(self, captured: list[Tensor]) -> list[Value]:
        if self.lacks_gradient is not None and torch.is_grad_enabled():
            raise TraceError(str(self.lacks_gradient))
        if self.steps:
            captured = captured.copy()

            def fill(x: Any) -> Any:
                return captured[x.number] if type(x) is _Register else x

            with torch._C._DisableAutocast():
                for function, args, kwargs in self.steps:
                    captured.append(function(*mapped(fill, args), **(kwargs and mapped(fill, kwargs))))
        return [*map(captured.__getitem__, self.outputs), *self.numbers]


class Writer:
    """Writes terms as lines, and declares the inputs that those read."""

    def __init__(self, device: torch.device, name_of: Callable[[Step], str]) -> None:
        self._device, self._name_of = device, name_of
        self._taken: set[str] = set()
        self._names: dict[Any, str] = {}
        self._tensors: dict[str, tuple[Step, dict[str, Any]]] = {}
        self._numbers: dict[str, tuple[Value, dict[str, Any]]] = {}
        self._node: dict[str, list[str]] = {}

    def add(self, key: str, result: Term) -> None:
        texts: dict[Term, str] = {}
        bound: dict[str, str] = {}
        for term in in_order(result):
            if self._is_one_too_many(term.source):
                texts[term] = term.source.text
                continue
            name = None if term.source is None else self._declare(term.source)
            text = term.template.format(*(texts[each] for each in term.operands), name=name)
            is_leaf = not term.operands and (text[0] == "(" or text[-1] != ")")
            texts[term] = text if is_leaf else bound.setdefault(text, f"_{len(bound)}")
        self._node[key] = [*(f"{name} = {text}" for text, name in bound.items()), texts[result]]

    def _is_one_too_many(self, source: Any) -> bool:
        is_new = isinstance(source, Number) and source.text is not None and source not in self._names
        return is_new and len(self._numbers) >= _MOST_NUMBERS

    def _declare(self, source: Load | Number) -> str:
        key = source.step if isinstance(source, Load) else source
        if key in self._names:
            return self._names[key]
        if isinstance(source, Number) and not isinstance(source.value, torch.SymFloat):
            name = self._new_name("number", 0)
            self._numbers[name] = (
                source.value,
                {"dtype": DTYPE_NAMES[source.dtype], "shape": [], "host": True},
            )
        else:
            load = source if isinstance(source, Load) else self._as_tensor(source)
            step, dtype = self._loadable(load)
            name = self._new_name(self._name_of(load.step.origin or load.step), load.rank)
            shape = [f"{name}_{axis}" for axis in range(load.rank)]
            self._tensors[name] = step, {"dtype": DTYPE_NAMES[dtype], "shape": shape}
        self._names[key] = name
        return name

    def _as_tensor(self, number: Number) -> Load:
        """As a product, because the compiler makes a constant of a float that any other operator takes."""
        one = Step(torch.ones, self._device, ((),), {"dtype": number.dtype, "device": self._device})
        return Load(Step(torch.mul, self._device, (one, number.value)), number.dtype, 0)

    def _loadable(self, load: Load) -> tuple[Step, torch.dtype]:
        """On the device, and in a type that kernels read and that holds each of its values."""
        dtype = load.dtype
        if dtype not in DTYPE_NAMES:
            dtype = (
                torch.float32
                if dtype.is_floating_point
                else torch.int32
                if dtype.itemsize < 4
                else torch.int64
            )
        if dtype == load.dtype and load.step.device == self._device:
            return load.step, dtype
        return Step(Tensor.to, self._device, (load.step, self._device, dtype)), dtype

    def _new_name(self, wanted: str, rank: int) -> str:
        """The user's own, as far as a graph allows."""
        stem = re.sub(r"[^A-Za-z0-9_]", "_", wanted).strip("_")[:64] or "captured"
        if stem in _RESERVED or keyword.iskeyword(stem) or stem[0].isdigit() or stem.startswith("grad_"):
            stem = f"captured_{stem}"
        name, count = stem, 1
        while not self._taken.isdisjoint(names := [name, *(f"{name}_{axis}" for axis in range(rank))]):
            count += 1
            name = f"{stem}{count}"
        self._taken.update(names)
        return name

    def captured_steps(self) -> list[Step]:
        return [
            each for each in _in_order(step for step, _ in self._tensors.values()) if each.function is None
        ]

    def plan(self, slots: Mapping[Step, int], count: int, lacks_gradient: Refusal | None) -> Plan:
        """`slots` places each captured tensor in a list of `count`."""
        registers = dict(slots)
        steps: list[tuple[Callable[..., Any], Any, Any]] = []
        results = [step for step, _ in self._tensors.values()]
        for step in _in_order(results):
            if step.function is not None:
                args, kwargs = mapped(
                    lambda x: _Register(registers[x]) if isinstance(x, Step) else x, (step.args, step.kwargs)
                )
                registers[step] = count + len(steps)
                steps.append((step.function, args, kwargs))
        inputs = {name: declared for name, (_, declared) in (*self._tensors.items(), *self._numbers.items())}
        numbers = [value for value, _ in self._numbers.values()]
        return Plan(
            _intern(self._node, inputs), steps, [registers[each] for each in results], numbers, lacks_gradient
        )
