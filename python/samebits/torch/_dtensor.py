"""Attention on DTensors: each rank runs its own part, and its mods see the indices of the whole."""

from typing import Any

import torch
from torch import Tensor

from samebits.torch._block_mask import Mask
from samebits.torch._mods import Mod

_BATCH, _HEAD, _QUERY = range(3)


def is_among(query: Tensor, key: Tensor, value: Tensor) -> bool:
    """Asks without importing torch.distributed.tensor, which takes a second."""
    return "DTensor" in (type(query).__name__, type(key).__name__, type(value).__name__)


def whole(tensor: Any, sharded: Any) -> Tensor:
    """All of a tensor that every rank reads. Its gradient is summed over the ranks that share the work."""
    from torch.distributed.tensor import DTensor, Partial, Replicate

    mesh = sharded.device_mesh
    if not isinstance(tensor, DTensor):
        if not tensor.requires_grad:
            return tensor  # type: ignore[no-any-return]
        tensor = DTensor.from_local(tensor, mesh, [Replicate()] * mesh.ndim, run_check=False)
    if tensor.device_mesh != mesh:
        raise ValueError(f"a captured DTensor is on {tensor.device_mesh}, and the query on {mesh}")
    sums = [Partial() if each.is_shard() else Replicate() for each in sharded.placements]
    return tensor.full_tensor(grad_placements=sums)  # type: ignore[no-any-return]


class Shard:
    """Keeps the query's sharding by batch, head or query where it is even, and gathers the rest."""

    def __init__(self, query: Any, key: Any, value: Any, mask: Mask) -> None:
        from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

        if not all(
            isinstance(x, DTensor) and x.device_mesh == query.device_mesh for x in (query, key, value)
        ):
            raise ValueError("if one is a DTensor, query, key and value must all be DTensors on one mesh")
        mesh = query.device_mesh
        self._mask, self._heads = mask, query.shape[1]
        self._first, self._extents = [0, 0, 0], list(query.shape[:3])
        key_extents = [key.shape[0], key.shape[1], 1]
        units = 1, 1, mask.block_size[0] if mask.lists else 1
        of_query: list[Any] = []
        of_keys: list[Any] = []
        self._of_key_gradients: list[Any] = []
        for dim, placement in enumerate(query.placements):
            ranks = mesh.size(dim)
            axis = placement.dim if type(placement) is Shard else 3
            if (
                axis == 3
                or self._extents[axis] % (ranks * units[axis])
                or (key_extents[axis] != 1 and key_extents[axis] % ranks)
            ):
                chosen: tuple[Any, ...] = Replicate(), Replicate(), Replicate()
            else:
                self._extents[axis] = self._extents[axis] // ranks
                self._first[axis] = self._first[axis] + mesh.get_local_rank(dim) * self._extents[axis]
                shared = key_extents[axis] == 1
                chosen = (placement, Replicate(), Partial()) if shared else (placement, placement, placement)
                key_extents[axis] = 1 if shared else key_extents[axis] // ranks
            of_query.append(chosen[0])
            of_keys.append(chosen[1])
            self._of_key_gradients.append(chosen[2])
        self.query = query.redistribute(placements=of_query)
        self._key, self._value = key.redistribute(placements=of_keys), value.redistribute(placements=of_keys)

    def operands(self) -> tuple[Tensor, Tensor, Tensor]:
        key = self._key.to_local(grad_placements=self._of_key_gradients)
        return self.query.to_local(), key, self._value.to_local(grad_placements=self._of_key_gradients)

    def offset(self, mod: Mod | None) -> Mod | None:
        """For a score_mod or a mask_mod."""
        first_b, first_h, first_q = self._first

        def offset_mod(*arguments: Any) -> Any:
            b, h, q_idx, kv_idx = arguments[-4:]
            return mod(*arguments[:-4], b + first_b, h + first_h, q_idx + first_q, kv_idx)  # type: ignore[misc]

        return None if mod is None else offset_mod

    def mask(self) -> Mask:
        mod, block_size, lists, origin = self._mask
        if isinstance(origin, Tensor):
            for axis, of_query in enumerate((_BATCH, _QUERY)[: origin.ndim]):
                origin = origin.narrow(axis, self._first[of_query], self._extents[of_query])
        return Mask(self.offset(mod), block_size, tuple(self._own_rows(each) for each in lists), origin)

    def _own_rows(self, blocks: Tensor) -> Tensor:
        first, extents, rows = self._first, self._extents, self._mask.block_size[0]
        if blocks.shape[_BATCH] != 1:
            blocks = blocks.narrow(_BATCH, first[_BATCH], extents[_BATCH])
        if blocks.shape[_HEAD] != 1:
            every_head = torch.cat([blocks] * (self._heads // blocks.shape[_HEAD]), _HEAD)
            blocks = every_head.narrow(_HEAD, first[_HEAD], extents[_HEAD])
        return blocks[:, :, first[_QUERY] // rows :]

    def by_head(self, sinks: Tensor | None) -> Tensor | None:
        if sinks is None:
            return None
        return whole(sinks, self.query).narrow(0, self._first[_HEAD], self._extents[_HEAD])

    def join(self, part: Tensor) -> Tensor:
        from torch.distributed.tensor import DTensor

        return DTensor.from_local(part, self.query.device_mesh, self.query.placements, run_check=False)
