"""Turns each form in which a model says where a query may look into a mask_mod, and perhaps a bias."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.utils.import_utils import is_tracing

from samebits.torch._broadcast import document_origins, reader, split_additive
from samebits.transformers._mask import Mask, MaskMod, Origin, intact_rule

# Batch, heads, queries and keys.
Shape = tuple[int, int, int, int]


def read_mask(mask: Tensor, shape: Shape) -> tuple[MaskMod | None, Callable[..., Tensor] | None, Origin]:
    """What the mask keeps, what it adds to the scores, and where its documents start."""
    rule, extents = intact_rule(mask), (shape[0], shape[2], shape[3])
    if rule is not None and (rule.optional or rule.shape == extents):
        return rule.mask_mod, None, rule.origin
    origin = None
    if isinstance(mask, Mask):
        # Only the rule knows of keys that the cache has dropped.
        origin = mask.rule.origin if mask.rule.shape == extents else None
        mask = mask.elements() if mask.rule.lent else mask.elements() == 0
    if mask.dtype == torch.bool:
        mods: Any = reader("attention_mask", mask, shape), None
    else:
        mods = split_additive("attention_mask", mask, shape)
    return mods[0], mods[1], document_origins(mask, shape) if origin is None else origin


def everything(b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
    return kv_idx >= 0


def causal(shape: Shape, window: int | None) -> MaskMod:
    """The last query is at the last key."""
    offset = shape[3] - shape[2]
    if window is None:
        return lambda b, h, q_idx, kv_idx: q_idx + offset >= kv_idx
    return lambda b, h, q_idx, kv_idx: (q_idx + offset >= kv_idx) & (q_idx + offset - window < kv_idx)


def _documents(starts: Tensor, batch: int, length: int, device: torch.device) -> Tensor:
    positions = torch.arange(batch * length, dtype=starts.dtype, device=device).view(batch, length)
    return torch.bucketize(positions, starts.to(device), out_int32=True, right=True)


def same_document(
    mask: Any, starts_q: Tensor | None, starts_k: Tensor | None, shape: Shape, device: torch.device
) -> MaskMod:
    """As for FlashAttention, the starts count through the rows of the batch, laid end to end."""
    if starts_q is None or starts_k is None or starts_q.dim() != 1 or starts_q.shape != starts_k.shape:
        raise ValueError("cu_seq_lens_q and cu_seq_lens_k must both be given, as vectors of one length")
    # The layers of one forward pass share their mask, and so the work below.
    shares = isinstance(mask, Mask) and not torch.compiler.is_compiling()
    last = mask.rule.packing if shares else None
    if last is not None and last[0] is starts_q and last[1] is starts_k and last[2] == shape:
        return last[3]  # type: ignore[no-any-return]
    batch, _, queries, keys = shape
    alike = starts_q is starts_k and queries == keys
    if not is_tracing(starts_q):
        q, k = starts_q.tolist(), starts_k.tolist()
        # What follows the last document of a row that attends to itself is padding: one more document.
        alike = q == k and queries == keys
        padded = alike and q[-1:] <= [batch * queries]
        filled = q[-1:] == [batch * queries] and k[-1:] == [batch * keys]
        if not (q[:1] == k[:1] == [0] and q == sorted(q) and k == sorted(k) and (padded or filled)):
            raise ValueError(
                f"cu_seq_lens_q and cu_seq_lens_k must rise from 0 to {batch * queries} and {batch * keys}, "
                f"the counts of queries and keys, and they are {starts_q} and {starts_k}"
            )
    of_query = _documents(starts_q, batch, queries, device)
    # From one tensor, the compiler can tell where each document begins.
    of_key = of_query if alike else _documents(starts_k, batch, keys, device)

    def mask_mod(b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
        return of_query[b, q_idx] == of_key[b, kv_idx]

    if shares:
        mask.rule.packing = starts_q, starts_k, shape, mask_mod
    return mask_mod


def selected(name: str, indices: Tensor, block: int, shape: Shape) -> MaskMod:
    """`indices` lists blocks of keys for each query, or each group of heads and query; -1 lists none."""
    if indices.dim() == 3:
        indices = indices.unsqueeze(1)
    if indices.dim() != 4 or (indices.shape[0], indices.shape[2]) != (shape[0], shape[2]):
        raise ValueError(f"{name} has shape {list(indices.shape)}, and the scores have {list(shape)}")
    blocks, group = (shape[3] + block - 1) // block, shape[1] // indices.shape[1]
    listed = torch.where((indices >= 0) & (indices < blocks), indices, blocks).long()
    table = listed.new_zeros((*listed.shape[:3], blocks + 1), dtype=torch.bool).scatter(3, listed, True)
    if indices.shape[1] == 1:
        return lambda b, h, q_idx, kv_idx: table[b, 0, q_idx, kv_idx // block]
    return lambda b, h, q_idx, kv_idx: table[b, h // group, q_idx, kv_idx // block]
