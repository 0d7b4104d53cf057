"""Turns one call of attention into a graph, and runs it."""

import functools
import json
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

from samebits.torch import _autograd, _dtensor, _options
from samebits.torch._block_mask import Mask, as_mod, read_mask
from samebits.torch._graph import DTYPE_NAMES, Signature, signature_of
from samebits.torch._launch import Job
from samebits.torch._mods import Mod, Mods, takes_mods

_FLOATS = torch.bfloat16, torch.float16, torch.float32
_LISTS = "counts", "indices", "full_counts", "full_indices"


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Mod | None = None,
    block_mask: BlockMask | Mod | None = None,
    scale: float | Tensor | None = None,
    sinks: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Out and lse, for dense tensors, DTensors or jagged nested tensors."""
    _check(query, key, value)
    mask = read_mask(block_mask, query, key)
    if isinstance(scale, Tensor):
        score_mod, scale = _scaling_first(score_mod, scale), 1.0
    if query.is_nested or key.is_nested or value.is_nested:
        return _attend_jagged(query, key, value, score_mod, mask, scale, sinks)
    if _dtensor.is_among(query, key, value):
        shard = _dtensor.Shard(query, key, value, mask)
        mods = shard.offset(score_mod), shard.mask()
        out, lse = _attend_local(*shard.operands(), *mods, scale, shard.by_head(sinks), (), shard.query)
        return shard.join(out), shard.join(lse)
    return _attend_local(query, key, value, score_mod, mask, scale, sinks, (), None)


def _check(query: Tensor, key: Tensor, value: Tensor) -> None:
    if not query.ndim == key.ndim == value.ndim == 4:
        raise NotImplementedError("query, key and value must be [batch, heads, length, head size]")
    if not query.dtype == key.dtype == value.dtype or query.dtype not in _FLOATS:
        raise ValueError(
            "query, key and value must all be bfloat16, float16 or float32, "
            f"not {query.dtype}, {key.dtype} and {value.dtype}"
        )
    if not query.device == key.device == value.device:
        raise ValueError(f"query, key and value are on {query.device}, {key.device} and {value.device}")


def _scaling_first(score_mod: Mod | None, scale: Tensor) -> Mod:
    """As a captured tensor, the scale gets its gradient, and is not read by the host."""
    if scale.numel() != 1:
        raise ValueError(f"scale must be one number, not a tensor of shape {list(scale.shape)}")
    factor = scale.reshape(()).float()

    def scaled(score: Tensor, b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Any:
        return score * factor if score_mod is None else score_mod(score * factor, b, h, q_idx, kv_idx)

    return scaled


def _attend_jagged(
    query: Any, key: Any, value: Any, score_mod: Mod | None, mask: Mask, scale: Any, sinks: Tensor | None
) -> tuple[Tensor, Tensor]:
    """A jagged tensor's values and offsets are packed sequences."""
    for each in query, key, value:
        if each.layout != torch.jagged or each._ragged_idx != 2 or each.lengths() is not None:
            raise ValueError(
                "if one is nested, query, key and value must all have the layout torch.jagged, be ragged in "
                "their third axis, and have no gaps between sequences"
            )
    if key.shape[2] != value.shape[2]:
        raise ValueError("a nested key and value must share one tensor of offsets")
    packed = [each.values().transpose(0, 1) for each in (query, key, value)]
    starts = query.offsets().int(), key.offsets().int()
    out, lse = _attend_local(packed[0], packed[1], packed[2], score_mod, mask, scale, sinks, starts, None)
    nested = functools.partial(torch.nested.nested_tensor_from_jagged, offsets=query.offsets())
    return nested(out).transpose(1, 2), nested(lse.t()).transpose(1, 2)


def _attend_local(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Mod | None,
    mask: Mask,
    scale: float | None,
    sinks: Tensor | None,
    starts: tuple[Tensor, ...],
    sharded: Tensor | None,
) -> tuple[Tensor, Tensor]:
    mask = as_mod(mask, key)
    rest = scale, sinks, mask.block_size, mask.lists, starts, sharded, _options.for_call()
    out, lse = _attend_traced(score_mod, mask.mod, query, key, value, *rest)
    return out, lse


@takes_mods
def _attend_traced(
    mods: Mods,
    captured: list[Any],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float | None,
    sinks: Tensor | None,
    block_size: tuple[int, ...],
    lists: tuple[Tensor, ...],
    starts: tuple[Tensor, ...],
    sharded: Tensor | None,
    options: str,
) -> tuple[Tensor, ...]:
    """`starts` are the cu_seqlens of packed sequences. `sharded` is the DTensor that `query` is a part of."""
    tensors, integers, floats = [query, key, value, *lists, *starts], [], []
    if sinks is not None:
        tensors.append(sinks.float())
    stated: float | str | None = None if scale is None else float(scale)
    for each in captured:
        if isinstance(each, Tensor):
            tensors.append(each if sharded is None else _dtensor.whole(each, sharded))
        elif isinstance(each, float | torch.SymFloat):
            floats.append(float(each))
        else:
            integers.append(each)
    q, k, v = query.shape, key.shape, value.shape
    sizes = int(q[1]), int(q[-1]), int(k[1]), int(k[-1]), int(v[1]), int(v[-1])
    key_batch = None if starts else "B" if k[0] == q[0] else 1
    by_head = tuple([bool(each.size(1) != 1) for each in lists])
    signature = _signature(
        mods, query.dtype, sizes, key_batch, stated, sinks is not None, block_size, by_head
    )
    return tuple(_autograd.run(Job(signature, options, integers, floats), tensors))


@functools.lru_cache(maxsize=1024)
def _signature(
    mods: Mods,
    dtype: torch.dtype,
    sizes: tuple[int, ...],
    key_batch: str | int | None,
    scale: float | str | None,
    has_sinks: bool,
    block_size: tuple[int, ...],
    lists_by_head: tuple[bool, ...],
) -> Signature:
    """Only head counts, head sizes, types and what the mods do are compiled in. Packed keys have no batch."""
    inputs: dict[str, Any] = {}
    node: dict[str, Any] = {"op": "attention", "out": "out", "lse": "lse", **mods.node}

    def declare(name: str, dtype: str, *shape: str | int, **more: bool) -> str:
        inputs[name] = {"dtype": dtype, "shape": shape, **more}
        return name

    operands = ("query", "B", "Lq"), ("key", key_batch, "Lkv"), ("value", key_batch, "Lkv")
    for (name, batch, length), heads, size in zip(operands, sizes[::2], sizes[1::2], strict=True):
        shape = (length, heads, size) if batch is None or key_batch is None else (batch, heads, length, size)
        node[name] = declare(name, DTYPE_NAMES[dtype], *shape)
    if lists_by_head:
        node["blocks"] = {"size": block_size}
    for role, by_head in zip(_LISTS, lists_by_head, strict=False):
        axes: list[str | int] = [f"_{role}_{axis}" for axis in range(4 if role.endswith("indices") else 3)]
        # Grouped heads share tiles only if they are known to share lists.
        axes[1] = axes[1] if by_head else 1
        node["blocks"][role] = declare(f"_{role}", "i32", *axes)
    for role in ("cu_seqlens_q", "cu_seqlens_kv") if key_batch is None else ():
        node[role] = declare(f"_{role}", "i32", "_starts")
    if has_sinks:
        node["sinks"] = declare("_sinks", "f32", sizes[0])
    if scale is not None:
        node["scale"] = declare(scale, "f32", host=True) if isinstance(scale, str) else scale
    graph = {"version": 1, "inputs": inputs | mods.inputs, "nodes": [node], "outputs": ["out", "lse"]}
    return signature_of(json.dumps(graph))
