from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import AuxOutput, AuxRequest, BlockMask

from samebits.torch._attention import Mod, attend
from samebits.torch._block_mask import mask_mod_of
from samebits.torch._dynamo import attend_while_compiling

# Scaled by this, a row's log-sum-exp is its maximum, to well within f32's rounding.
_SHARPNESS = 2.0**40


def _check(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> None:
    if not query.dim() == key.dim() == value.dim() == 4:
        raise NotImplementedError("query, key and value must be [batch, heads, length, head size]")
    if not query.dtype == key.dtype == value.dtype or query.dtype not in (
        torch.bfloat16,
        torch.float16,
        torch.float32,
    ):
        raise ValueError(
            "query, key and value must all be bfloat16, float16 or float32, "
            f"not {query.dtype}, {key.dtype} and {value.dtype}"
        )
    if not query.device == key.device == value.device:
        raise ValueError(f"query, key and value are on {query.device}, {key.device} and {value.device}")
    if not enable_gqa and query.shape[1] != key.shape[1]:
        raise ValueError(
            f"query has {query.shape[1]} heads and key {key.shape[1]}; for grouped heads, set enable_gqa=True"
        )


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Mod | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Mapping[str, Any] | None = None,
    *,
    return_aux: AuxRequest | None = None,
) -> Any:
    """`torch.nn.attention.flex_attention.flex_attention`, with results that repeat bit for bit.

    `kernel_options` tunes Triton's kernels, and is ignored. `max_scores` costs a second pass.
    """
    if return_lse and return_aux is not None:
        raise ValueError("give return_lse or return_aux, not both")
    if torch.is_autocast_enabled(query.device.type):
        dtype = torch.get_autocast_dtype(query.device.type)
        query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)
    _check(query, key, value, enable_gqa)
    mask_mod = None if block_mask is None else mask_mod_of(block_mask, query, key)
    run = attend_while_compiling if torch.compiler.is_dynamo_compiling() else attend
    out, lse = run(query, key, value, score_mod, mask_mod, scale)
    if return_aux is None:
        return (out, lse) if return_lse else out

    def sharpened(score: Tensor, b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Any:
        return (score if score_mod is None else score_mod(score, b, h, q_idx, kv_idx)) * _SHARPNESS

    max_scores = None
    if return_aux.max_scores:
        with torch.no_grad():
            max_scores = run(query, key, value, sharpened, mask_mod, scale)[1] / _SHARPNESS
    return out, AuxOutput(lse=lse if return_aux.lse else None, max_scores=max_scores)
