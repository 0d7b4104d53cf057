"""PyTorch's functions in terms of the expression language."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from samebits.torch._symbolic import FUNCTIONS, Array, Kind, Scalar, Symbolic, Trace, kind_of, refuse


def _lift_all(operands: Sequence[Any]) -> tuple[Trace, list[Symbolic]]:
    trace = next((each.trace for each in operands if isinstance(each, Symbolic)), None)
    if trace is None:
        refuse("a slice whose bounds are traced")
    return trace, [trace.lift(each) for each in operands]


def _widest(kinds: Sequence[Kind], least: Kind) -> Kind:
    return max((*kinds, least), key=(bool, int, float).index)


def elementwise(template: str, *operands: Any, least: Kind = bool, gives: Kind | None = None) -> Any:
    """The result has the kind `gives`, or else the widest among the operands and `least`."""
    trace, lifted = _lift_all(operands)
    widest = _widest([each.kind for each in lifted], least)
    kind = gives or widest

    # Only where arithmetic is exact can an input stand in for a literal without changing bits.
    exact = float not in (widest, kind)

    def element(index: Sequence[Scalar]) -> Scalar:
        zero = Scalar(trace, "0", int, 0)
        scalars = []
        for each in lifted:
            own = zip(each.shape, index[len(index) - each.ndim :], strict=True)
            scalars.append(each.at([zero if extent == 1 else i for extent, i in own]))
        return Scalar(trace, template, kind, operands=scalars, exact=exact)

    if not any(each.shape for each in lifted):
        return element(())
    return Array(trace, torch.broadcast_shapes(*(each.shape for each in lifted)), kind, element)  # type: ignore[no-untyped-call]


def _define(names: str, function: Callable[..., Any]) -> None:
    FUNCTIONS.update(dict.fromkeys(names.split(), function))


def _primitive(
    names: str, template: str, least: Kind = bool, gives: Kind | None = None
) -> Callable[..., Any]:
    def function(*operands: Any, **named: Any) -> Any:
        operands += tuple(named.pop(key) for key in ("other", "exponent") if key in named)
        if named or len(operands) != template.count("{}"):
            raise TypeError(f"it takes {template.count('{}')} operands and no options")
        return elementwise(template, *operands, least=least, gives=gives)

    _define(names, function)
    return function


for _name in ("exp", "exp2", "log", "log2", "log1p", "tanh", "sigmoid", "erf", "sqrt", "rsqrt", "sin", "cos"):
    _primitive(f"{_name} special_{_name}", _name + "({})", float)
for _names, _sign in {
    "eq": "==",
    "ne not_equal": "!=",
    "lt less": "<",
    "le less_equal": "<=",
    "gt greater": ">",
    "ge greater_equal": ">=",
}.items():
    _primitive(_names, f"{{}} {_sign} {{}}", gives=bool)
for _name, _sign in {"and": "&", "or": "|", "xor": "^"}.items():
    _primitive(f"{_name} bitwise_{_name}", f"{{}} {_sign} {{}}")
    _primitive(f"logical_{_name}", f"({{}} != 0) {_sign} ({{}} != 0)", gives=bool)
_primitive("invert bitwise_not", "~{}")
_primitive("logical_not", "{} == 0", gives=bool)
_primitive("lshift bitwise_left_shift", "{} << {}", int)
_primitive("rshift bitwise_right_shift", "{} >> {}", int)
_primitive("mod remainder", "{} % {}", int)
_primitive("pow", "{} ** {}", int)
_primitive("neg negative", "-{}", int)
_primitive("abs absolute", "abs({})", int)
_floor_divide = _primitive("floordiv floor_divide", "{} // {}", int)
_true_divide = _primitive("truediv true_divide", "{} / {}", float)
_minimum = _primitive("minimum min", "min({}, {})", int)
_maximum = _primitive("maximum max", "max({}, {})", int)


def cast(x: Any, kind: Kind) -> Any:
    if x.kind is kind:
        return x
    return elementwise({bool: "{} != 0", int: "int({})", float: "float({})"}[kind], x, gives=kind)


def _to(x: Any, *targets: Any, dtype: torch.dtype | None = None, **_: Any) -> Any:
    for target in (*targets, dtype):
        wanted = getattr(target, "dtype", target)
        if isinstance(wanted, torch.dtype):
            return cast(x, kind_of(wanted)) if isinstance(x, Symbolic) else x.to(wanted)
    return x


def _arithmetic(sign: str, on_bools: str) -> Callable[..., Any]:
    def function(x: Any, other: Any, *, alpha: float = 1) -> Any:
        lifted = _lift_all((x, other if alpha == 1 else other * alpha))[1]
        return elementwise(f"{{}} {on_bools if all(e.kind is bool for e in lifted) else sign} {{}}", *lifted)

    return function


def _where(condition: Any, input: Any, other: Any) -> Any:
    return elementwise("where({}, {}, {})", condition, input, other)


def _round_with(function: str) -> Callable[[Any], Any]:
    return lambda x: elementwise(function + "({})", x) if x.kind is float else x


_floor, _ceil = _round_with("floor"), _round_with("ceil")


def _truncate(x: Any) -> Any:
    return _where(x < 0, _ceil(x), _floor(x))


def _round(x: Any) -> Any:
    if x.kind is not float:
        return x
    low = _floor(x)
    return low + ((x - low > 0.5) | ((x - low == 0.5) & (low % 2 != 0)))


def _divide(x: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    x, other = _lift_all((x, other))[1]
    if rounding_mode is None:
        return _true_divide(x, other)
    if rounding_mode == "floor":
        return _floor_divide(x, other)
    if float in (x.kind, other.kind):
        return _truncate(x / other)
    return _where((x < 0) != (other < 0), -(-x // other), x // other)


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    if min is not None and max is not None:
        return elementwise("clamp({}, {}, {})", x, min, max, least=int)
    # Unlike min and max, these give x the whole gradient at the bound.
    return _where(x < min, min, x) if max is None else _where(x > max, max, x)


def _gelu(x: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).tanh())
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).erf())


def _softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    return _where(x * beta > threshold, x, _clamp(x * beta, max=threshold).exp().log1p() / beta)


def _full(like: Any, shape: Sequence[int], value: float, dtype: torch.dtype | None = None, **_: Any) -> Any:
    kind = kind_of(dtype) if dtype else like.kind
    scalar = like.trace.lift(kind(value))
    return Array(like.trace, shape, kind, lambda index: scalar) if shape else scalar


def _detach(x: Any) -> Any:
    return refuse("'detach' of a float") if x.kind is float else x


def _index(source: Any, key: Any) -> Any:
    keys = list(key) if isinstance(key, tuple | list) else [key]
    for position, each in enumerate(keys):
        if each is Ellipsis:
            keys[position : position + 1] = [slice(None)] * (source.ndim - len(keys) + 1)
            break
    keys += [slice(None)] * (source.ndim - len(keys))
    if len(keys) > source.ndim or any(each is None for each in keys):
        refuse(f"{len(keys)} indices, or a new axis, on a tensor of rank {source.ndim}")
    trace, (array, *fixed) = _lift_all([source, *(each for each in keys if not isinstance(each, slice))])
    if any(each.shape not in ((), (1,)) for each in fixed):
        refuse("an index that has several elements")
    ranges = [
        range(array.shape[axis])[each]
        for axis, each in enumerate(keys)
        if isinstance(each, slice) and each != slice(None)
    ]
    extents = iter(ranges)
    shape = [
        array.shape[axis] if each == slice(None) else len(next(extents))
        for axis, each in enumerate(keys)
        if isinstance(each, slice)
    ]

    def element(index: Sequence[Any]) -> Scalar:
        free, given, steps = iter(index), iter(fixed), iter(ranges)
        full = []
        for each in keys:
            if not isinstance(each, slice):
                full.append(next(next(given).elements()))
            elif each == slice(None):
                full.append(next(free))
            else:
                positions = next(steps)
                full.append(next(free) % len(positions) * positions.step + positions.start)
        return array.at(full)

    return Array(trace, shape, array.kind, element) if shape else element(())


def _unsqueeze(x: Any, dim: int) -> Any:
    axis = dim % (x.ndim + 1)
    shape = (*x.shape[:axis], 1, *x.shape[axis:])
    return Array(x.trace, shape, x.kind, lambda index: x.at([*index[:axis], *index[axis + 1 :]]))


def _reduction(combine: Callable[[Any, Any], Any], start: float) -> Callable[..., Any]:
    def reduce(x: Any, dim: int | None = None) -> Any:
        if dim is not None and x.ndim > 1:
            refuse("a reduction over some axes but not all")
        return functools.reduce(combine, x.elements(), x.trace.lift(start))

    return reduce


_sum = _reduction(lambda a, b: a + b, 0)


def _dot(x: Any, other: Any) -> Any:
    if x.ndim != 1 or other.ndim != 1:
        refuse("a product of matrices")
    return _sum(elementwise("{} * {}", x, other, least=int))


_define("add", _arithmetic("+", "|"))
_define("sub subtract", _arithmetic("-", "^"))
_define("mul multiply", _arithmetic("*", "&"))
_define("rsub", lambda x, other: other - x)
_define("div divide", _divide)
_define("fmod", lambda x, other: x - _divide(x, other, rounding_mode="trunc") * other)
_define(
    "where",
    lambda a, b=None, c=None, *, input=None, other=None: _where(
        a, input if b is None else b, other if c is None else c
    ),
)
_define("masked_fill", lambda x, mask, value: _where(mask, value, x))
_define("clamp clip", _clamp)
_define("clamp_min", lambda x, min: _clamp(x, min=min))
_define("clamp_max", lambda x, max: _clamp(x, max=max))
_define("floor", _floor)
_define("ceil", _ceil)
_define("trunc", _truncate)
_define("round", _round)
_define("sign sgn", lambda x: cast(cast(x > 0, int) - cast(x < 0, int), x.kind))
_define("square", lambda x: x * x)
_define("reciprocal", lambda x: 1.0 / x)
_define("expm1", lambda x: x.exp() - 1)
_define("log10", lambda x: x.log2() * math.log10(2))
_define("tan", lambda x: x.sin() / x.cos())
_define("sinh", lambda x: (x.exp() - (-x).exp()) / 2)
_define("cosh", lambda x: (x.exp() + (-x).exp()) / 2)
_define("isnan", lambda x: x != x)
_define("isinf", lambda x: abs(x) == math.inf)
_define("isfinite", lambda x: abs(x) < math.inf)
_define("relu", lambda x, inplace=False: _where(x <= 0, 0, x))
_define("leaky_relu", lambda x, negative_slope=0.01, inplace=False: _where(x > 0, x, x * negative_slope))
_define("elu", lambda x, alpha=1.0, inplace=False: _where(x > 0, x, alpha * (_clamp(x, max=0).exp() - 1)))
_define("silu", lambda x, inplace=False: x * x.sigmoid())
_define("gelu", _gelu)
_define("softplus", _softplus)
_define("logsigmoid log_sigmoid", lambda x: -_softplus(-x))
_define("to type type_as", _to)
_define("float double half bfloat16", lambda x: cast(x, float))
_define("int long short", lambda x: cast(x, int))
_define("bool", lambda x: cast(x, bool))
_define("pos positive clone contiguous", lambda x: x)
_define("detach", _detach)
_define("dim", lambda x: x.ndim)
_define("size", lambda x, dim=None: x.shape if dim is None else x.shape[dim])
_define("new_zeros", lambda x, size, **named: _full(x, size, 0, **named))
_define("new_ones", lambda x, size, **named: _full(x, size, 1, **named))
_define("new_full", lambda x, size, fill_value, **named: _full(x, size, fill_value, **named))
_define("zeros_like", lambda x, **named: _full(x, x.shape, 0, **named))
_define("ones_like", lambda x, **named: _full(x, x.shape, 1, **named))
_define("full_like", lambda x, fill_value, **named: _full(x, x.shape, fill_value, **named))
_define("getitem index", _index)
_define("unsqueeze", _unsqueeze)
_define("sum", _sum)
_define("mean", lambda x, dim=None: _sum(x, dim) / math.prod(x.shape))
_define("any", _reduction(lambda a, b: a | cast(b, bool), False))
_define("all", _reduction(lambda a, b: a & cast(b, bool), True))
_define("dot inner matmul", _dot)
