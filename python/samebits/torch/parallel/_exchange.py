"""A matrix product whose summed index is spread over ranks, in parts that are added first to last.

Collectives only move data here. Every addition is made by a kernel of ours.
"""

import functools
import json
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from samebits.torch._graph import DTYPE_NAMES
from samebits.torch._run_graph import run_graph

# The `linear` node cuts its summed index into this many parts, each a multiple of `_STEP` long.
PARTS, _STEP = 8, 64
# PyTorch is renaming this function.
_all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor


def check_row_parallel(in_features: int, ranks: int, name: str = "a row-parallel layer") -> None:
    if PARTS % ranks:
        raise ValueError(f"for one device's bits, {name} needs 1, 2, 4 or 8 ranks, not {ranks}")
    if ranks > 1 and in_features % (PARTS * _STEP):
        raise ValueError(
            f"{name} has {in_features} input features. For one device's bits they must be a multiple of "
            f"{PARTS * _STEP}, so that each rank holds whole parts of the sum"
        )


@functools.cache
def _text(dtype: torch.dtype, parts: tuple[int, int] | None, has_bias: bool) -> str:
    name = DTYPE_NAMES[dtype]
    inputs: dict[str, Any]
    node: dict[str, Any]
    if parts is None:
        inputs = {"x": {"dtype": name, "shape": ["M", "K"]}, "w": {"dtype": name, "shape": ["N", "K"]}}
        node = {"op": "linear", "input": "x", "weight": "w", "parts": 1, "dtype": "f32"}
    else:
        inputs = {"parts": {"dtype": "f32", "shape": [*parts, "Share"]}}
        terms = [f"parts[{part}, {rank}, i0]" for rank in range(parts[1]) for part in range(parts[0])]
        if has_bias:
            inputs["bias"] = {"dtype": name, "shape": ["N"]}
            inputs["first"] = {"dtype": "i64", "shape": [], "host": True}
            terms.append("bias[(first + i0) % N]")
        node = {"op": "map", "shape": ["Share"], "dtype": name, "expr": " + ".join(terms)}
    return json.dumps({"version": 1, "inputs": inputs, "nodes": [node | {"out": "out"}], "outputs": ["out"]})


def _graph(dtype: torch.dtype, parts: tuple[int, int] | None = None, has_bias: bool = False) -> str:
    """Of one part's product; or of the sum, given the parts of a rank and the ranks."""
    return _text(dtype, parts, has_bias)


# What torch.compiler.assume_constant_result does, without its import of Dynamo.
_graph._dynamo_marked_constant = True  # type: ignore[attr-defined]


def as_rows(x: Tensor) -> Tensor:
    return x.flatten(0, -2) if x.dim() > 1 else x.unsqueeze(0)


def _share(x: Tensor, weight: Tensor, bias: Tensor | None, group: Any, own_parts: int) -> Tensor:
    """This rank's share of the flattened product, after padding it to a multiple of the ranks."""
    ranks = dist.get_world_size(group)
    length, count = x.shape[1] // own_parts, x.shape[0] * weight.shape[0]
    share = (count + ranks - 1) // ranks
    parts = x.new_empty(own_parts, ranks * share, dtype=torch.float32)
    # A part travels while the next is computed. A compiler arranges that itself.
    overlaps = not torch.compiler.is_compiling()
    transfers: list[Any] = []
    for i in range(own_parts):
        columns = slice(i * length, (i + 1) * length)
        part = run_graph(_graph(x.dtype), {"x": x[:, columns], "w": weight[:, columns]})["out"].flatten()
        if count != ranks * share:
            part = torch.nn.functional.pad(part, (0, ranks * share - count))
        transfers.append(dist.all_to_all_single(parts[i], part, group=group, async_op=overlaps))
    for transfer in transfers if overlaps else ():
        transfer.wait()
    inputs: dict[str, Any] = {"parts": parts.view(own_parts, ranks, share)}
    if bias is not None:
        inputs |= {"bias": bias, "first": dist.get_rank(group) * share}
    return run_graph(_graph(x.dtype, (own_parts, ranks), bias is not None), inputs)["out"]


def gathered(tensor: Tensor, dim: int, group: Any) -> Tensor:
    share = tensor.movedim(dim, 0).contiguous()
    whole = share.new_empty(dist.get_world_size(group) * share.shape[0], *share.shape[1:])
    _all_gather(whole, share, group=group)
    return whole.movedim(0, dim)


def product(
    x: Tensor, weight: Tensor, bias: Tensor | None, group: Any, own_parts: int, scatter_dim: int | None
) -> Tensor:
    """[..., K / ranks] by [N, K / ranks]: all of the result, or this rank's share along `scatter_dim`."""
    if scatter_dim is not None:
        x = x.movedim(scatter_dim, 0)
    rows = as_rows(x)
    share, shape = _share(rows, weight, bias, group, own_parts), (*x.shape[:-1], weight.shape[0])
    if scatter_dim is None:
        return gathered(share, 0, group)[: rows.shape[0] * weight.shape[0]].view(shape)
    return share.view(shape[0] // dist.get_world_size(group), *shape[1:]).movedim(0, scatter_dim).contiguous()
