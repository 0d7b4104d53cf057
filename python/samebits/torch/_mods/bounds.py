"""Kernels report an index out of range only if they know it without the score. Any other gives NaN."""

import functools
import math
import operator

from samebits.torch._mods.arrays import Load
from samebits.torch._mods.terms import Term, in_order, where


def _outside(load: Term, axis: int) -> Term:
    index, extent = load.operands[axis], Term(f"{{name}}_{axis}", source=load.source)
    return (index < -extent) | (index >= extent)


def poisoned(result: Term) -> Term:
    """A fault spreads to all that is computed from it, but not from a `where`'s other side."""
    by_score: set[Term] = set()
    faults: dict[Term, Term] = {}
    for term in in_order(result):
        if term.template != "score" and by_score.isdisjoint(term.operands):
            continue
        by_score.add(term)
        found = [faults[each] for each in term.operands if each in faults]
        if isinstance(term.source, Load):
            found += [_outside(term, axis) for axis, index in enumerate(term.operands) if index in by_score]
        elif found and term.template == "where({}, {}, {})":
            test, *sides = (faults.get(each, False) for each in term.operands)
            found = [where(term.operands[0], *sides) | test]
        if found:
            faults[term] = functools.reduce(operator.or_, dict.fromkeys(found))
    return result + where(faults[result], math.nan, 0.0) if result in faults else result
