"""A write to a tensor that the mod made, as its views and its base then see it."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.torch._mods.arrays import Array, Index, Step, all_indices, computed
from samebits.torch._mods.stand_ins import StandIn
from samebits.torch._mods.terms import Term, call, where


@functools.cache
def out_of_place(overload: Any) -> Any:
    """`add.Tensor` for `add_.Tensor`, or None if there is no such overload."""

    def types(each: Any) -> list[str]:
        return [str(argument.type) for argument in each._schema.arguments]

    name = overload.overloadpacket.__name__
    plain = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(torch.ops.aten, plain, None) if overload.namespace == "aten" and plain != name else None
    candidates = [getattr(packet, each) for each in packet.overloads()] if packet else []
    return next(
        (each for each in candidates if types(each) == types(overload) and not each._schema.is_mutable), None
    )


def _written_by_pytorch(old: Tensor, views: Sequence[Any], new: Tensor) -> Tensor:
    result = part = old.clone()
    for function, args, kwargs, position in views:
        part = function(part, *args, **kwargs)
        part = part if position is None else part[position]
    part.copy_(new)
    return result


def _written(old: Array, addresses: Array, new: Array) -> Array:
    """`old`, after `new` is written to a view of it. The elements of `addresses` are indices of `old`."""
    sources: dict[Any, Index] = {addresses.at(index): index for index in all_indices(addresses.shape)}

    def element(index: Index) -> Term:
        if all(isinstance(i, int) for i in index):
            return new.at(sources[index]) if index in sources else old.at(index)
        result = old.at(index)
        for address, source in sources.items():
            tests = [Term("{} == {}", i, j) for i, j in zip(index, address, strict=True)]
            result = where(call("min", *tests, True), new.at(source), result)
        return result

    return Array(old.shape, old.dtype, element)


def write(target: StandIn, new: Array) -> None:
    old, result = target.storage_.read(target.family), new
    if target.views and old.step is not None and new.step is not None:
        chain = [(each.function, each.args, each.kwargs, each.position) for each in target.views]
        step = Step(_written_by_pytorch, old.step.device, (old.step, chain, new.step), origin=old.origin)
        result = computed(step, old.shape, old.dtype)
    elif target.views:
        addresses = Array(old.shape, old.dtype, lambda index: index)
        for view in target.views:
            addresses = view.apply(addresses)
        result = _written(old, addresses, new)
    if target.views:
        result.has_gradient = old.has_gradient or new.has_gradient
    target.storage_.write(target.family, result)
