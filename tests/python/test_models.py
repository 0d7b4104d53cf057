"""The training example, and sharding over processes."""

import os

import pytest
import torch
import torch.distributed as dist

import samebits.torch
from examples.python import train_twice
from tests.python import reference


def test_training_repeats_under_another_schedule():
    first, second = train_twice.train(3, "cpu", 1, 304), train_twice.train(3, "cpu", 2, 38)
    assert first == second and first[-1] < first[0]


def attend(query, key, value, weights, first_head=0, first_query=0):
    """Out, dQ, dK and dV of causal attention with a bias by head, for a shard that starts where it says."""
    first_head, first_query = torch.tensor(first_head), torch.tensor(first_query)
    leaves = [each.detach().requires_grad_() for each in (query, key, value)]
    out = samebits.torch.flex_attention(
        *leaves,
        lambda s, b, h, q, k: s + (h + first_head) * (k - q - first_query) / 256,
        samebits.torch.mask_from_mod(lambda b, h, q, k: q + first_query >= k),
        enable_gqa=True,
    )
    return [out.detach(), *torch.autograd.grad(out, leaves, weights)]


def run_rank(rank, ranks, folder, tensors, expected):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    query, key, value, weights = tensors

    def mine(tensor, axis):
        return tensor.chunk(ranks, axis)[rank]

    with samebits.torch.options(backend="emulator", schedule_seed=rank + 1):
        by_axis = [
            attend(*(mine(each, 0) for each in tensors)),
            attend(*(mine(each, 1) for each in tensors), first_head=rank * 8 // ranks),
            # With the queries cut, dK and dV are sums over ranks, of which nothing is promised.
            attend(mine(query, 2), key, value, mine(weights, 2), first_query=rank * 100 // ranks)[:2],
        ]
    for axis, results in enumerate(by_axis):
        for result, whole in zip(results, expected, strict=False):
            parts = [torch.empty(result.shape, dtype=result.dtype) for _ in range(ranks)]
            dist.all_gather(parts, result.contiguous())
            assert torch.equal(torch.cat(parts, axis).view(torch.int16), whole.view(torch.int16)), axis
    dist.destroy_process_group()


@pytest.mark.parametrize("ranks", [2, 4])
def test_sharding_by_batch_head_and_query_keeps_the_bits(ranks, tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "GLOO_SOCKET_IFNAME", "lo")
    tensors = reference.operands(4, 8, 4, 100, 100, 32, torch.bfloat16)
    tensors.append(tensors[0].flip(2))
    with samebits.torch.options(backend="emulator"):
        expected = attend(*tensors)
    # Forked, so that each rank need not import everything again.
    torch.multiprocessing.start_processes(
        run_rank, (ranks, tmp_path, tensors, expected), ranks, start_method="fork"
    )
