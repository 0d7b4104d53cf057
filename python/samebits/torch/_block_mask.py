from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

MaskMod = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]

# PyTorch's own mark of a mask that is one block, and fits any lengths.
_WHOLE = 1 << 30
_PARTIAL, _FULL = 1, 2


def mask_from_mod(mask_mod: MaskMod) -> BlockMask:
    """A BlockMask for any lengths that costs nothing to make: samebits finds the empty tiles itself."""
    one, zero = torch.ones((1, 1, 1), dtype=torch.int32), torch.zeros((1, 1, 1, 1), dtype=torch.int32)
    return BlockMask(
        (_WHOLE, _WHOLE), one, zero, None, None, one, zero, None, None, (_WHOLE, _WHOLE), mask_mod
    )


def _mark(table: Tensor, counts: Tensor, indices: Tensor, state: int) -> Tensor:
    """The table's last column takes the entries that are not in use."""
    spare = table.shape[-1] - 1
    in_use = torch.arange(indices.shape[-1], device=indices.device) < counts.unsqueeze(-1)
    return table.scatter(-1, torch.where(in_use, indices, spare).long().clamp(0, spare), state)


def mask_mod_of(block_mask: BlockMask, query: Tensor, key: Tensor) -> MaskMod:
    """As in compiled FlexAttention: full blocks are kept, partial ones ask mask_mod, others are masked."""
    mask_mod = block_mask.mask_mod
    rows, columns = block_mask.BLOCK_SIZE
    if rows == columns == _WHOLE:
        return mask_mod
    lengths = query.shape[2], key.shape[2]
    if block_mask.seq_lengths[0] != lengths[0] or block_mask.seq_lengths[1] != lengths[1]:
        raise ValueError(f"block_mask was made for the lengths {block_mask.seq_lengths}, not {lengths}")
    counts = block_mask.kv_num_blocks
    table = counts.new_zeros((*counts.shape, (lengths[1] + columns - 1) // columns + 1), dtype=torch.int64)
    table = _mark(table, counts, block_mask.kv_indices, _PARTIAL)
    if block_mask.full_kv_num_blocks is not None and block_mask.full_kv_indices is not None:
        table = _mark(table, block_mask.full_kv_num_blocks, block_mask.full_kv_indices, _FULL)
    # Narrowed last: Inductor may rewrite a scatter into constants as one of i64, whatever their type.
    table = table[(None,) * (4 - table.dim())].int()
    batches, heads = table.shape[:2]
    if (batches != 1 and batches < query.shape[0]) or (heads != 1 and query.shape[1] % heads):
        raise ValueError(f"block_mask has shape {block_mask.shape}, and the query {tuple(query.shape)}")
    by_batch, by_head = bool(batches != 1), bool(heads != 1)

    def listed(b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
        state = table[b if by_batch else 0, h % heads if by_head else 0, q_idx // rows, kv_idx // columns]
        return (state == _FULL) | ((state == _PARTIAL) & mask_mod(b, h, q_idx, kv_idx))

    return listed
