"""One operator that changes none of its arguments, applied to arrays."""

import operator
from typing import Any

import torch

from samebits.torch._mods.arrays import Array, Call, Step, computed, leaves, mapped, overloads, uniform
from samebits.torch._mods.table import TABLE
from samebits.torch._mods.terms import Scalar

aten = torch.ops.aten
NUMBERS = (bool, int, float, complex, torch.SymInt, torch.SymFloat)
# Operators that fill a tensor with one number: that number, or the name of the argument that is it.
FILLS: dict[Any, int | str] = {
    **dict.fromkeys(overloads("zeros zeros_like new_zeros zero"), 0),
    **dict.fromkeys(overloads("empty.memory_format empty_like new_empty empty_strided new_empty_strided"), 0),
    **dict.fromkeys(overloads("ones ones_like new_ones"), 1),
    **dict.fromkeys(overloads("full full_like new_full"), "fill_value"),
    aten.scalar_tensor.default: "s",
    aten.fill.Scalar: "value",
}


def _by_name(func: Any, args: Any, kwargs: Any, call: Call) -> dict[str, Any]:
    """Every argument of the schema. A number that is an operand becomes a Scalar."""
    named = {}
    for i, argument in enumerate(func._schema.arguments):
        is_given = i < len(args) or argument.name in kwargs
        value = args[i] if i < len(args) else kwargs.get(argument.name, argument.default_value)
        if isinstance(value, NUMBERS) and any(kind in str(argument.type) for kind in ("number", "Tensor")):
            value = call.scalar(value) if is_given else Scalar(value, True)
        named[argument.name] = value
    return named


def _number(value: Any, is_literal: bool, call: Call, device: torch.device) -> Array:
    if not isinstance(value, torch.SymInt | torch.SymFloat):
        value = torch.full((), value, dtype=call.dtype, device="cpu").item()
    return uniform(Scalar(value, is_literal), call.shape, call.dtype, device)


def _on_numbers(func: Any, args: Any, kwargs: Any, call: Call, device: torch.device) -> Array | None:
    """Arithmetic on tensors that the mod made from numbers gives a number, and launches nothing."""
    arrays = [x for x in leaves((args, kwargs)) if isinstance(x, Array)]
    scalars = [x.scalar for x in arrays if x.scalar is not None]
    if not arrays or len(scalars) < len(arrays) or len(call.results) > 1:
        return None
    if func.is_view and call.dtype == arrays[0].dtype:
        return uniform(scalars[0], call.shape, call.dtype, device)
    if torch.Tag.pointwise not in func.tags and func not in (aten._to_copy.default, aten.copy.default):
        return None
    scalars += [x for x in _by_name(func, args, kwargs, call).values() if isinstance(x, Scalar)]
    if any(x.shape for x in arrays) or any(
        isinstance(x.value, torch.SymInt | torch.SymFloat) for x in scalars
    ):
        return None

    def real(x: Any) -> Any:
        if isinstance(x, Array) and x.scalar is not None:
            return torch.full((), x.scalar.value, dtype=x.dtype, device="cpu")
        return torch.device("cpu") if isinstance(x, torch.device) else x

    value = func(*mapped(real, args), **mapped(real, kwargs)).item()
    return _number(value, all(each.is_literal for each in scalars), call, device)


def translated(
    func: Any, args: Any, kwargs: Any, call: Call, device: torch.device, is_one: bool
) -> list[Array]:
    """`is_one` says that the operator gives a tensor, and not several."""
    if func in FILLS:
        fill = FILLS[func]
        scalar = Scalar(fill, True) if isinstance(fill, int) else _by_name(func, args, kwargs, call)[fill]
        return [_number(scalar.value, scalar.is_literal, call, device)]
    if (number := _on_numbers(func, args, kwargs, call, device)) is not None:
        return [number]
    arrays = [x for x in leaves((args, kwargs)) if isinstance(x, Array)]
    origin = next((x.origin for x in arrays if x.origin is not None), None)
    if all(x.step is not None for x in arrays):
        operands, named = mapped(lambda x: x.step if isinstance(x, Array) else x, (args, kwargs))
        whole = Step(func, device, operands, named, origin=origin)
        steps = [
            whole if is_one else Step(operator.getitem, device, (whole, i), origin=origin)
            for i in range(len(call.results))
        ]
        results = [computed(step, x.shape, x.dtype) for step, x in zip(steps, call.results, strict=True)]
    else:
        given = TABLE[func](call, *_by_name(func, args, kwargs, call).values())
        # A row may hand back an operand, which must stay as it is.
        results = [
            Array(x.shape, x.dtype, x.element, x.is_direct, origin=origin)
            for x in ([given] if is_one else given)
        ]
    for result in results:
        result.has_gradient = result.dtype.is_floating_point and any(x.has_gradient for x in arrays)
    return results
