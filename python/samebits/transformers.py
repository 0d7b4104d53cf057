"""Importing this module registers `attn_implementation="samebits"` with Hugging Face Transformers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import AuxRequest, BlockMask
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import causal_mask_function, prepare_padding_mask

from samebits.torch import flex_attention, mask_from_mod


def _make_mask(
    *,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = causal_mask_function,
    attention_mask: Tensor | None = None,
    device: torch.device | str = "cpu",
    **_: Any,
) -> BlockMask:
    padding = prepare_padding_mask(attention_mask, kv_length, kv_offset)
    # As tensors, the offsets can move with each decoded token and share one kernel. As copies, they stay
    # put when a static cache advances its own.
    first_query = torch.as_tensor(q_offset, device=device).clone()
    first_key = torch.as_tensor(kv_offset, device=device).clone()

    def mask_mod(b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
        kept: Tensor = mask_function(b, h, q_idx + first_query, kv_idx + first_key)
        return kept if padding is None else kept & (padding[b, kv_idx + first_key] != 0)

    return mask_from_mod(mask_mod)


def _bottom_right_causal(query: Tensor, key: Tensor) -> BlockMask:
    offset = torch.tensor(key.shape[2] - query.shape[2], device=query.device)
    return mask_from_mod(lambda b, h, q_idx, kv_idx: q_idx + offset >= kv_idx)


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: BlockMask | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    is_causal: bool | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    if dropout:
        raise ValueError("samebits has no attention dropout: set it to 0 in the model's configuration")
    biases = [] if position_bias is None else [position_bias]
    block_mask = None
    if isinstance(attention_mask, BlockMask):
        block_mask = attention_mask
    elif attention_mask is not None and attention_mask.dtype == torch.bool:
        block_mask = mask_from_mod(_reader(attention_mask))
    elif attention_mask is not None:
        biases.append(attention_mask)
    elif getattr(module, "is_causal", False) if is_causal is None else is_causal:
        block_mask = _bottom_right_causal(query, key)

    def score_mod(score: Tensor, b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
        if softcap is not None:
            score = softcap * torch.tanh(score / softcap)
        for bias in biases:
            score = score + _reader(bias)(b, h, q_idx, kv_idx)
        return score

    out, aux = flex_attention(
        query, key, value, score_mod, block_mask, scaling, enable_gqa=True, return_aux=AuxRequest(lse=True)
    )
    if s_aux is not None:
        out = (out * torch.sigmoid(aux.lse - s_aux.view(1, -1, 1)).unsqueeze(-1)).to(out.dtype)
    return out.transpose(1, 2).contiguous(), None


def _reader(tensor: Tensor) -> Callable[..., Tensor]:
    """Reads a tensor that broadcasts to [batch, heads, queries, keys]."""

    def read(b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
        indices = zip(tensor.shape[:3], (b, h, q_idx), strict=True)
        return tensor[(*(0 if extent == 1 else index for extent, index in indices), kv_idx)]

    return read


AttentionInterface.register("samebits", _attend)
AttentionMaskInterface.register("samebits", _make_mask)
