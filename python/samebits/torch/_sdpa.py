"""PyTorch's scaled_dot_product_attention, with its masks as mods."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from samebits.torch._attention import attend, autocast
from samebits.torch._broadcast import Reader, both, check_broadcast, document_origins, reader, split_additive
from samebits.torch._mod_mask import mask_from_mod


def _causal(b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
    return q_idx >= kv_idx


def _causal_bias(bias: Tensor, queries: int, keys: int) -> Reader:
    """A `torch.nn.attention.bias.CausalBias` has no elements, only these attributes."""
    made_for, corner = (bias.seq_len_q, bias.seq_len_kv), bias.variant.name  # type: ignore[attr-defined]
    if made_for != (queries, keys):
        raise ValueError(f"attn_mask was made for the lengths {made_for}, not {(queries, keys)}")
    offset = keys - queries if corner == "LOWER_RIGHT" else 0
    return lambda b, h, q_idx, kv_idx: q_idx + offset >= kv_idx


def _share_heads(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """PyTorch lets key and value have different counts of heads."""
    if min(query.dim(), key.dim(), value.dim()) < 3:
        raise ValueError("with enable_gqa, query, key and value need an axis of heads")
    heads, key_heads, value_heads = query.shape[-3], key.shape[-3], value.shape[-3]
    if not key_heads or not value_heads or heads % key_heads or heads % value_heads:
        raise ValueError(f"key's {key_heads} heads and value's {value_heads} must divide query's {heads}")
    if key_heads == value_heads:
        return key, value
    common = math.lcm(key_heads, value_heads)
    return key.repeat_interleave(common // key_heads, -3), value.repeat_interleave(common // value_heads, -3)


def _fold(tensor: Tensor, batch: Sequence[int], heads: int | None) -> Tensor:
    """To four axes. Without `heads`, every axis but the last two joins the batch."""
    inner = (*(() if heads is None else (heads,)), *tensor.shape[-2:])
    return tensor.expand(*batch, *inner).reshape(math.prod(batch), heads or 1, *tensor.shape[-2:])


def _four_axes(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, enable_gqa: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, tuple[int, ...]]:
    """Also gives the axes of the result but its last two."""
    rank = max(query.dim(), key.dim(), value.dim())
    query, key, value = (each[(None,) * (rank - each.dim())] for each in (query, key, value))
    shapes = [each.shape[: -3 if enable_gqa else -2] for each in (query, key, value)]
    try:
        outer = (*torch.broadcast_shapes(*shapes), *(query.shape[-3:-2] if enable_gqa else ()))  # type: ignore[no-untyped-call]
    except RuntimeError:
        raise ValueError(
            f"query, key and value have shapes {[list(each.shape) for each in (query, key, value)]}, "
            "which do not broadcast; for grouped heads, set enable_gqa=True"
        ) from None
    # Heads are compiled in, so the first of three axes is taken for a batch.
    has_heads = enable_gqa or rank > 3
    batch = outer[:-1] if has_heads else outer
    heads = outer[-1] if has_heads else None
    kv_heads = max(key.shape[-3], value.shape[-3]) if has_heads else None
    if mask is not None:
        scores = (*outer, query.shape[-2], key.shape[-2])
        check_broadcast("attn_mask", mask, scores)
        mask = mask[(None,) * (rank - mask.dim())]
        shared = all(extent == 1 for extent in mask.shape[: len(batch)])
        mask = _fold(
            mask, mask.shape[: len(batch)] if shared else batch, mask.shape[-3] if has_heads else None
        )
    return _fold(query, batch, heads), _fold(key, batch, kv_heads), _fold(value, batch, kv_heads), mask, outer


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`torch.nn.functional.scaled_dot_product_attention`, with the bits of `flex_attention`."""
    if min(query.dim(), key.dim(), value.dim()) < 2:
        raise ValueError("query, key and value need at least two axes: length and head size")
    mask_mod: Reader | None = _causal if is_causal else None
    if attn_mask is not None:
        if query.is_nested:
            raise NotImplementedError("samebits takes no attn_mask with nested tensors")
        if type(attn_mask).__name__ == "CausalBias":
            mask_mod, attn_mask = (
                both(mask_mod, _causal_bias(attn_mask, query.shape[-2], key.shape[-2])),
                None,
            )
        elif attn_mask.is_floating_point() and torch.is_autocast_enabled(query.device.type):
            attn_mask = attn_mask.to(torch.get_autocast_dtype(query.device.type))
        elif attn_mask.dtype not in (torch.bool, torch.float32, query.dtype):
            raise ValueError(f"attn_mask must be bool, float32 or {query.dtype}, not {attn_mask.dtype}")
    if enable_gqa:
        key, value = _share_heads(query, key, value)
    outer = None
    if not (
        query.dim() == key.dim() == value.dim() == 4
        and query.shape[0] == key.shape[0] == value.shape[0]
        and (enable_gqa or query.shape[1] == key.shape[1] == value.shape[1])
    ):
        query, key, value, attn_mask, outer = _four_axes(query, key, value, attn_mask, enable_gqa)

    score_mod, origin = None, None
    if attn_mask is not None:
        shape = (*query.shape[:3], key.shape[2])
        if attn_mask.dtype == torch.bool:
            mask_mod = both(mask_mod, reader("attn_mask", attn_mask, shape))
        else:
            kept, bias = split_additive("attn_mask", attn_mask, shape)
            mask_mod = both(mask_mod, kept)

            def score_mod(score: Tensor, b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
                return score + bias(b, h, q_idx, kv_idx)

        origin = document_origins(attn_mask, shape)

    block_mask = None if mask_mod is None else mask_from_mod(mask_mod, origin)
    out = attend(*autocast(query, key, value), score_mod, block_mask, scale, None, False, dropout_p)[0]
    return out if outer is None else out.reshape(*outer, *out.shape[2:])
