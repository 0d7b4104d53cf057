"""Runs one call of attention, on whichever kind of tensor it is given."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

from samebits.torch import _autograd, _dtensor, _options
from samebits.torch._attention_graph import HOST, ZERO, attention_graph
from samebits.torch._block_mask import Mask, read_mask
from samebits.torch._dropout import draw_seed
from samebits.torch._graph import FP8_NAMES
from samebits.torch._launch import Job
from samebits.torch._mode_stack import lifted
from samebits.torch._mods import Mod, Mods, takes_mods
from samebits.torch._replay import replayed

_FLOATS = torch.bfloat16, torch.float16, torch.float32
# Between these, a scale that is an input gives the bits of one that is compiled in.
_LEAST_SCALE, _GREATEST_SCALE = 2.0**-20, 2.0**20


@lifted
def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Mod | None = None,
    block_mask: BlockMask | Mod | None = None,
    scale: float | Tensor | None = None,
    sinks: Tensor | None = None,
    with_lse: bool = True,
    dropout_p: float = 0.0,
) -> Sequence[Tensor]:
    """Out and, if wanted, lse, for dense tensors, DTensors or jagged nested tensors."""
    check_operands(query, key, value)
    mask = read_mask(block_mask, query, key)
    if scale is not None and isinstance(scale, Tensor):
        score_mod, scale = _scaling_first(score_mod, scale), 1.0
    if query.is_nested or key.is_nested or value.is_nested:
        return _attend_jagged(query, key, value, score_mod, mask, scale, sinks, dropout_p)[: 1 + with_lse]
    if _dtensor.is_among(query, key, value):
        if dropout_p:
            raise NotImplementedError("samebits has no dropout on DTensors, whose ranks share no generator")
        shard = _dtensor.Shard(query, key, value, mask)
        query, key, value = shard.operands()
        score_mod, mask, sinks = shard.offset(score_mod), shard.mask(), shard.by_head(sinks)
        parts = _attend_local(
            query, key, value, score_mod, mask, scale, sinks, 0.0, with_lse, (), shard.query
        )
        return [shard.join(each) for each in parts]
    return _attend_local(query, key, value, score_mod, mask, scale, sinks, dropout_p, with_lse, (), None)


def autocast(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    device = "cuda" if query.is_cuda else "cpu"
    if not torch.is_autocast_enabled(device) or query.is_meta:
        return query, key, value
    dtype = torch.get_autocast_dtype(device)
    return (
        (query.to(dtype), key, value)
        if key.dtype in FP8_NAMES
        else (query.to(dtype), key.to(dtype), value.to(dtype))
    )


def check_operands(query: Tensor, key: Tensor, value: Tensor) -> None:
    if not query.ndim == key.ndim == value.ndim == 4:
        raise NotImplementedError("query, key and value must be [batch, heads, length, head size]")
    if query.dtype not in _FLOATS or not (
        query.dtype == key.dtype == value.dtype or (key.dtype in FP8_NAMES and value.dtype in FP8_NAMES)
    ):
        raise ValueError(
            "query, key and value must all be bfloat16, float16 or float32, or the last two fp8, "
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
    query: Any,
    key: Any,
    value: Any,
    score_mod: Mod | None,
    mask: Mask,
    scale: Any,
    sinks: Tensor | None,
    dropout_p: float,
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
    q, k, v = [each.values().transpose(0, 1) for each in (query, key, value)]
    starts = query.offsets().int(), key.offsets().int()
    out, lse = _attend_local(q, k, v, score_mod, mask, scale, sinks, dropout_p, True, starts, None)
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
    dropout_p: float,
    with_lse: bool,
    starts: tuple[Tensor, ...],
    sharded: Tensor | None,
) -> Sequence[Tensor]:
    mask_mod, block_size, lists, origin = mask
    seed = draw_seed(dropout_p, query.device) if dropout_p else None
    rest = key, value, scale, sinks, dropout_p, seed, with_lse, block_size, lists, origin, starts, sharded
    results: Sequence[Tensor] = _attend_traced(score_mod, mask_mod, query, (*rest, _options.for_call()))
    return results


@takes_mods
def _attend_traced(mods: Mods, *arguments: Any) -> tuple[Tensor, ...]:
    return tuple(replayed(_launch, mods, *arguments))


def _launch(
    mods: Mods,
    captured: list[Any],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float | str | None,
    sinks: Tensor | None,
    dropout_p: float,
    seed: Tensor | None,
    with_lse: bool,
    block_size: tuple[int, ...],
    lists: tuple[Tensor, ...],
    origin: Tensor | int | None,
    starts: tuple[Tensor, ...],
    sharded: Tensor | None,
    options: str,
) -> Sequence[Tensor]:
    """`starts` are the cu_seqlens of packed sequences. `sharded` is the DTensor that `query` is a part of."""
    tensors = [query, key, value, *lists, *starts]
    integers: list[int] = []
    floats: list[float] = []
    if sinks is not None:
        tensors.append(sinks.float())
    if scale is not None:
        scale = float(scale)
        if _LEAST_SCALE < scale < _GREATEST_SCALE:
            floats, scale = [scale], HOST
        elif not math.isfinite(scale):
            raise ValueError(f"scale must be finite, not {scale}")
    if seed is not None:
        tensors.append(seed)
        floats.append(float(dropout_p))
    origin_form: str | int | None
    if origin is None:
        origin_form = None
    elif isinstance(origin, Tensor):
        tensors.append(origin)
        origin_form = origin.ndim
    else:
        integers, origin_form = ([], ZERO) if origin == 0 else ([origin], HOST)
    for each in captured:
        if isinstance(each, Tensor):
            tensors.append(each if sharded is None else _dtensor.whole(each, sharded))
        elif isinstance(each, (float, torch.SymFloat)):
            floats.append(float(each))
        else:
            integers.append(each)
    q, k, v = query.shape, key.shape, value.shape
    form = (
        mods,
        (query.dtype, key.dtype, value.dtype),
        (int(q[1]), int(q[-1]), int(k[1]), int(k[-1]), int(v[1]), int(v[-1])),
        None if starts else "B" if k[0] == q[0] else 1,
        scale,
        sinks is not None,
        seed is not None,
        with_lse,
        (int(block_size[0]), int(block_size[1]), len(lists), bool(lists[0].shape[1] != 1)) if lists else None,
        origin_form,
    )
    return _autograd.run(Job(attention_graph(*form), options, integers, floats), tensors)
