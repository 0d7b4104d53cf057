"""Checks a BlockMask against a call, and takes from it what the kernels read."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

from samebits.torch._mod_mask import UNKNOWN_BATCH, WHOLE, ModMask
from samebits.torch._mods import Mod


class Mask(NamedTuple):
    """As in compiled FlexAttention: full blocks are kept, partial ones ask the mod, and others are masked."""

    mod: Mod | None = None
    block_size: tuple[int, ...] = ()
    # Counts [batch, heads, rows] and indices, of the partial blocks and then, if it has them, the full ones.
    lists: tuple[Tensor, ...] = ()
    origin: Tensor | int | None = None


def read_mask(block_mask: BlockMask | Mod | None, query: Tensor, key: Tensor) -> Mask:
    if not isinstance(block_mask, BlockMask):
        return Mask(block_mask)
    batch, heads, queries, _ = query.shape
    if isinstance(block_mask, ModMask):
        _check_batch(block_mask.batch, batch)
        return Mask(block_mask.mask_mod, (), (), _read_origin(block_mask.origin, query))
    rows, columns = block_mask.BLOCK_SIZE
    if rows == columns == WHOLE:
        _check_batch(block_mask.kv_num_blocks.shape[0], batch)
        return Mask(block_mask.mask_mod)
    if query.is_nested:
        raise ValueError(
            "nested tensors need a mask that counts from each sequence's start: use mask_from_mod"
        )
    made_for, lengths = block_mask.seq_lengths, (queries, key.shape[2])
    if made_for[0] != lengths[0] or made_for[1] != lengths[1]:
        raise ValueError(f"block_mask was made for the lengths {made_for}, not {lengths}")

    pairs = [(block_mask.kv_num_blocks, block_mask.kv_indices)]
    if block_mask.full_kv_num_blocks is not None and block_mask.full_kv_indices is not None:
        pairs.append((block_mask.full_kv_num_blocks, block_mask.full_kv_indices))
    lists: list[Tensor] = []
    for counts, indices in pairs:
        while counts.ndim < 3:
            counts, indices = counts[None], indices[None]
        shape = counts.shape
        if (
            len(shape) != 3
            or indices.shape[:-1] != shape
            or (shape[0] != 1 and shape[0] < batch)
            or shape[1] == 0
            or heads % shape[1]
            or shape[2] * rows < queries
        ):
            raise ValueError(
                f"block_mask has counts {list(shape)} and indices {list(indices.shape)} of blocks of {rows} "
                f"queries, which do not fit the query {list(query.shape)}"
            )
        lists += [_beside(query, counts), _beside(query, indices)]
    return Mask(block_mask.mask_mod, (rows, columns), tuple(lists))


def _beside(query: Tensor, numbers: Tensor) -> Tensor:
    if numbers.dtype == torch.int32 and numbers.device == query.device:
        return numbers
    if numbers.is_floating_point():
        raise ValueError(f"block_mask's lists must be integers, not {numbers.dtype}")
    return numbers.to(query.device, torch.int32)


def _check_batch(made_for: int | None, batch: int) -> None:
    """A micro-batch's offset in `b` is right only if the mask was cut as the tensors were."""
    if made_for is not None and made_for != batch and made_for != 1 and made_for != UNKNOWN_BATCH:
        raise ValueError(
            f"block_mask is for a batch of {made_for}, and the query's is {batch}. To cut a samebits "
            "mask_from_mod into micro-batches, give it the whole batch's size: mask_from_mod(mod, batch=...)"
        )


def _read_origin(origin: Tensor | int | None, query: Tensor) -> Tensor | int | None:
    if not isinstance(origin, Tensor):
        return origin
    rows = (query.shape[0], query.shape[2])[: origin.ndim]
    if origin.is_floating_point() or origin.shape != rows:
        raise ValueError(
            f"origin must be integers of shape [], [batch] or [batch, queries]; it is {origin.dtype} "
            f"{list(origin.shape)}, and the query {list(query.shape)}"
        )
    return origin.to(query.device, torch.int64)
