"""DTensors on a mesh of 2 by 2 processes, against the same call on whole tensors."""

import os

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.nn.attention.flex_attention import create_block_mask

from samebits.torch import flex_attention, mask_from_mod
from tests.python import reference
from tests.python.devices import assert_close, assert_same_bits

# What is asked for, the count of key heads, and what stays sharded.
LAYOUTS = [
    ([Shard(0), Shard(1)], 2, [Shard(0), Shard(1)]),
    ([Shard(1), Shard(1)], 2, [Shard(1), Shard(1)]),
    ([Shard(2), Shard(1)], 1, [Shard(2), Shard(1)]),
    ([Shard(3), Shard(2)], 4, [Replicate(), Shard(2)]),
    ([Shard(0), Shard(0)], 4, [Shard(0), Replicate()]),
]


def window(b, h, q_idx, kv_idx):
    return (kv_idx <= q_idx) & (q_idx - kv_idx < 3 + 2 * b + h)


def results(query, key, value, slopes, shifts, mask):
    def score_mod(score, b, h, q_idx, kv_idx):
        return score + slopes[h] * (q_idx - kv_idx) / 8 + shifts[b, q_idx] * kv_idx / 8

    out = flex_attention(query, key, value, score_mod, mask, enable_gqa=True)
    whole = out.full_tensor() if isinstance(out, DTensor) else out
    gradients = torch.autograd.grad(whole.square().sum(), (query, key, value, slopes, shifts))
    return out, whole, [each.full_tensor() if isinstance(each, DTensor) else each for each in gradients]


def run_rank(rank, folder):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=4)
    mesh = init_device_mesh("cpu", (2, 2))
    slopes, shifts = torch.randn(4, requires_grad=True), torch.randn(2, 16, requires_grad=True)
    for mask in mask_from_mod(window), create_block_mask(window, 2, 4, 16, 16, "cpu", BLOCK_SIZE=4):
        for placements, key_heads, kept in LAYOUTS:
            tensors = reference.operands(kv_heads=key_heads, queries=16, keys=16, grad=True)
            _, expected, gradients = results(*tensors, slopes, shifts, mask)
            sharded = [distribute_tensor(each, mesh, placements) for each in tensors]
            learned = distribute_tensor(slopes, mesh, [Replicate(), Shard(0)])
            out, whole, got = results(*sharded, learned, shifts, mask)
            assert list(out.placements) == kept
            assert_same_bits(whole, expected)
            assert_close(got, gradients)
    with pytest.raises(ValueError, match="must all be DTensors"):
        flex_attention(sharded[0], *tensors[1:])
    refuses_context_parallelism(init_device_mesh("cpu", (4,)))
    dist.destroy_process_group()


def refuses_context_parallelism(mesh):
    from torch.distributed.tensor.experimental import _attention

    if hasattr(_attention, "_context_parallel_shard"):
        with pytest.raises(ValueError, match="mask_from_mod has no lengths"):
            _attention._context_parallel_shard(mesh, [torch.ones(1, 512), mask_from_mod(window)], [1, 2])


def test_mods_see_the_indices_of_the_whole(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "GLOO_SOCKET_IFNAME", "lo")
    # Forked, so that each rank need not import everything again.
    torch.multiprocessing.start_processes(run_rank, (tmp_path,), 4, start_method="fork")
