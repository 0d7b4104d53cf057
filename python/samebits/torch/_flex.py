from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as pytorch
from torch.nn.attention.flex_attention import BlockMask

from samebits.torch._attention import attend, autocast
from samebits.torch._mods import Mod

# Scaled by this, a row's log-sum-exp is its maximum, to well within f32's rounding.
_SHARPNESS = 2.0**40
# With these, PyTorch's kernels compute something else. Other kernel options only tune them.
_OVERRIDES = "SM_SCALE", "GQA_SHARED_HEADS", "HAS_FULL_BLOCKS", "SPARSE_Q_BLOCK_SIZE", "SPARSE_KV_BLOCK_SIZE"


class _AuxRequest(NamedTuple):
    lse: bool = False
    max_scores: bool = False


class _AuxOutput(NamedTuple):
    lse: Tensor | None = None
    max_scores: Tensor | None = None


# PyTorch has these from 2.9.
AuxRequest: Any = getattr(pytorch, "AuxRequest", _AuxRequest)
AuxOutput: Any = getattr(pytorch, "AuxOutput", _AuxOutput)


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Mod | None = None,
    block_mask: BlockMask | None = None,
    scale: float | Tensor | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Mapping[str, Any] | None = None,
    *,
    return_aux: Any = None,
) -> Any:
    """`torch.nn.attention.flex_attention.flex_attention`, with results that repeat bit for bit.

    `kernel_options` that tune PyTorch's kernels have no effect. `max_scores` costs a second pass.
    """
    if return_lse and return_aux is not None:
        raise ValueError("give return_lse or return_aux, not both")
    if block_mask is not None and not isinstance(block_mask, BlockMask):
        raise TypeError(f"block_mask must be a BlockMask, not {type(block_mask).__name__}; see mask_from_mod")
    for name in kernel_options or ():
        if name.removeprefix("fwd_").removeprefix("bwd_") in _OVERRIDES:
            raise ValueError(
                f"samebits cannot honour the kernel option '{name}', which overrides an argument"
            )
    if not enable_gqa and query.ndim == key.ndim == 4 and query.shape[1] != key.shape[1]:
        raise ValueError(
            f"query has {query.shape[1]} heads and key {key.shape[1]}; for grouped heads, set enable_gqa=True"
        )
    query, key, value = autocast(query, key, value)
    if return_aux is None and not return_lse:
        return attend(query, key, value, score_mod, block_mask, scale, None, False)[0]
    out, lse = attend(query, key, value, score_mod, block_mask, scale)
    if return_aux is None:
        return out, lse

    def sharpened(score: Tensor, b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Any:
        return (score if score_mod is None else score_mod(score, b, h, q_idx, kv_idx)).float() * _SHARPNESS

    max_scores = None
    if return_aux.max_scores:
        with torch.no_grad():
            sharp = attend(query, key, value, sharpened, block_mask, scale)[1] / _SHARPNESS
            # Long before sharpening overflows, the lse itself has rounded to the maximum.
            max_scores = torch.where(lse.abs() > _SHARPNESS, lse, sharp)
    return out, AuxOutput(lse=lse if return_aux.lse else None, max_scores=max_scores)
