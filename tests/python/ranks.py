import os
import tempfile

import torch
import torch.distributed as dist


def run_rank(rank, ranks, folder, checks):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    for check in checks:
        check()
    dist.barrier()
    dist.destroy_process_group()


def on_ranks(ranks, *checks):
    """Runs each check in every one of a group of processes, which all draw the same random numbers."""
    with tempfile.TemporaryDirectory() as folder:
        # Forked, so that each rank need not import everything again.
        torch.multiprocessing.start_processes(run_rank, (ranks, folder, checks), ranks, start_method="fork")
