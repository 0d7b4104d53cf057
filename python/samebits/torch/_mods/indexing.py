"""The table's rows for views, for joins, and for indexing by tensors."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from samebits.torch._mods.arrays import Array, Call, Index, Step, computed, row
from samebits.torch._mods.errors import refuse
from samebits.torch._mods.terms import Term, call, where

# Out of range on any axis.
_NOWHERE = -(1 << 62)


def replaced(index: Index, axis: int, *parts: Any) -> Index:
    return (*index[:axis], *parts, *index[axis + 1 :])


def axis_of(x: Array, dim: int) -> int:
    return dim % max(len(x.shape), 1)


def _plus(i: Any, offset: Any) -> Any:
    return i if isinstance(offset, int) and offset == 0 else i + offset


def _number(c: Call, x: Array, value: Any) -> Any:
    """An offset that may change from call to call is an input, where a load can take it."""
    scalar = c.scalar(value)
    return scalar.term(torch.int64) if x.is_direct and not scalar.is_literal else int(value)


@row("alias")
def _alias(c: Call, x: Array) -> Array:
    return c.array(x.at, x.is_direct)


def _unravelled(flat: Any, shape: Sequence[int]) -> Index:
    return tuple(flat // int(math.prod(shape[axis + 1 :])) % int(n) for axis, n in enumerate(shape))


@row("view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims")
def _reshape(c: Call, x: Array, *_: Any) -> Array:
    shape = c.shape
    old, new = ([axis for axis, n in enumerate(each) if n != 1] for each in (x.shape, shape))
    if [x.shape[axis] for axis in old] == [shape[axis] for axis in new]:
        source = dict(zip(old, new, strict=True))
        return c.array(lambda i: x.at(tuple(i[source[a]] if a in source else 0 for a in range(len(x.shape)))))

    def element(index: Index) -> Term:
        flat = sum(index[axis] * int(math.prod(shape[axis + 1 :])) for axis in new)
        return x.at(_unravelled(flat, x.shape))

    return c.array(element)


@row("permute")
def _permute(c: Call, x: Array, dims: Sequence[int]) -> Array:
    order = [axis_of(x, dim) for dim in dims]
    return c.array(lambda i: x.at(tuple(i[order.index(axis)] for axis in range(len(order)))), x.is_direct)


@row("transpose.int t")
def _transpose(c: Call, x: Array, first: int = 0, second: int = -1) -> Array:
    swaps = {axis_of(x, first): second, axis_of(x, second): first}
    return _permute(c, x, [swaps.get(axis, axis) for axis in range(len(x.shape))])


@row("expand")
def _expand(c: Call, x: Array, *_: Any) -> Array:
    return c.array(lambda index: x.spread(index, c.shape))


@row("repeat")
def _repeat(c: Call, x: Array, _: Any) -> Array:
    skipped = len(c.shape) - len(x.shape)
    return c.array(
        lambda index: x.at(tuple(i % int(n) for i, n in zip(index[skipped:], x.shape, strict=True)))
    )


@row("select.int")
def _select(c: Call, x: Array, dim: int, position: int) -> Array:
    axis = axis_of(x, dim)
    i = _number(c, x, position if x.is_direct else position % x.shape[axis])
    return c.array(lambda index: x.at((*index[:axis], i, *index[axis:])), x.is_direct)


@row("slice.Tensor")
def _slice(c: Call, x: Array, dim: int, start: int | None, end: int | None, step: int) -> Array:
    axis = axis_of(x, dim)
    if c.shape[axis] == x.shape[axis]:
        return _alias(c, x)
    first = 0 if start is None else _number(c, x, start if start >= 0 else max(start + x.shape[axis], 0))
    return c.array(lambda i: x.at(replaced(i, axis, _plus(i[axis] if step == 1 else i[axis] * step, first))))


@row("unbind.int")
def _unbind(c: Call, x: Array, dim: int) -> list[Array]:
    axis = axis_of(x, dim)

    def part(position: int) -> Array:
        return c.array(lambda index: x.at((*index[:axis], position, *index[axis:])), x.is_direct)

    return [part(position) for position in range(len(c.results))]


@row("split.Tensor split_with_sizes")
def _split(c: Call, x: Array, _: Any, dim: int) -> list[Array]:
    axis = axis_of(x, dim)

    def part(shape: Sequence[int], first: int) -> Array:
        return Array(tuple(shape), x.dtype, lambda i: x.at(replaced(i, axis, _plus(i[axis], first))))

    firsts = itertools.accumulate((int(each.shape[axis]) for each in c.results), initial=0)
    return [part(each.shape, first) for each, first in zip(c.results, firsts, strict=False)]


@row("diagonal diagonal_copy")
def _diagonal(c: Call, x: Array, offset: int, first: int, second: int) -> Array:
    starts = {axis_of(x, first): max(-offset, 0), axis_of(x, second): max(offset, 0)}

    def element(index: Index) -> Term:
        rest, axes = iter(index), range(len(x.shape))
        return x.at(tuple(_plus(index[-1], starts[a]) if a in starts else next(rest) for a in axes))

    return c.array(element)


@row("flip")
def _flip(c: Call, x: Array, dims: Sequence[int]) -> Array:
    lasts = {axis_of(x, dim): int(x.shape[dim]) - 1 for dim in dims if x.shape}
    return c.array(lambda index: x.at(tuple(lasts[a] - i if a in lasts else i for a, i in enumerate(index))))


def _joined(
    c: Call, parts: Sequence[Array], axis: int, ends: Sequence[int], local: Callable[..., Index]
) -> Array:
    """`local(index, first)` is the index within the part that begins at `first`."""
    pieces = list(zip([each.to(c.dtype) for each in parts], [0, *ends], ends, strict=False))

    def element(index: Index) -> Term:
        i = index[axis]
        if isinstance(i, int):
            return next(part.at(local(index, first)) for part, first, end in pieces if i < end)
        result = pieces[-1][0].at(local(index, pieces[-1][1]))
        for part, first, end in reversed(pieces[:-1]):
            result = where(i < end, part.at(local(index, first)), result)
        return result

    return c.array(element)


@row("cat")
def _concatenate(c: Call, parts: Sequence[Array], dim: int) -> Array:
    axis = dim % len(c.shape)
    parts = [each for each in parts if math.prod(each.shape)]
    ends = list(itertools.accumulate(int(each.shape[axis]) for each in parts))

    def local(index: Index, first: int) -> Index:
        # Every part is asked, and a stack takes only indices that are in range.
        last = ends[[0, *ends].index(first)] - first - 1
        i = _plus(index[axis], -first)
        return replaced(index, axis, i if isinstance(i, int) else call("clamp", i, 0, last))

    return _joined(c, parts, axis, ends, local)


@row("stack")
def _stack(c: Call, parts: Sequence[Array], dim: int) -> Array:
    axis = dim % len(c.shape)
    return _joined(c, parts, axis, range(1, len(parts) + 1), lambda index, _: replaced(index, axis))


def _indices(c: Call, x: Array, axis: int, keys: Array, wraps: bool) -> Callable[[Term], Term]:
    """Turns the elements of `keys` into indices of `x`, so that one out of range is an error."""
    positions = None
    if not x.is_direct:
        step = Step(
            torch.ops.aten.arange.default, c.device, (x.shape[axis],), {"device": c.device}, origin=x.origin
        )
        positions = computed(step, (x.shape[axis],), torch.int64)

    def index(i: Term) -> Term:
        i = i if wraps else where(i < 0, _NOWHERE, i)
        return i if positions is None else positions.at((i,))

    return index


@row("index.Tensor")
def _index(c: Call, x: Array, keys: Sequence[Array | None]) -> Array:
    given = {axis: key for axis, key in enumerate(keys) if key is not None}
    checks = {axis: _indices(c, x, axis, key, True) for axis, key in given.items()}
    rank = len(c.shape) - len(x.shape) + len(given)
    # The keys' axes stand where the keys do if those are neighbours, and else in front.
    first = min(given) if max(given) - min(given) < len(given) else 0
    shape = c.shape[first : first + rank]

    def element(index: Index) -> Term:
        inner, rest = index[first : first + rank], iter(index[:first] + index[first + rank :])
        axes = range(len(x.shape))
        return x.at(
            tuple(checks[a](given[a].spread(inner, shape)) if a in given else next(rest) for a in axes)
        )

    return c.array(element, x.is_direct and rank == 0)


@row("gather")
def _gather(c: Call, x: Array, dim: int, keys: Array, sparse: bool) -> Array:
    if not x.shape or sparse:
        refuse("'gather' from a tensor of rank 0, or with a sparse gradient")
    axis = axis_of(x, dim)
    check = _indices(c, x, axis, keys, False)
    return c.array(lambda index: x.at(replaced(index, axis, check(keys.at(index)))))


@row("take")
def _take(c: Call, x: Array, keys: Array) -> Array:
    count = math.prod(x.shape)
    flat = Array((count,), x.dtype, lambda index: x.at(_unravelled(index[0], x.shape)), origin=x.origin)
    check = _indices(c, flat, 0, keys, True)
    return c.array(lambda index: flat.at((check(keys.at(index)),)))


@row("index_select")
def _index_select(c: Call, x: Array, dim: int, keys: Array) -> Array:
    if not x.shape:
        refuse("'index_select' from a tensor of rank 0")
    axis = axis_of(x, dim)
    check = _indices(c, x, axis, keys, False)
    return c.array(lambda i: x.at(replaced(i, axis, check(keys.at((i[axis],) * len(keys.shape))))))


@row("embedding")
def _embedding(c: Call, table: Array, keys: Array, padding: int, by_frequency: bool, sparse: bool) -> Array:
    if by_frequency or sparse:
        refuse("'embedding' with a sparse gradient, or one scaled by frequency")
    check = _indices(c, table, 0, keys, False)
    padded = c.scalar(padding).term(torch.int64) if padding >= 0 else None

    def element(index: Index) -> Term:
        key = keys.at(index[:-1])
        x = table.at((check(key), index[-1]))
        return x if padded is None else where(key.eq(padded), call("detach", x), x)

    return c.array(element, table.is_direct and not keys.shape)
