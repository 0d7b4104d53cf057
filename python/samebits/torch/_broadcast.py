"""Mods that read a tensor which broadcasts to the scores, as the masks of SDPA and Transformers do."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Reader = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def both(first: Reader | None, second: Reader | None) -> Reader | None:
    """None keeps every position."""
    if first is None or second is None:
        return second if first is None else first
    return lambda b, h, q_idx, kv_idx: first(b, h, q_idx, kv_idx) & second(b, h, q_idx, kv_idx)


def check_broadcast(name: str, tensor: Tensor, shape: Sequence[int]) -> None:
    # PyTorch 2.8 cannot compile a zip of unequal lengths here.
    axes = range(-tensor.dim(), 0)
    if tensor.dim() > len(shape) or any(tensor.shape[i] != 1 and tensor.shape[i] != shape[i] for i in axes):
        raise ValueError(f"{name} has shape {list(tensor.shape)}, and the scores have {list(shape)}")


def reader(name: str, tensor: Tensor, shape: Sequence[int]) -> Reader:
    """`shape` is that of the scores: batch, heads, queries and keys."""
    check_broadcast(name, tensor, shape)
    extents = (*[1] * (4 - tensor.dim()), *tensor.shape)
    if tensor.dim() < 4:
        tensor = tensor.view(extents)
    # An axis of one on both sides is indexed, so that one sequence or one query needs no program of its own.
    by_b, by_h, by_q, by_kv = (bool(got == want) for got, want in zip(extents, shape, strict=True))

    def read(b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
        return tensor[b if by_b else 0, h if by_h else 0, q_idx if by_q else 0, kv_idx if by_kv else 0]

    return read


def split_additive(name: str, mask: Tensor, shape: Sequence[int]) -> tuple[Reader | None, Reader]:
    """A mask_mod for the positions to which the mask leaves no weight, and the bias of the others."""
    bias = reader(name, mask, shape)
    if not mask.is_floating_point() or mask.numel() == 0:
        return None, bias
    # The type's lowest value stands for minus infinity, unless its row holds nothing much higher.
    lowest = torch.finfo(mask.dtype).min
    values = mask.detach()
    floor = torch.where(values.amax(-1, keepdim=True) > lowest / 2, values.new_full((), lowest), -torch.inf)
    return reader(name, ~(values <= floor), shape), bias


def document_origins(mask: Tensor, shape: Sequence[int]) -> Tensor | None:
    """The first key of each query's document. One ends where earlier and later queries share no keys."""
    if mask.numel() == 0 or mask.dim() == 0 or mask.shape[-1] == 1:
        return None
    if mask.is_floating_point():
        mask = mask.detach() > torch.finfo(mask.dtype).min
    elif mask.dtype != torch.bool:
        return None
    kept = mask[(None,) * (4 - mask.dim())].view(torch.uint8)
    kept = kept[:, 0] if kept.shape[1] == 1 else kept.amax(1)
    if kept.shape[1] == 1:
        return kept[:, 0].argmax(1).expand(shape[0])
    has_key, first = kept.max(2)
    keys, empty = kept.shape[2], has_key == 0
    first_from_here = first.masked_fill(empty, keys).flip(1).cummin(1).values.flip(1)
    end_so_far = (keys - kept.flip(2).argmax(2)).masked_fill(empty, 0).cummax(1).values
    begins = first_from_here >= torch.nn.functional.pad(end_so_far[:, :-1], (1, 0))
    return first_from_here.where(begins, 0).cummax(1).values.expand(shape[0], -1)
