"""Attention over a cache of keys and values, which it can extend first."""

from typing import Any

import torch
from torch import Tensor

from samebits.torch._flash_layouts import Scores, Window, attend, check_rank, flash_lse


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, interleaved: bool) -> Tensor:
    """Turns the first pairs of each head, in f32. A position beyond the tables gives NaN."""
    pairs, rows = cos.shape[1], positions.clamp(0, len(cos) - 1)
    c = cos[rows].float().masked_fill((rows != positions).unsqueeze(2), torch.nan).unsqueeze(2)
    s = sin[rows].float().unsqueeze(2)
    axis, grouping = (4, (pairs, 2)) if interleaved else (3, (2, pairs))
    first, second = torch.unflatten(x[..., : 2 * pairs].float(), 3, grouping).unbind(axis)
    turned = torch.stack([first * c - second * s, first * s + second * c], axis)
    return torch.cat([turned.flatten(3).to(x.dtype), x[..., 2 * pairs :]], 3)


def _append(
    caches: tuple[Tensor, Tensor], new: tuple[Tensor, Tensor], table: Tensor, positions: Tensor
) -> None:
    """Changes nothing if any position has no slot. The attention that follows reports that."""
    page_count, page_size = caches[0].shape[:2]
    if not page_count * page_size * table.shape[1]:
        return
    inside = positions.clamp(0, table.shape[1] * page_size - 1)
    listed = table.gather(1, inside // page_size)
    pages, slots = listed.clamp(0, page_count - 1), inside % page_size
    fits = ((inside == positions) & (pages == listed)).all()
    for cache, rows in zip(caches, new, strict=True):
        cache[pages, slots] = torch.where(fits, rows, cache[pages, slots])


def _check(name: str, tensor: Tensor, dtype: torch.dtype, *shape: int) -> None:
    if tensor.dtype != dtype or tensor.shape != shape:
        raise ValueError(f"{name} must be {dtype} {list(shape)}, not {tensor.dtype} {list(tensor.shape)}")


@torch.no_grad()
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes `k` and `v` into the caches at `cache_seqlens`, then attends. There is no backward pass.

    `num_splits` has no effect: the keys are cut in the same places for every call.
    """
    for name, tensor in ("q", q), ("k_cache", k_cache), ("v_cache", v_cache):
        check_rank(name, tensor, 4)
    batch = q.shape[0]
    _check("v_cache", v_cache, q.dtype, *k_cache.shape[:3], v_cache.shape[3])
    _check("k_cache", k_cache, q.dtype, *k_cache.shape[:3], q.shape[3])
    # A cache without pages is one whose rows are the pages.
    if cache_batch_idx is not None:
        if block_table is not None:
            raise ValueError("give cache_batch_idx or block_table, not both")
        _check("cache_batch_idx", cache_batch_idx, torch.int32, batch)
        block_table = cache_batch_idx.unsqueeze(1)
    elif block_table is None:
        if k_cache.shape[0] < batch:
            raise ValueError(f"q has {batch} sequences, and k_cache only {k_cache.shape[0]}")
        block_table = torch.arange(batch, dtype=torch.int32, device=q.device).unsqueeze(1)
    _check("block_table", block_table, torch.int32, batch, block_table.shape[-1])
    lengths = block_table.shape[1] * k_cache.shape[1] if cache_seqlens is None else cache_seqlens
    if not isinstance(lengths, Tensor):
        lengths = block_table.new_full((batch,), lengths)
    _check("cache_seqlens", lengths, torch.int32, batch)
    tables = {"block_table": block_table}
    if cache_leftpad is not None:
        _check("cache_leftpad", cache_leftpad, torch.int32, batch)
        tables["cache_leftpad"] = cache_leftpad

    if k is not None and v is not None and cache_seqlens is not None:
        check_rank("k", k, 4)
        _check("k", k, q.dtype, batch, k.shape[1], *k_cache.shape[2:])
        _check("v", v, q.dtype, batch, k.shape[1], *v_cache.shape[2:])
        starts = lengths.long().unsqueeze(1)
        positions = starts + torch.arange(k.shape[1], device=q.device)
        if rotary_cos is not None and rotary_sin is not None:
            capacity = block_table.shape[1] * k_cache.shape[1]
            check_rank("rotary_cos", rotary_cos, 2)
            _check("rotary_sin", rotary_sin, rotary_cos.dtype, *rotary_cos.shape)
            if len(rotary_cos) < capacity or 2 * rotary_cos.shape[1] > q.shape[3]:
                raise ValueError(
                    f"rotary_cos has shape {list(rotary_cos.shape)}, and needs a row for each of the cache's "
                    f"{capacity} positions, and at most {q.shape[3] // 2} columns"
                )
            # Queries that see the same keys are all at one position.
            ordered = causal or window_size[0] >= 0 or window_size[1] >= 0
            of_queries = starts + torch.arange(q.shape[1], device=q.device) if ordered else starts
            q = _rotate(q, rotary_cos, rotary_sin, of_queries, rotary_interleaved)
            k = _rotate(k, rotary_cos, rotary_sin, positions, rotary_interleaved)
        elif rotary_cos is not None or rotary_sin is not None:
            raise ValueError("rotary_cos and rotary_sin must be given together")
        _append((k_cache, v_cache), (k, v), block_table, positions)
        lengths = torch.where(lengths < 0, lengths, lengths + k.shape[1])
    elif k is not None or v is not None or rotary_cos is not None or rotary_sin is not None:
        raise ValueError(
            "k, v and cache_seqlens must be given together, and rotary_cos and rotary_sin need them"
        )
    scores = Scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    out, lse = attend(q, k_cache, v_cache, tables | {"cache_seqlens": lengths}, scores)
    return (out, flash_lse(lse)) if return_softmax_lse else out
