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


_NO_MASK = Mask()


def read_mask(block_mask: BlockMask | Mod | None, query: Tensor, key: Tensor) -> Mask:
    if not isinstance(block_mask, BlockMask):
        return _NO_MASK if block_mask is None else Mask(block_mask)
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

    lists = _read_lists(block_mask, query.device)
    shape = lists[0].shape
    if (
        len(shape) != 3
        or (shape[0] != 1 and shape[0] < batch)
        or shape[1] == 0
        or heads % shape[1]
        or shape[2] * rows < queries
    ):
        raise ValueError(
            f"block_mask has counts {list(shape)} of blocks of {rows} queries, which do not fit the query "
            f"{list(query.shape)}"
        )
    return Mask(block_mask.mask_mod, (rows, columns), lists)


def _read_lists(block_mask: BlockMask, device: torch.device) -> tuple[Tensor, ...]:
    lists: tuple[Tensor, ...] = block_mask.kv_num_blocks, block_mask.kv_indices
    if block_mask.full_kv_num_blocks is not None and block_mask.full_kv_indices is not None:
        lists += block_mask.full_kv_num_blocks, block_mask.full_kv_indices
    missing = 3 - lists[0].ndim
    if missing > 0:
        lists = tuple([each[(None,) * missing] for each in lists])
    for each in lists:
        if each.dtype != torch.int32 or each.device != device:
            if any(x.is_floating_point() for x in lists):
                raise ValueError(f"block_mask's lists must be integers, not {[x.dtype for x in lists]}")
            return tuple([x.to(device, torch.int32) for x in lists])
    return lists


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
