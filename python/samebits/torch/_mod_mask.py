"""A BlockMask that is only a mask_mod, and what becomes of it when PyTorch cuts or moves a BlockMask."""

import copy
import re
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

from samebits.torch._mods import Mod, trace_mods

# PyTorch's own mark of a mask that is one block, and fits any lengths.
WHOLE = 1 << 30
# Stands for a batch size that is not known. No part of it passes for a real batch.
UNKNOWN_BATCH = 1 << 20


class _AnyLength(int):
    def __mod__(self, _: int) -> NoReturn:
        raise ValueError(
            "a samebits mask_from_mod has no lengths, so context parallelism cannot shard it; use "
            "create_block_mask, or add this rank's offset to q_idx in the mask_mod"
        )


def _sliced(b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> NoReturn:
    raise ValueError(
        "a sliced BlockMask has lost its mask_mod; give the slice one that adds its offsets to the indices"
    )


class ModMask(BlockMask):
    """It has no tensors until somebody asks for them. samebits never does."""

    BLOCK_SIZE = WHOLE, WHOLE
    seq_lengths = _AnyLength(WHOLE), _AnyLength(WHOLE)
    _device: torch.device | str = "cpu"

    def __init__(self, mask_mod: Mod, origin: Tensor | int | None = None, batch: int | None = None) -> None:
        self.mask_mod, self.origin, self.batch = mask_mod, origin, batch

    def __getattr__(self, name: str) -> Any:
        if name == "mask_mod" or name not in BlockMask.__annotations__:
            raise AttributeError(name)
        return getattr(self._as_block_mask(), name)

    def _as_block_mask(self) -> BlockMask:
        batch = self._batch_size()
        if batch != 1 and self.origin is not None:
            raise ValueError("a samebits mask_from_mod with an origin cannot be cut; make one for each part")
        one = torch.ones((1, 1, 1), dtype=torch.int32, device=self._device).expand(batch, 1, 1)
        lists = one, one.new_zeros(()).expand(*one.shape, 1), None, None
        return BlockMask((WHOLE, WHOLE), *lists, *lists, self.BLOCK_SIZE, self.mask_mod)

    def _batch_size(self) -> int:
        """PyTorch gives micro-batches their offsets in `b` only if the lists have a row for each sequence."""
        if self.batch is not None:
            return self.batch
        mods, values = trace_mods(None, self.mask_mod, torch.device("cpu"))
        text = "\n".join(mods.node.get("mask_mod", ()))
        if not re.search(r"\bb\b", text):
            return 1
        tensors: dict[str, Any] = dict(zip(mods.inputs, values, strict=True))
        extents = [
            tensors[name].shape[axis]
            for name, indices in re.findall(r"(\w+)\[([^][]*)\]", text)
            for axis, index in enumerate(indices.split(","))
            if index.strip() == "b"
        ]
        return min(extents, default=UNKNOWN_BATCH)

    @property
    def shape(self) -> tuple[int, ...]:
        return 1 if self.batch is None else self.batch, 1, WHOLE, WHOLE

    def as_tuple(self, flatten: bool = True) -> Any:
        return self._as_block_mask().as_tuple(flatten)

    def to(self, device: torch.device | str) -> BlockMask:
        moved = copy.copy(self)
        moved._device = device
        return moved

    def _adjust(self, new_q_len: int, new_kv_len: int) -> BlockMask:
        return self

    def __getitem__(self, index: Any) -> BlockMask:
        return ModMask(_sliced)


def mask_from_mod(
    mask_mod: Mod, origin: Tensor | int | None = None, *, batch: int | None = None
) -> BlockMask:
    """A BlockMask for any lengths that costs nothing to make: samebits finds the empty tiles itself.

    `origin` is the kv_idx of the first key of each query's document, for a cache that has dropped keys: an
    integer, or a tensor [], [batch] or [batch, queries]. It may be negative, and changes only the rounding.

    `batch` is needed only to cut the mask into micro-batches, and only if the mod reads `b` without
    indexing a tensor that has one row for each sequence.
    """
    if not callable(mask_mod):
        raise TypeError(
            f"mask_mod must be a function of b, h, q_idx and kv_idx, not {type(mask_mod).__name__}"
        )
    if origin is not None and not isinstance(origin, (int, torch.SymInt, Tensor)):
        raise TypeError(f"origin must be an integer or a tensor, not {type(origin).__name__}")
    return ModMask(mask_mod, origin, batch)
