"""The table's rows for operators that combine elements. All are unrolled, in index order."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from samebits.torch._mods.arrays import Array, Call, Index, all_indices, row
from samebits.torch._mods.elementwise import exp, log, sqrt
from samebits.torch._mods.errors import refuse
from samebits.torch._mods.indexing import axis_of, replaced
from samebits.torch._mods.terms import Scalar, Term, call, converted, literal, narrowed, where

Fold = Callable[[list[Term]], Term]


def _constant(value: int, dtype: torch.dtype) -> Term:
    return Scalar(value, True).term(dtype)


def _total(terms: Sequence[Term], dtype: torch.dtype = torch.float32) -> Term:
    return functools.reduce(operator.add, terms) if terms else _constant(0, dtype)


def _reduced(c: Call, x: Array, dims: Any, fold: Fold, dtype: torch.dtype | None = None) -> Array:
    """No `dims`, or an empty list of them, means all."""
    dims = [dims] if isinstance(dims, int) else dims or range(len(x.shape))
    axes = sorted({axis_of(x, dim) for dim in dims}) if x.shape else []
    keeps = len(c.shape) == len(x.shape)
    inner = list(all_indices([x.shape[axis] for axis in axes]))

    def element(index: Index) -> Term:
        outer = [i for axis, i in enumerate(index) if not (keeps and axis in axes)]

        def term(counts: Index) -> Term:
            whole = list(outer)
            for axis, i in zip(axes, counts, strict=True):
                whole.insert(axis, i)
            return x.at(tuple(whole))

        return fold([term(counts) for counts in inner])

    return Array(c.shape, dtype or c.dtype, element)


def _arithmetic(c: Call, x: Array, dims: Any, fold: Fold) -> Array:
    return _reduced(c, x.to(c.dtype), dims, lambda terms: narrowed(fold(terms), c.dtype))


def _define(name: str, whole: str, by_axis: str, fold: Callable[[list[Term], torch.dtype], Term]) -> None:
    row(f"{name}.{whole}")(lambda c, x, *_: _arithmetic(c, x, None, lambda terms: fold(terms, c.dtype)))
    row(f"{name}.{by_axis}")(
        lambda c, x, dims, *_: _arithmetic(c, x, dims, lambda terms: fold(terms, c.dtype))
    )


_define("sum", "default", "dim_IntList", _total)
_define("mean", "default", "dim", lambda terms, dtype: _total(terms, dtype) / len(terms))
_define("prod", "default", "dim_int", lambda x, dtype: functools.reduce(operator.mul, x, _constant(1, dtype)))


def _logic(name: str, sign: Callable[[Term, Term], Term], empty: bool) -> None:
    @row(f"{name} {name}.dim {name}.dims")
    def _(c: Call, x: Array, dims: Any = None, *_: Any) -> Array:
        if dims == []:
            return x.to(torch.bool).to(c.dtype)

        def fold(terms: list[Term]) -> Term:
            return functools.reduce(sign, terms) if terms else literal(empty)

        return _reduced(c, x.to(torch.bool), dims, fold, torch.bool).to(c.dtype)


_logic("any", operator.or_, False)
_logic("all", operator.and_, True)


def _extreme(name: str, terms: list[Term], dtype: torch.dtype) -> Term:
    """Equal extremes share the gradient."""
    value = functools.reduce(functools.partial(call, name), terms)
    if not dtype.is_floating_point:
        return value.ne(0) if dtype == torch.bool else value
    shared = _total([where(x.eq(value), x, 0) for x in terms]) / _total([x.eq(value) for x in terms])
    return call("with_gradient", value, shared)


def _first_extreme(name: str, terms: list[Term]) -> tuple[Term, Term]:
    """The value and its index. NaN wins."""
    value, index = terms[0], literal(0)
    for i, x in enumerate(terms[1:], 1):
        wins = value.eq(value) & ((x > value if name == "max" else x < value) | x.ne(x))
        value, index = where(wins, x, value), where(wins, i, index)
    return value, index


def _extremes(name: str) -> None:
    def first(c: Call, x: Array, dim: int | None, part: int) -> Array:
        return _reduced(
            c, x, dim, lambda terms: _first_extreme(name, terms)[part], (x.dtype, torch.int64)[part]
        )

    row(f"{name} a{name}")(
        lambda c, x, dims=None, *_: _reduced(c, x, dims, lambda t: _extreme(name, t, c.dtype))
    )
    row(f"{name}.dim")(lambda c, x, dim, _: [first(c, x, dim, 0), first(c, x, dim, 1)])
    row(f"arg{name}")(lambda c, x, dim, _: first(c, x, dim, 1))


_extremes("max")
_extremes("min")


@row("aminmax")
def _both_extremes(c: Call, x: Array, dim: int | None, _: bool) -> list[Array]:
    return [_reduced(c, x, dim, functools.partial(_extreme, name, dtype=c.dtype)) for name in ("min", "max")]


def _mean(terms: list[Term]) -> Term:
    return _total(terms) / len(terms)


def _variance(terms: list[Term], correction: float) -> Term:
    mean = _mean(terms)
    return _total([(x - mean) * (x - mean) for x in terms]) / max(len(terms) - correction, 0)


def _spread(name: str, finish: Callable[[Term], Term]) -> None:
    @row(f"{name}.correction")
    def alone(c: Call, x: Array, dims: Any, correction: Scalar | None, _: bool) -> Array:
        lost = 1 if correction is None else correction.value
        return _arithmetic(c, x, dims, lambda terms: finish(_variance(terms, lost)))

    @row(f"{name}_mean.correction")
    def with_mean(c: Call, x: Array, dims: Any, *rest: Any) -> list[Array]:
        return [alone(c, x, dims, *rest), _arithmetic(c, x, dims, _mean)]


_spread("var", lambda variance: variance)
_spread("std", lambda variance: where(variance.eq(0), 0, sqrt(variance)))


@row("native_layer_norm")
def _layer_norm(
    c: Call, x: Array, shape: Sequence[int], weight: Array | None, bias: Array | None, epsilon: float
) -> list[Array]:
    dims, small = range(-len(shape), 0), c.scalar(epsilon).term(c.dtype)
    by_row = dataclasses.replace(c, results=c.results[1:])
    mean = _reduced(by_row, x, dims, _mean)
    factor = _reduced(by_row, x, dims, lambda terms: call("rsqrt", _variance(terms, 0) + small))

    def element(index: Index) -> Term:
        y = (x.at(index) - mean.spread(index, c.shape)) * factor.spread(index, c.shape)
        y = y if weight is None else y * weight.spread(index, c.shape)
        return narrowed(y if bias is None else y + bias.spread(index, c.shape), c.dtype)

    return [c.array(element), mean, factor]


@row("linalg_vector_norm norm.Scalar norm.ScalarOpt_dim")
def _norm(c: Call, x: Array, order: Scalar | None, dims: Any = None, *_: Any) -> Array:
    p = 2.0 if order is None else float(order.value)

    def fold(terms: list[Term]) -> Term:
        if math.isinf(p):
            return _extreme("max" if p > 0 else "min", [abs(x) for x in terms], c.dtype)
        if p in (0, 1):
            return (
                converted(_total([x.ne(0) for x in terms]), torch.int64, c.dtype)
                if p == 0
                else _total([abs(x) for x in terms], c.dtype)
            )
        # At zero, the gradient is zero.
        total = _total(
            [x * x if p == 2 else where(x.eq(0) & (p > 0), 0, abs(x) ** p) for x in terms], c.dtype
        )
        return where(total.eq(0) & (p > 0), 0, sqrt(total) if p == 2 else total ** (1 / p))

    return _arithmetic(c, x, dims, fold)


def _shift(terms: list[Term]) -> Term:
    largest = call("detach", functools.reduce(functools.partial(call, "max"), terms))
    return where(abs(largest) < math.inf, largest, 0)


@row("logsumexp")
def _logsumexp(c: Call, x: Array, dims: Any, _: bool) -> Array:
    def fold(terms: list[Term]) -> Term:
        shift = _shift(terms) if terms else _constant(0, c.dtype)
        return shift + log(_total([exp(x - shift) for x in terms], c.dtype))

    return _arithmetic(c, x, dims, fold)


@row("cumsum")
def _cumsum(c: Call, x: Array, dim: int, _: Any) -> Array:
    x, axis = x.to(c.dtype), axis_of(x, dim)
    if not x.shape:
        return x
    steps = [step for (step,) in all_indices(x.shape[axis : axis + 1])]

    def element(index: Index) -> Term:
        i, terms = index[axis], [x.at(replaced(index, axis, step)) for step in steps]
        kept = terms[: i + 1] if isinstance(i, int) else [where(i >= n, t, 0) for n, t in enumerate(terms)]
        return narrowed(_total(kept), c.dtype)

    return c.array(element)


def _inner(c: Call, a: Array, b: Array, index: Index) -> Term:
    """An element of a product of vectors, matrices or batches of matrices, not yet rounded."""
    batch = index[: max(len(a.shape) - 2, 0)]
    left, right = index[: len(a.shape) - 1], index[len(a.shape) - 1 :]
    return _total([a.at(left + k) * b.at(batch + k + right) for k in all_indices(a.shape[-1:])], c.dtype)


@row("dot vdot mv mm bmm")
def _product(c: Call, a: Array, b: Array) -> Array:
    all_indices((*c.shape, a.shape[-1]))
    return c.array(lambda index: narrowed(_inner(c, a, b, index), c.dtype))


@row("addmm addmv")
def _product_and_sum(c: Call, bias: Array, a: Array, b: Array, beta: Scalar, alpha: Scalar) -> Array:
    all_indices((*c.shape, a.shape[-1]))

    def times(x: Term, factor: Scalar) -> Term:
        return x if factor.value == 1 else x * factor.factor(c.dtype)

    def element(index: Index) -> Term:
        total = times(_inner(c, a, b, index), alpha)
        return narrowed(total + times(bias.spread(index, c.shape), beta) if beta.value else total, c.dtype)

    return c.array(element)


@row("sort sort.stable")
def _sort(c: Call, x: Array, *settings: Any) -> list[Array]:
    return _ranked(c, x, *settings[-2:])


@row("topk")
def _top(c: Call, x: Array, _count: int, dim: int, largest: bool, _sorted: bool) -> list[Array]:
    return _ranked(c, x, dim, largest)


def _ranked(c: Call, x: Array, dim: int, descending: bool) -> list[Array]:
    """A stable sort, in which NaN is the largest. An element's place is the count of those before it."""
    if not x.shape:
        return [x, Array((), torch.int64, lambda _: literal(0))]
    axis = axis_of(x, dim)
    count = int(x.shape[axis])
    all_indices((count, count))

    def is_before(a: Term, b: Term) -> Term:
        a, b = (b, a) if descending else (a, b)
        return (a < b) | (a.eq(a) & b.ne(b))

    def place(index: Index) -> Term:
        own, others = x.at(index), [x.at(replaced(index, axis, i)) for i in range(count)]
        earlier = [~is_before(own, each) for each in others[: index[axis]]]
        return _total([literal(0), *earlier, *(is_before(each, own) for each in others[index[axis] + 1 :])])

    places = Array(x.shape, torch.int64, place)

    def chosen(index: Index, of: Callable[[Index], Term]) -> Term:
        first, *rest = (replaced(index, axis, i) for i in range(count))
        return functools.reduce(lambda y, i: where(places.at(i).eq(index[axis]), of(i), y), rest, of(first))

    positions = Array(c.shape, torch.int64, lambda index: chosen(index, lambda i: literal(i[axis])))
    return [c.array(lambda index: chosen(index, x.at)), positions]


@row("searchsorted.Tensor searchsorted.Scalar")
def _search(
    c: Call, ends: Array, x: Any, _: bool, right: bool, side: str | None = None, sorter: Any = None
) -> Array:
    """A binary search. Its steps come in eights, so that few lengths need a program of their own."""
    if sorter is not None:
        refuse("'searchsorted' with a sorter")
    dtype = torch.result_type(*c.examples[:2])
    ends, count = ends.to(dtype), ends.shape[-1]
    length = c.scalar(count).term(torch.int64, is_literal=not ends.is_direct)
    steps = next(steps for steps in range(8, 64, 8) if count < 1 << steps)
    if not ends.is_direct:
        steps = int(count).bit_length()

    def element(index: Index) -> Term:
        value = x.term(dtype) if isinstance(x, Scalar) else converted(x.at(index), x.dtype, dtype)
        passed = literal(0)
        for step in reversed(range(steps)):
            more = passed + (1 << step)
            end = ends.at((*index[: len(ends.shape) - 1], call("min", more, length) - 1))
            is_before = end > value if right or side == "right" else end >= value
            passed = where((more <= length) & ~is_before, more, passed)
        return passed

    return c.array(element)


@row("bucketize.Tensor bucketize.Scalar")
def _bucketize(c: Call, x: Any, ends: Array, as_i32: bool, right: bool) -> Any:
    return _search(c, ends, x, as_i32, right)


@row("isin.Tensor_Tensor")
def _is_in(c: Call, x: Array, members: Array, _: bool, invert: bool) -> Array:
    dtype = torch.result_type(*c.examples[:2])
    x, members = x.to(dtype), members.to(dtype)

    def element(index: Index) -> Term:
        tests = [x.at(index).eq(members.at(each)) for each in all_indices(members.shape)]
        found = functools.reduce(operator.or_, tests, literal(False))
        return ~found if invert else found

    return c.array(element)
