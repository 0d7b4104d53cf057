"""The functions with a backward pass.

Results repeat whatever `deterministic` says, and the kernels have no need of the longest sequence's length.
"""

from typing import Any

from torch import Tensor

from samebits.torch._flash_layouts import Scores, Window, attend, check_rank, flash_lse


def _run(
    q: Tensor, k: Tensor, v: Tensor, tables: dict[str, Tensor], scores: Scores, dropout_p: float, probs: bool
) -> Any:
    if dropout_p and probs:
        raise NotImplementedError("samebits stores no weights, so it has no return_attn_probs with dropout")
    out, lse = attend(q, k, v, tables, scores._replace(dropout_p=dropout_p) if dropout_p else scores)
    # Without dropout, FlashAttention's probabilities are empty too.
    return (out, flash_lse(lse), out.new_empty(0)) if probs else out


def _unpack(name: str, packed: Tensor, rank: int) -> tuple[Tensor, ...]:
    check_rank(name, packed, rank)
    if packed.shape[-3] != len(name):
        raise ValueError(f"{name} has shape {list(packed.shape)}, and needs {len(name)} before its heads")
    return packed.unbind(-3)


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Each tensor is [batch, length, heads, head size]."""
    scores = Scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _run(q, k, v, {}, scores, dropout_p, return_attn_probs)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """`kv` is [batch, length, 2, heads, head size]."""
    k, v = _unpack("kv", kv, 5)
    scores = Scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _run(q, k, v, {}, scores, dropout_p, return_attn_probs)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """`qkv` is [batch, length, 3, heads, head size]."""
    q, k, v = _unpack("qkv", qkv, 5)
    scores = Scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _run(q, k, v, {}, scores, dropout_p, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """Each tensor is [tokens, heads, head size]; with `block_table`, `k` and `v` are pages of tokens."""
    tables = {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    if block_table is not None:
        tables = {"cu_seqlens_q": cu_seqlens_q, "block_table": block_table, "seqlens_k": cu_seqlens_k.diff()}
    scores = Scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _run(q, k, v, tables, scores, dropout_p, return_attn_probs)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """`kv` is [tokens, 2, heads, head size]."""
    k, v = _unpack("kv", kv, 4)
    tables = {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    scores = Scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _run(q, k, v, tables, scores, dropout_p, return_attn_probs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """`qkv` is [tokens, 3, heads, head size]."""
    q, k, v = _unpack("qkv", qkv, 4)
    tables = {"cu_seqlens_q": cu_seqlens, "cu_seqlens_k": cu_seqlens}
    scores = Scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _run(q, k, v, tables, scores, dropout_p, return_attn_probs)
