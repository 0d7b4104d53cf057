"""The tensors that a mod is given. They have a type, a shape and a device, and no data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from samebits.torch._mods.arrays import Array, Step, detached, mapped, with_gradient
from samebits.torch._mods.plan import evaluate


class Storage:
    """What a tensor and its aliases share. Those that autograd connects are a family, with one gradient."""

    def __init__(self, array: Array, owner: object, is_captured: bool = False) -> None:
        self.owner, self.is_captured = owner, is_captured
        self._arrays: dict[object, Array] = {None: array}

    def read(self, family: object) -> Array:
        if family not in self._arrays:
            self._arrays[family] = detached(self._arrays[None])
        return self._arrays[family]

    def write(self, family: object, new: Array) -> None:
        """A gradient keeps to the way that it had, unless autograd sees the write."""
        plain = detached(new)
        for each, old in self._arrays.items():
            self._arrays[each] = with_gradient(plain, old) if old.has_gradient else plain
        if torch.is_grad_enabled():
            self._arrays[family] = new


@dataclass(frozen=True)
class View:
    """One view operator, which can be applied again after its base has changed."""

    function: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    position: int | None
    apply: Callable[[Array], Array]


class StandIn(Tensor):
    storage_: Storage
    family: object
    views: tuple[View, ...]
    # The autograd.Function whose backward has been worked into the value.
    honoured: Any
    _known: tuple[Array, Array] | None

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: Any, like: Tensor, device: torch.device, storage: Storage) -> StandIn:
        self: StandIn = Tensor._make_wrapper_subclass(
            cls, like.shape, like.stride(), dtype=like.dtype, device=device
        )
        self.honoured = None
        self.bind(storage)
        return self

    def bind(self, storage: Storage, family: object = None, views: tuple[View, ...] = ()) -> None:
        self.storage_, self.family, self.views, self._known = storage, family, views, None

    def value(self) -> Array:
        base = self.storage_.read(self.family)
        if self._known is None or self._known[0] is not base:
            array = base
            for view in self.views:
                array = view.apply(array)
            self._known = base, array
        return self._known[1]

    def example(self) -> Tensor:
        return torch.empty_strided(self.shape, self.stride(), dtype=self.dtype, device="meta")

    def evaluated(self) -> Tensor:
        step: Step | None = self.value().step
        if step is None:
            raise RuntimeError(
                "this tensor was made in a mod from its position, so it has no value outside it"
            )
        return evaluate(step)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"traced(shape={list(self.shape)}, dtype={self.dtype})"

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """For one that has outlived its trace, in a memoised helper perhaps."""
        args, kwargs = mapped(lambda x: x.evaluated() if isinstance(x, StandIn) else x, (args, kwargs or {}))
        return func(*args, **kwargs)
