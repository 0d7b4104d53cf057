"""Sums over data-parallel ranks whose bits are the same for any split into replicas and shards."""

import functools
import json
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor, Partial, Replicate

from samebits.torch._graph import DTYPE_NAMES
from samebits.torch._run_graph import run_graph
from samebits.torch.parallel._exchange import gathered

_EXPONENTS, _FRACTION_BITS, _BIAS = 256, 23, 127


def _share_of_sum(whole: Tensor, group: Any) -> Tensor:
    """Neighbours first. A replica's shards are neighbours, so HSDP's two steps make the same tree."""
    received = torch.empty_like(whole)
    dist.all_to_all_single(received, whole, group=group)
    terms = received.view(dist.get_world_size(group), -1)
    step = 1
    while step < len(terms):
        terms[: -step : 2 * step] += terms[step :: 2 * step]
        step *= 2
    return terms[0]


class _Collective:
    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(*size, dtype=dtype, device=device)


class ReduceScatter(_Collective):
    def __call__(self, output_tensor: Tensor, input_tensor: Tensor, group: Any, op: Any) -> None:
        output_tensor.copy_(_share_of_sum(input_tensor, group))


class AllReduce(_Collective):
    def __call__(self, tensor: Tensor, group: Any, op: Any) -> None:
        padded = torch.nn.functional.pad(tensor, (0, -len(tensor) % dist.get_world_size(group)))
        tensor.copy_(gathered(_share_of_sum(padded, group), 0, group)[: len(tensor)])


def order_sums(model: torch.nn.Module) -> None:
    """For each module that `fully_shard` was given."""
    sharded: list[Any] = [each for each in model.modules() if isinstance(each, FSDPModule)]
    for module in sharded:
        # FSDP then asks for plain sums, and scales them itself.
        module.set_force_sum_reduction_for_comms(True)
        module.set_custom_reduce_scatter(ReduceScatter())
        groups = module._get_fsdp_state()._fsdp_param_groups
        if any(getattr(each.mesh_info, "replicate_mesh_dim", None) is not None for each in groups):
            module.set_custom_all_reduce(AllReduce())


@functools.cache
def _squares_graph(dtype: torch.dtype) -> str:
    inputs = {"x": {"dtype": DTYPE_NAMES[dtype], "shape": ["M", "N"]}}
    node = {
        "op": "reduce",
        "kind": "sum",
        "out": "out",
        "shape": ["M"],
        "over": "N",
        "expr": "x[i0, i1] ** 2",
    }
    return json.dumps({"version": 1, "inputs": inputs, "nodes": [node], "outputs": ["out"]})


def _squares_by_exponent(tensors: list[Tensor]) -> Tensor:
    """Sharding leaves rows whole. Their sums of squares are added as integers, which commute."""
    matrices = [each.flatten(0, -2) if each.dim() > 1 else each.reshape(-1, 1) for each in tensors]
    squares = torch.cat([run_graph(_squares_graph(each.dtype), {"x": each})["out"] for each in matrices])
    bits = squares.view(torch.int32).long() & 0x7FFFFFFF
    exponents, fractions = bits >> _FRACTION_BITS, bits & ((1 << _FRACTION_BITS) - 1)
    significands = fractions + ((exponents > 0).long() << _FRACTION_BITS)
    return bits.new_zeros(_EXPONENTS).index_add_(0, exponents.clamp(min=1), significands)


def total_norm(gradients: Iterable[Tensor], stages: Any, device: torch.device) -> Tensor:
    """The 2-norm of all, or NaN if that is not finite. `stages` is a pipeline's process group, or None."""
    by_layout: dict[Any, list[Tensor]] = {}
    for each in gradients:
        if isinstance(each, DTensor):
            whole = [Replicate() if part.is_partial() else part for part in each.placements]
            layout = (
                each.device_mesh,
                tuple(Replicate() if part.is_replicate() else Partial() for part in whole),
            )
            by_layout.setdefault(layout, []).append(each.redistribute(placements=whole).to_local())
        else:
            by_layout.setdefault(None, []).append(each)
    sums = torch.zeros(_EXPONENTS, dtype=torch.int64, device=device)
    for layout, tensors in by_layout.items():
        own = _squares_by_exponent(tensors).to(device)
        sums += own if layout is None else DTensor.from_local(own, *layout).full_tensor()
    if stages is not None:
        dist.all_reduce(sums, group=stages)
    units = torch.exp2(torch.arange(_EXPONENTS, dtype=torch.float64, device=device) - _BIAS - _FRACTION_BITS)
    return (sums * units).sum().sqrt().float().masked_fill(sums[-1] != 0, torch.nan)
