"""Finds where two runs first part ways."""

import collections
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from samebits.torch._recording import MODULE_OUTPUT, Step, bytes_of, record, snapshot


@dataclasses.dataclass(frozen=True)
class Difference:
    """`module` is a path such as "layers.0.mlp": empty for the outermost module, None outside all."""

    module: str | None
    module_class: str
    operator: str
    backward: bool
    largest: float
    detail: str

    def __str__(self) -> str:
        where = "outside any module"
        if self.module is not None:
            where = f"in {self.module} ({self.module_class})" if self.module else f"in {self.module_class}"
        return f"{self.operator} {'in the backward pass, ' * self.backward}{where}: {self.detail}"


def _gaps(a: Tensor, b: Tensor) -> Tensor:
    wide = torch.complex128 if a.is_complex() else torch.float64
    unequal = (bytes_of(a) != bytes_of(b)).any(-1)
    return (a.to(wide) - b.to(wide)).abs().nan_to_num(torch.inf, torch.inf).where(unequal, 0)


def _measure(a: Tensor, b: Tensor) -> tuple[float, str]:
    count, largest = int((bytes_of(a) != bytes_of(b)).any(-1).sum()), float(_gaps(a, b).max())
    return largest, f"{count} of {a.numel()} {a.dtype} elements differ, by at most {largest:.3g}"


def _at(step: Step, largest: float, detail: str) -> Difference:
    module, backward, operator = step.place
    return Difference(module, step.module_class, operator, backward, largest, detail)


def _form(step: Step) -> tuple[Any, ...]:
    return step.place, step.value.dtype, step.value.shape


def _rows(value: Tensor) -> Iterator[bytes]:
    return (row.tobytes() for row in bytes_of(value).flatten(-2).flatten(0, -2).numpy())


def _first_missing_row(a: list[Step], b: list[Step]) -> Difference | None:
    """For runs of other shapes or operators: at each place, one run's rows must be among the other's."""
    groups: dict[Any, tuple[list[int], list[int]]] = collections.defaultdict(lambda: ([], []))
    for side, steps in enumerate((a, b)):
        for i, (place, _, value) in enumerate(steps):
            if value.is_floating_point() and value.dim() > 1 and value.numel():
                groups[place, value.dtype, value.shape[-1]][side].append(i)
    missing: list[list[tuple[int, int, list[int]]]] = [[], []]
    sizes = [0, 0]
    for members in filter(all, groups.values()):
        rows = [
            {row for i in mine for row in _rows(steps[i].value)}
            for mine, steps in zip(members, (a, b), strict=True)
        ]
        sizes = [size + len(each) for size, each in zip(sizes, rows, strict=True)]
        if rows[0] <= rows[1] or rows[1] <= rows[0]:
            continue
        for side, steps in enumerate((a, b)):
            alone = rows[side] - rows[1 - side]
            first = next(i for i in members[side] if not alone.isdisjoint(_rows(steps[i].value)))
            number = next(n for n, row in enumerate(_rows(steps[first].value)) if row in alone)
            missing[side].append((first, number, members[1 - side]))
    side = int(sizes[1] < sizes[0])
    if not missing[side]:
        return None
    first, row_number, others = min(missing[side])
    step = (a, b)[side][first]
    row = step.value.flatten(0, -2)[row_number]
    candidates = torch.cat([(b, a)[side][i].value.flatten(0, -2) for i in others])
    nearest = candidates[(candidates.float() - row.float()).abs().nan_to_num(torch.inf).amax(1).argmin()]
    largest, detail = _measure(row, nearest)
    detail = f"between a row of {list(step.value.shape)} and the nearest in the other run, {detail}"
    if step.place.operator == MODULE_OUTPUT:
        counts = [
            collections.Counter(each.place.operator for each in steps if each.place[:2] == step.place[:2])
            for steps in (a, b)
        ]
        for name, more in ("first", counts[0] - counts[1]), ("second", counts[1] - counts[0]):
            detail += f"; the {name} run has more of {', '.join(more)}" if more else ""
    return _at(step, largest, detail)


def _values(result: Any) -> list[Any]:
    """Objects such as caches have no bits that we could compare."""
    arrays = (torch.as_tensor(x) if hasattr(x, "__dlpack__") else x for x in tree_leaves(result))
    numbers = (torch.tensor(x, dtype=torch.float64) if isinstance(x, float) else x for x in arrays)
    local = (x.to_local() if hasattr(x, "to_local") else x for x in numbers)
    return [
        snapshot(x) if isinstance(x, Tensor) else x
        for x in local
        if isinstance(x, Tensor | int | str | bytes)
    ]


def _between_results(a: list[Any], b: list[Any]) -> tuple[float, str] | None:
    forms = [[(x.dtype, list(x.shape)) if isinstance(x, Tensor) else x for x in each] for each in (a, b)]
    if forms[0] != forms[1]:
        return torch.nan, f"one is {forms[0]}, and the other {forms[1]}"
    pairs = ((x, y) for x, y in zip(a, b, strict=True) if isinstance(x, Tensor))
    return next((_measure(x, y) for x, y in pairs if not torch.equal(bytes_of(x), bytes_of(y))), None)


def first_difference(run_a: Callable[[], Any], run_b: Callable[[], Any]) -> Difference | None:
    """Calls each once. None if they agree in every bit, else the first module and operator that differ.

    Runs of other shapes or operators, such as a sequence alone and in a batch, agree if their results do.
    """
    copies: dict[Any, Tensor] = {}
    a, result = record(run_a, copies)
    results_a = _values(result)
    b, result = record(run_b, copies)
    in_results = _between_results(results_a, _values(result))
    alike = list(map(_form, a)) == list(map(_form, b))
    if not alike and results_a and in_results is None:
        return None
    parting = None
    for x, y in zip(a, b, strict=False):
        if _form(x) != _form(y):
            parting = _at(
                x, torch.nan, f"the other run has {y.place.operator}, of {list(y.value.shape)}, here"
            )
            break
        if x.value is not y.value and (alike or x.value.is_floating_point()):
            return _at(x, *_measure(x.value, y.value))
    if not alike and (found := _first_missing_row(a, b)) is not None:
        return found
    if in_results is not None:
        return Difference(None, "", "the result", False, *in_results)
    if [step.place for step in a] == [step.place for step in b]:
        return None
    return parting or Difference(None, "", "the end", False, torch.nan, "one run has more operators")
