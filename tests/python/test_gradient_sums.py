"""The sums behind `samebits.torchtitan.gradients`, on 4 CPU ranks as 4 shards and as 2 replicas of 2."""

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

from samebits.torch.parallel._gradients import AllReduce, ReduceScatter, total_norm
from tests.python.devices import assert_same_bits
from tests.python.ranks import on_ranks


def sums():
    terms, rank = torch.randn(4, 4 * 101), dist.get_rank()
    expected = (terms[0] + terms[1]) + (terms[2] + terms[3])
    assert not torch.equal(expected, terms[0] + terms[1] + terms[2] + terms[3])
    ReduceScatter()(share := torch.empty(101), terms[rank], dist.group.WORLD, dist.ReduceOp.SUM)
    assert_same_bits(share, expected.chunk(4)[rank])

    mesh = init_device_mesh("cpu", (2, 2))
    ReduceScatter()(share := torch.empty(202), terms[rank], mesh.get_group(1), dist.ReduceOp.SUM)
    AllReduce()(share[:201], mesh.get_group(0), dist.ReduceOp.SUM)
    assert_same_bits(share[:201], expected.chunk(2)[rank % 2][:201])


def norms():
    tensors = [torch.randn(37, 300), torch.randn(3) * 1e-3, torch.randn(5, 2, 9).bfloat16(), torch.zeros(8)]
    alone = total_norm(tensors, None, "cpu")
    assert alone.item() == pytest.approx(
        torch.cat([each.double().flatten() for each in tensors]).norm().item(), 2e-7
    )
    for shape, placements in ((4,), [Shard(0)]), ((2, 2), [Replicate(), Shard(0)]):
        mesh = init_device_mesh("cpu", shape)
        assert (
            total_norm([distribute_tensor(each, mesh, placements) for each in tensors], None, "cpu") == alone
        )
    assert total_norm([tensors[dist.get_rank()]], dist.group.WORLD, "cpu") == alone
    for bad in torch.inf, -torch.nan:
        assert total_norm([*tensors, torch.tensor([bad])], None, "cpu").isnan()


def test_no_layout_changes_a_bit():
    on_ranks(4, sums, norms)
