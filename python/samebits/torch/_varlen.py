"""PyTorch's attention on packed sequences."""

from typing import Any

import torch
from torch import Tensor

from samebits.torch._flash_layouts import Scores, Window, attend, check_rank, flash_lse


def varlen_attn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seq_q: Tensor,
    cu_seq_k: Tensor | None,
    max_q: int,
    max_k: int,
    *,
    return_aux: Any = None,
    scale: float | None = None,
    window_size: Window = (-1, -1),
    enable_gqa: bool | None = None,
    seqused_k: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,
) -> Any:
    """`torch.nn.attention.varlen.varlen_attn`, with the bits of `flex_attention`.

    `num_splits` has no effect: the keys are cut in the same places for every call.
    """
    check_rank("query", query, 3)
    check_rank("key", key, 3 if block_table is None else 4)
    # Versions of PyTorch that have no `enable_gqa` group heads unasked.
    if enable_gqa is False and query.shape[1] != key.shape[-2]:
        raise ValueError(
            f"query has {query.shape[1]} heads and key {key.shape[-2]}; to group them, set enable_gqa=True"
        )
    if block_table is None and cu_seq_k is not None and seqused_k is not None:
        # Each key is a page.
        block_table = cu_seq_k[:-1, None] + torch.arange(max_k, dtype=torch.int32, device=key.device)
        key, value = key.unsqueeze(1), value.unsqueeze(1)
    if block_table is not None and seqused_k is not None:
        tables = {"cu_seqlens_q": cu_seq_q, "block_table": block_table, "seqlens_k": seqused_k}
    elif block_table is None and cu_seq_k is not None:
        tables = {"cu_seqlens_q": cu_seq_q, "cu_seqlens_k": cu_seq_k}
    else:
        raise ValueError("give cu_seq_k, or block_table with seqused_k")
    out, lse = attend(query, key, value, tables, Scores(scale, False, window_size, 0.0, None))
    return (out, flash_lse(lse)) if return_aux is not None and return_aux.lse else out
