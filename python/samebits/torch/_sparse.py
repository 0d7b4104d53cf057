"""Attention in which each query lists the keys that it reads."""

import functools
import json
import math
import re
from typing import Any

import torch
from torch import Tensor

from samebits.torch import _autograd, _dtensor, _options
from samebits.torch._attention import autocast, check_operands
from samebits.torch._attention_graph import attention_graph
from samebits.torch._graph import Signature, signature_of
from samebits.torch._launch import Job
from samebits.torch._mode_stack import lifted
from samebits.torch._mods import Mod, Mods, takes_mods


def sparse_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    indices: Tensor,
    *,
    block_size: int = 1,
    score_mod: Mod | None = None,
    mask_mod: Mod | None = None,
    scale: float | None = None,
    sinks: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """Attention over the keys in `indices`, which is [batch, heads, queries, entries].

    Its heads divide the query's. Entry n names the `block_size` keys from `n * block_size` on, and a negative
    one names none. The other arguments are as for `flex_attention`, and heads may always be grouped.
    """
    results = _attend(*autocast(query, key, value), indices, block_size, score_mod, mask_mod, scale, sinks)
    return results if return_lse else results[0]


@lifted
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    indices: Tensor,
    block_size: int,
    score_mod: Mod | None,
    mask_mod: Mod | None,
    scale: float | None,
    sinks: Tensor | None,
) -> tuple[Tensor, ...]:
    check_operands(query, key, value)
    if query.is_nested or key.is_nested or value.is_nested or _dtensor.is_among(query, key, value):
        raise NotImplementedError(
            "sparse_attention takes no nested tensors or DTensors; for packed or paged keys, use run_graph"
        )
    if indices.ndim != 4 or indices.dtype not in (torch.int32, torch.int64):
        raise ValueError(
            "indices must be int32 or int64, as [batch, heads, queries, entries], "
            f"not {indices.dtype} {list(indices.shape)}"
        )
    if isinstance(scale, Tensor):
        raise TypeError("scale must be a number; to learn one, multiply by it in score_mod")
    if indices.dtype == torch.int64:
        # Cut short, a huge index might name a key.
        indices = indices.clamp(-1, 2**31 - 1).int()
    rest = key, value, indices, block_size, scale, sinks, _options.for_call()
    results: tuple[Tensor, ...] = _attend_traced(score_mod, mask_mod, query, rest)
    return results


@takes_mods
def _attend_traced(
    mods: Mods,
    captured: list[Any],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    indices: Tensor,
    block_size: int,
    scale: float | None,
    sinks: Tensor | None,
    options: str,
) -> tuple[Tensor, ...]:
    if scale is not None and not math.isfinite(scale := float(scale)):
        raise ValueError(f"scale must be finite, not {scale}")
    tensors = [query, key, value] + ([] if sinks is None else [sinks.float()])
    tensors += [each for each in captured if isinstance(each, Tensor)]
    floats = [float(each) for each in captured if isinstance(each, (float, torch.SymFloat))]
    integers = [each for each in captured if not isinstance(each, (Tensor, float, torch.SymFloat))]
    try:
        unlisted = attention_graph(
            mods,
            (query.dtype, key.dtype, value.dtype),
            tuple(int(each.shape[axis]) for each in (query, key, value) for axis in (1, -1)),
            "B" if key.shape[0] == query.shape[0] else 1,
            scale,
            has_sinks=sinks is not None,
            has_dropout=False,
            with_lse=True,
            blocks=None,
            origin=None,
        )
        job = Job(_with_lists(unlisted, int(indices.shape[1]), int(block_size)), options, integers, floats)
        return tuple(_autograd.run(job, [*tensors, indices]))
    except ValueError as error:
        # The place is in a text that the caller never wrote.
        error.args = (re.sub(r"^graph:\d+:\d+: ", "", str(error)),)
        raise


@functools.lru_cache(maxsize=1024)
def _with_lists(unlisted: Signature, heads: int, block_size: int) -> Signature:
    """The lists are its last input."""
    graph = unlisted.graph
    lists = {"_indices": {"dtype": "i32", "shape": ["B", heads, "Lq", "_entries"]}}
    node = graph["nodes"][0] | {"key_indices": "_indices", "key_block": block_size}
    return signature_of(json.dumps(graph | {"inputs": graph["inputs"] | lists, "nodes": [node]}))
