"""`t[i]` for a tensor `i` of rank 0. PyTorch would read its value, which an index of a mod does not have."""

from typing import Any

import torch
from torch import Tensor


def _is_position(key: Any) -> bool:
    return isinstance(key, Tensor) and key.dim() == 0 and key.dtype not in (torch.bool, torch.uint8)


def is_scalar_key(key: Any) -> bool:
    return (
        _is_position(key)
        or type(key) is int
        or key is Ellipsis
        or (type(key) is slice and key == slice(None))
    )


def _axes_taken(key: Any) -> int:
    if isinstance(key, Tensor) and key.dtype in (torch.bool, torch.uint8):
        return key.dim()
    return 0 if key is None or key is Ellipsis or isinstance(key, bool) else 1


def subscript(source: Tensor, key: Any) -> Any:
    """Such keys select first, all at once, and the others then index what is left."""
    keys = list(key) if isinstance(key, tuple) else [key]
    # As in PyTorch, a short list that holds a tensor counts as a tuple.
    if isinstance(key, list) and any(isinstance(each, Tensor) for each in key):
        keys = key
    if not any(_is_position(each) for each in keys):
        return source[key]
    spare = source.dim() - sum([_axes_taken(each) for each in keys])
    if spare < 0:
        raise IndexError(f"too many indices for tensor of dimension {source.dim()}")
    positions: list[Tensor | None] = []
    for each in keys:
        if _is_position(each):
            positions.append(each if each.dtype in (torch.int32, torch.int64) else each.long())
        else:
            positions += [None] * (spare if each is Ellipsis else _axes_taken(each))
    if any(each is not None and each.is_floating_point() for each in [k for k in keys if _is_position(k)]):
        raise IndexError("tensors used as indices must be integers")
    while positions[-1] is None:
        positions.pop()
    rest = tuple([each for each in keys if not _is_position(each)])
    selected = torch.ops.aten.index(source, positions)
    return selected[rest] if rest else selected
