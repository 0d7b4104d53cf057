"""The table's rows for operators that work element by element."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from samebits.torch._mods.arrays import Array, Call, Index, row
from samebits.torch._mods.conventions import bound_in_range, share_at_tie
from samebits.torch._mods.errors import refuse
from samebits.torch._mods.terms import Scalar, Term, call, converted, narrowed, where

Formula = Callable[..., Term]
Reader = Callable[[Scalar, torch.dtype], Term]


def combine(
    c: Call, formula: Formula, operands: Sequence[Any], dtype: torch.dtype, read: Reader = Scalar.term
) -> Array:
    """Broadcasts the operands, and converts them to `dtype`. What is no tensor or number goes as it is."""
    ready = []
    for each in operands:
        if isinstance(each, Array) and each.scalar is not None:
            each = (read if each.dtype == dtype else Scalar.stored)(each.scalar, dtype)
        ready.append(read(each, dtype) if isinstance(each, Scalar) else each)
    shape = c.shape

    def element(index: Index) -> Term:
        return formula(
            *(converted(x.spread(index, shape), x.dtype, dtype) if isinstance(x, Array) else x for x in ready)
        )

    arrays = [x for x in ready if isinstance(x, Array) and x.shape]
    return c.array(element, bool(arrays) and all(x.is_direct and x.shape == shape for x in arrays))


def _computes(c: Call, formula: Formula, *operands: Any, read: Reader = Scalar.term) -> Array:
    return combine(c, lambda *x: narrowed(formula(*x), c.dtype), operands, c.dtype, read)


def arithmetic(names: str, formula: Formula, on_integers: Formula | None = None) -> None:
    """Computes in the type of the result, and rounds or wraps once."""
    row(names)(
        lambda c, *x: _computes(c, formula if c.dtype.is_floating_point else on_integers or formula, *x)
    )


def selection(names: str, formula: Formula, on_bools: Formula | None = None) -> None:
    """The result cannot leave its type."""

    @row(names)
    def _(c: Call, *operands: Any) -> Array:
        return combine(
            c, on_bools if on_bools and c.dtype == torch.bool else formula, operands, c.dtype, Scalar.stored
        )


def predicate(names: str, formula: Formula) -> None:
    @row(names)
    def _(c: Call, *operands: Any) -> Array:
        dtype = torch.result_type(*c.examples) if len(operands) == 2 else operands[0].dtype
        return combine(c, formula, operands, dtype, Scalar.stored)


def _same(x: Term) -> Term:
    return x


def _is_one(scalar: Scalar) -> bool:
    return type(scalar.value) in (bool, int, float) and scalar.value == 1


def _sum(names: str, formula: Formula, on_bools: Formula | None = None) -> None:
    @row(names)
    def _(c: Call, x: Any, y: Any, alpha: Scalar) -> Array:
        if on_bools and c.dtype == torch.bool:
            return combine(c, lambda a, b, n: a | (b & n), (x, y, alpha), c.dtype)
        if _is_one(alpha):
            return _computes(c, formula, x, y, read=_summand)
        return _computes(c, lambda a, b, n: formula(a, b, lambda z: z * n), x, y, alpha)


def _summand(scalar: Scalar, dtype: torch.dtype) -> Term:
    """Kernels would drop a literal zero, and then fuse what stands around it."""
    is_zero = dtype.is_floating_point and type(scalar.value) in (int, float) and scalar.value == 0
    return scalar.term(dtype, False if is_zero else None)


_sum("add.Tensor add.Scalar", lambda a, b, scaled=_same: a + scaled(b), operator.or_)
_sum("sub.Tensor sub.Scalar", lambda a, b, scaled=_same: a - scaled(b))
_sum("rsub.Tensor rsub.Scalar", lambda a, b, scaled=_same: b - scaled(a))


@row("mul.Tensor mul.Scalar")
def _multiply(c: Call, x: Any, y: Any) -> Array:
    if c.dtype == torch.bool:
        return combine(c, operator.and_, (x, y), c.dtype)
    return _computes(c, operator.mul, x, y, read=Scalar.factor)


def _floor(x: Term) -> Term:
    return call("floor", x)


def _truncate(x: Term) -> Term:
    return where(x < 0, call("ceil", x), _floor(x))


def _round(x: Term) -> Term:
    low = _floor(x)
    return where((x - low > 0.5) | ((x - low).eq(0.5) & (_floor(low * 0.5) * 2).ne(low)), low + 1, low)


def _float_remainder(a: Term, b: Term) -> Term:
    return where(b.eq(0), math.nan, a % b)


def _float_fmod(a: Term, b: Term) -> Term:
    value = _float_remainder(a, where(a < 0, -abs(b), abs(b)))
    return call("with_gradient", value, a - call("detach", _truncate(a / b)) * b)


def _float_floor_divide(a: Term, b: Term) -> Term:
    """The rounded quotient may be whole where the true one falls just short."""
    rest = _float_fmod(a, b)
    quotient = _round((a - rest) / b) - (rest.ne(0) & (rest < 0).ne(b < 0))
    return call("detach", where(b.eq(0), a / b, quotient))


def _truncating_divide(a: Term, b: Term) -> Term:
    return a // b + ((a % b).ne(0) & (a < 0).ne(b < 0))


def _division(
    c: Call, x: Any, y: Any, on_floats: Formula, on_integers: Formula, read: Reader = Scalar.term
) -> Array:
    if c.dtype.is_floating_point:
        return _computes(c, on_floats, x, y, read=read)
    return _computes(c, on_integers, x, y, read=Scalar.divisor)


@row("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def _divide(c: Call, x: Any, y: Any, mode: str | None = None) -> Array:
    if mode is None:
        return _computes(c, operator.truediv, x, y, read=Scalar.factor)
    if mode == "floor":
        return _division(c, x, y, _float_floor_divide, operator.floordiv)
    return _division(c, x, y, lambda a, b: _truncate(narrowed(a / b, c.dtype)), _truncating_divide)


row("floor_divide floor_divide.Scalar")(partial(_divide, mode="floor"))
row("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")(
    partial(_division, on_floats=_float_remainder, on_integers=operator.mod, read=Scalar.stored)
)
row("fmod.Tensor fmod.Scalar")(
    partial(
        _division,
        on_floats=_float_fmod,
        on_integers=lambda a, b: a - _truncating_divide(a, b) * b,
        read=Scalar.stored,
    )
)


@row("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def _power(c: Call, x: Any, y: Any) -> Array:
    if not c.dtype.is_floating_point:
        # The `^ 0` hides the exponent's sign, by which the language would choose a float.
        return _computes(c, lambda a, b: a ** (b ^ 0), x, y)
    if not isinstance(y, Scalar) or (y.is_literal and y.value != 0.5):
        return _computes(c, operator.pow, x, y)
    return _computes(c, lambda a, b: where(b.eq(0.5), call("sqrt", a), a**b), x, y)


def _function(name: str) -> Formula:
    return partial(call, name)


exp, log, log1p, sqrt, tanh, atan = map(_function, ("exp", "log", "log1p", "sqrt", "tanh", "atan"))


def _expm1(x: Term) -> Term:
    t = tanh(x * 0.5)
    return where(abs(x) < 0.5, 2 * t / (1 - t), exp(x) - 1)


def _cosh(x: Term) -> Term:
    half = exp(abs(x) * 0.5)
    return half * 0.5 * half + 0.5 / half / half


def _asinh(x: Term) -> Term:
    size = where(x < 0, -x, x)
    result = where(size > 1e9, log(size) + math.log(2), log1p(size + x * x / (1 + sqrt(1 + x * x))))
    return where(x < 0, -result, result)


def _is_negative(x: Term) -> Term:
    return (x < 0) | (x.eq(0) & (1 / x < 0))


def _atan2(y: Term, x: Term) -> Term:
    one = where(abs(x) < 0, x, 1)  # In the type of x, so that pi keeps its digits.
    turn = where(_is_negative(y), -one, one) * math.pi
    slope = where(abs(y) < math.inf, y / x, where((x < 0).eq(y < 0), one, -one))
    flat = where(x.eq(0), 0, atan(slope)) + where(_is_negative(x), turn, 0)
    return where(x.ne(x) | y.ne(y), math.nan, where(abs(y) > abs(x), turn * 0.5 - atan(x / y), flat))


def _copysign(x: Term, y: Term) -> Term:
    return where(_is_negative(y), -abs(x), abs(x))


def _erfc(x: Term) -> Term:
    """In the tail, where 1 - erf has lost its digits, by Laplace's continued fraction."""
    far = call("clamp", x, 1.5, 30)
    fraction = far
    for n in range(64, 0, -1):
        fraction = far + n / 2 / fraction
    return where(x > 1.5, exp(-far * far) / fraction / math.sqrt(math.pi), 1 - call("erf", x))


def _weighted(x: Term, y: Term, logarithm: Term) -> Term:
    return where(x.eq(0) & y.eq(y) & ~(abs(logarithm) < math.inf), 0, x * logarithm)


def _unless_nan(name: str, a: Term, b: Term) -> Term:
    is_first = b.ne(b) | a.eq(b) if share_at_tie(f"f{name}", True) == 1 else b.ne(b)
    return where(is_first, a, where(a.ne(a), b, call(name, a, b)))


def _hard_sigmoid(x: Term) -> Term:
    return where(x <= -3, 0, where(x >= 3, 1, (x + 3) / 6))


def _hypot(a: Term, b: Term) -> Term:
    unit = call("detach", call("max", abs(a), abs(b)))
    finite = where(unit.eq(0), 0, unit * sqrt((a / unit) * (a / unit) + (b / unit) * (b / unit)))
    return where(abs(a).eq(math.inf) | abs(b).eq(math.inf), math.inf, finite)


def _gelu(x: Term, approximate: str) -> Term:
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + call("erf", x * math.sqrt(0.5)))


def _softplus(x: Term, beta: Term, threshold: Term) -> Term:
    return where(x * beta > threshold, x, log1p(exp(x * beta)) / beta)


def _log_sigmoid(x: Term) -> Term:
    return where(x < 0, x - log1p(exp(x)), -log1p(exp(-x)))


def _logaddexp(a: Term, b: Term) -> Term:
    larger, smaller = call("max", a, b), call("min", a, b)
    return where(a.eq(b) & abs(a).eq(math.inf), a, larger + log1p(exp(smaller - larger)))


for _name in "exp exp2 log log2 log1p tanh sigmoid erf sqrt rsqrt sin cos atan abs".split():  # noqa: SIM905
    arithmetic(_name, _function(_name))
arithmetic("neg", operator.neg)
arithmetic("reciprocal", lambda x: 1 / x)
arithmetic("expm1", _expm1)
arithmetic("log10", lambda x: call("log2", x) / math.log2(10))
arithmetic("tan", lambda x: call("sin", x) / call("cos", x))
arithmetic("cosh", _cosh)
arithmetic("sinh", lambda x: tanh(x) * _cosh(x))
arithmetic("asin", lambda x: atan(x / sqrt((1 - x) * (1 + x))))
arithmetic("acos", lambda x: 2 * atan(sqrt((1 - x) / (1 + x))))
arithmetic("atan2", _atan2)
arithmetic("asinh", _asinh)
arithmetic("acosh", lambda x: log1p((x - 1) + sqrt(x - 1) * sqrt(x + 1)))
arithmetic("atanh", lambda x: (log1p(x) - log1p(-x)) * 0.5)
arithmetic("hypot", _hypot)
arithmetic("copysign.Tensor copysign.Scalar", _copysign)
arithmetic("erfc", _erfc)
arithmetic("xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other", lambda x, y: _weighted(x, y, log(y)))
arithmetic("special_xlog1py", lambda x, y: _weighted(x, y, log1p(y)))
arithmetic("ldexp.Tensor", lambda x, n: x * call("exp2", n))
arithmetic("logaddexp2", lambda a, b: _logaddexp(a * math.log(2), b * math.log(2)) / math.log(2))
arithmetic("logaddexp", _logaddexp)
arithmetic("floor", _floor, _same)
arithmetic("ceil", _function("ceil"), _same)
arithmetic("trunc", _truncate, _same)
arithmetic("round", _round, _same)
arithmetic("frac", lambda x: x - _truncate(x))
arithmetic("leaky_relu", lambda x, slope: where(x > 0, x, x * slope))
arithmetic("elu", lambda x, alpha, scale, inner: where(x > 0, x * scale, _expm1(x * inner) * (alpha * scale)))
arithmetic("celu", lambda x, alpha: where(x > 0, x, _expm1(x / alpha) * alpha))
arithmetic("gelu", _gelu)
arithmetic("hardsigmoid", _hard_sigmoid)
arithmetic("hardswish", lambda x: x * _hard_sigmoid(x))
arithmetic("silu", lambda x: x * call("sigmoid", x))
arithmetic("softplus", _softplus)
row("log_sigmoid_forward")(lambda c, x: [_computes(c, _log_sigmoid, x)] * 2)
arithmetic("__lshift__.Tensor __lshift__.Scalar bitwise_left_shift.Tensor", operator.lshift)
arithmetic("bitwise_left_shift.Tensor_Scalar bitwise_left_shift.Scalar_Tensor", operator.lshift)
selection("__rshift__.Tensor __rshift__.Scalar bitwise_right_shift.Tensor", operator.rshift)
selection("bitwise_right_shift.Tensor_Scalar bitwise_right_shift.Scalar_Tensor", operator.rshift)
selection("minimum", _function("min"), operator.and_)
selection("maximum", _function("max"), operator.or_)
selection("fmin", partial(_unless_nan, "min"), operator.and_)
selection("fmax", partial(_unless_nan, "max"), operator.or_)
selection("relu", lambda x: where(x <= 0, 0, x))
selection("threshold", lambda x, limit, value: where(x <= limit, value, x))
for _name, _sign in ("and", operator.and_), ("or", operator.or_), ("xor", operator.xor):
    selection(f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar bitwise_{_name}.Scalar_Tensor", _sign)
    row(f"logical_{_name}")(lambda c, x, y, sign=_sign: combine(c, sign, (x, y), torch.bool))
row("logical_not")(lambda c, x: combine(c, operator.invert, (x,), torch.bool))
for _name in "lt", "le", "gt", "ge", "eq", "ne":
    predicate(f"{_name}.Tensor {_name}.Scalar", getattr(Term, _name, None) or getattr(operator, _name))
predicate("isnan", lambda x: x.ne(x))
predicate("isinf", lambda x: abs(x).eq(math.inf))
predicate("isposinf", lambda x: x.eq(math.inf))
predicate("isneginf", lambda x: x.eq(-math.inf))


@row("bitwise_not")
def _invert(c: Call, x: Array) -> Array:
    return (
        _computes(c, operator.invert, x)
        if c.dtype == torch.uint8
        else combine(c, operator.invert, (x,), c.dtype)
    )


@row("sign sgn")
def _sign_of(c: Call, x: Array) -> Array:
    return combine(c, lambda a: converted((a > 0) - (a < 0), torch.int64, c.dtype), (x,), c.dtype)


def _bounded(c: Call, formula: Formula, x: Array, low: Any, high: Any) -> Array:
    bounds = bound_in_range(low, c.dtype, False), bound_in_range(high, c.dtype, True)
    return combine(c, formula, (x, *bounds), c.dtype, Scalar.stored)


@row("hardtanh")
def _hard_tanh(c: Call, x: Array, *bounds: Scalar) -> Array:
    return _bounded(c, lambda a, low, high: where(a >= high, high, where(a <= low, low, a)), x, *bounds)


@row("clamp clamp.Tensor clamp_min clamp_min.Tensor")
def _clamp(c: Call, x: Array, low: Any, high: Any = None) -> Array:
    def formula(a: Term, low: Term | None, high: Term | None) -> Term:
        # On a bound, the language's clamp gives its argument the whole gradient, and min and max give half.
        if c.dtype.is_floating_point and share != 0.5:
            bounds = -math.inf if low is None else low, math.inf if high is None else high
            value = call("clamp", a, *bounds)
            return value if share else where((a > bounds[0]) & (a < bounds[1]), a, call("detach", value))
        a = a if low is None else call("max", a, low)
        a = a if high is None else call("min", a, high)
        return a.ne(0) if c.dtype == torch.bool else a

    share = share_at_tie("clamp", isinstance(low, Array) or isinstance(high, Array))
    return _bounded(c, formula, x, low, high)


row("clamp_max clamp_max.Tensor")(lambda c, x, high: _clamp(c, x, None, high))


@row("where.self")
def _where(c: Call, condition: Array, x: Any, y: Any) -> Array:
    tests = combine(c, _same, (condition,), torch.bool)
    sides = combine(c, lambda *both: both, (x, y), c.dtype, Scalar.stored)  # type: ignore[arg-type]
    is_direct = all(
        each.is_direct and each.shape == c.shape for each in (condition, x, y) if getattr(each, "shape", ())
    )
    return c.array(lambda index: where(tests.at(index), *sides.element(index)), is_direct)


row("masked_fill.Scalar masked_fill.Tensor")(lambda c, x, mask, value: _where(c, mask, value, x))


@row("_to_copy clone")
def _copy(c: Call, x: Array, *_: Any) -> Array:
    if c.results[0].layout != torch.strided:
        refuse("a sparse tensor")
    return combine(c, _same, (x,), c.dtype)


row("copy fill.Tensor")(lambda c, _, x, *rest: combine(c, _same, (x,), c.dtype))
