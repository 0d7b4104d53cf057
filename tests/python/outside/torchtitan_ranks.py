"""Trains torchtitan's debug Llama on CPU ranks, by its own `main`, with attention on samebits.

    PYTHONPATH=build/python python -m tests.python.outside.torchtitan_ranks

Needs torchtitan 0.4.0, with PyTorch 2.16 and tokenizers below 1.
The layouts, the seed and the deterministic mode are those of torchtitan's own comparison of FSDP with HSDP.
Exits with 1 unless they give the same first loss, as that asks, and with ordered sums every loss and norm.
"""

import json
import logging
import math
import os
import random
import sys
import tempfile
import types
import warnings
from pathlib import Path
from unittest import mock

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import distribute_tensor
from torchtitan.tools import utils

RANKS, STEPS, WORDS = 8, 4, 200


def pretend_cpu_is_a_device():
    """torchtitan asks its device for memory statistics, and for products in f32, which the CPU lacks."""
    torch.library.impl("aten::mm.dtype", "cpu", lambda a, b, dtype: a.to(dtype) @ b.to(dtype))
    torch.library.impl(
        "aten::addmm.dtype_out",
        "cpu",
        lambda c, a, b, dtype, out, **factors: torch.addmm(c, a.to(dtype), b.to(dtype), **factors, out=out),
    )
    # gloo cannot scale as it adds.
    divide = FSDPModule.set_gradient_divide_factor
    FSDPModule.set_gradient_divide_factor = lambda module, factor: (
        divide(module, factor),
        module.set_force_sum_reduction_for_comms(True),
    )
    utils.device_type = "cpu"
    utils.get_local_device = lambda: torch.device("cpu")
    utils.device_module = mock.Mock(
        get_device_name=lambda *_: "cpu",
        get_device_properties=lambda *_: types.SimpleNamespace(total_memory=1 << 34),
        memory_stats=lambda *_: {},
        current_device=lambda: 0,
    )


def recipe():
    from torchtitan.config.parallelism import ParallelismConfig
    from torchtitan_recipes.tests.models.llama3 import llama3_debugmodel

    attention, replicas, _ = json.loads(os.environ["LAYOUT"])
    parallelism = ParallelismConfig(data_parallel_replicate_degree=replicas)
    config = llama3_debugmodel(32, parallelism=parallelism, attn_backend=attention)
    config.training.steps, config.training.num_tokens_per_microbatch_per_dp_rank = STEPS, 32
    config.model.local_compile_regions = []
    config.debug.seed, config.debug.deterministic = 42, True
    config.debug.enable_structured_logging = False
    return config


def same_weights_in_every_layout(initialise):
    """On the CPU each shard draws its own. torchtitan's own comparison loads a checkpoint instead."""

    def run(model, **settings):
        initialise(model, **settings)
        generator = torch.Generator().manual_seed(0)
        for weight in model.parameters():
            whole = torch.randn(weight.shape, generator=generator) * 0.05 + (weight.dim() == 1)
            weight.copy_(distribute_tensor(whole, weight.device_mesh, weight.placements, src_data_rank=None))

    return run


def write_assets():
    """In the places where the recipe looks for a tokenizer and for text."""
    words = {f"w{i}": i for i in range(WORDS)}
    tokenizer = Tokenizer(models.WordLevel(words, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    for folder in "tokenizer", "c4_test":
        Path("tests/assets", folder).mkdir(parents=True)
    tokenizer.save("tests/assets/tokenizer/tokenizer.json")
    special = json.dumps({"bos_token": "<s>", "eos_token": "</s>"})
    Path("tests/assets/tokenizer/tokenizer_config.json").write_text(special)
    draw = random.Random(0)
    texts = (
        " ".join(draw.choices(list(words), [1 / (i + 1) for i in range(WORDS)], k=draw.randrange(8, 60)))
        for _ in range(400)
    )
    Path("tests/assets/c4_test/data.json").write_text("\n".join(json.dumps({"text": x}) for x in texts))


def run_rank(rank, layout, folder):
    from torchtitan import train
    from torchtitan.models.llama3.model import Llama3Model
    from torchtitan.observability.metrics import MetricsProcessor

    from samebits.torch import _launch

    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS), LAYOUT=json.dumps(layout))
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    sys.argv[1:] = ["--module", __name__, "--config", "recipe"]
    for name in layout[2]:
        sys.argv += ["--override", f"samebits.torchtitan.{name}"]
    logging.disable(logging.WARNING)
    with (
        mock.patch.object(
            Llama3Model, "init_weights", same_weights_in_every_layout(Llama3Model.init_weights)
        ),
        mock.patch.object(MetricsProcessor, "log") as log,
        mock.patch.object(_launch, "backward", wraps=_launch.backward) as backward,
    ):
        train.main()
    assert backward.call_count >= STEPS, "samebits did not run"
    if rank == 0:
        Path(folder, "losses").write_text(json.dumps([call.args[1:4:2] for call in log.call_args_list]))


def losses(attention, replicas, *overrides):
    """Each step's loss and gradient norm."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = (attention, replicas, overrides), folder
        torch.multiprocessing.start_processes(run_rank, arguments, RANKS, start_method="fork")
        found = json.loads(Path(folder, "losses").read_text())
    print(f"{attention}, {replicas} replicas of {RANKS // replicas} shards, {overrides}: {found}", flush=True)
    return found


def main():
    pretend_cpu_is_a_device()
    warnings.simplefilter("ignore")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    sys.path[:] = [os.path.abspath(each) for each in sys.path]
    # Once, before the ranks are forked.
    import torchtitan_recipes.tests.models.llama3  # noqa: F401

    import samebits.torch  # noqa: F401

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["HF_HOME"], os.environ["HF_DATASETS_CACHE"] = folder, folder
        write_assets()
        # The collectives add in an order of their own, which shows from the first update on.
        fsdp, hsdp = (losses("varlen", replicas, "attention") for replicas in (1, 4))
        agreed = [fsdp[0][0] == hsdp[0][0] and fsdp != hsdp]
        for attention in "varlen", "flex":
            ours, other = (losses(attention, replicas, "attention", "gradients") for replicas in (1, 4))
            agreed.append(ours == other and ours[-1][0] < ours[0][0])
            if attention == "varlen":
                agreed.append(math.isclose(ours[0][1], fsdp[0][1], rel_tol=1e-5))
    return not all(agreed)


if __name__ == "__main__":
    sys.exit(main())
