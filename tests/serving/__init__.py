"""vLLM reads its settings and plug-ins when it is first imported, which is after this."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path

import tomllib
import torch

ROOT = Path(__file__).parents[2]


def platform():
    return "tests.serving.cpu_platform.Platform"


def _install_entry_points(folder):
    """As pip would: the build tree has no metadata."""
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    if not torch.cuda.is_available():
        groups["vllm.platform_plugins"] = {"cpu_for_tests": "tests.serving:platform"}
    (metadata := folder / "samebits-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: samebits\nVersion: 0\n")
    with open(metadata / "entry_points.txt", "w") as file:
        for group, entries in groups.items():
            print(
                f"[{group}]", *(f"{name} = {place}" for name, place in entries.items()), sep="\n", file=file
            )


def _prepare():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    _install_entry_points(folder)
    sys.path.append(str(folder))
    os.environ.update(
        TESTS_SERVING_PREPARED="1",
        PYTHONPATH=os.pathsep.join(map(str, [ROOT, *sys.path])),
        VLLM_CACHE_ROOT=str(folder),
        VLLM_CONFIG_ROOT=str(folder),
        VLLM_ENABLE_V1_MULTIPROCESSING="0",
        # Nothing leaves this machine.
        VLLM_NO_USAGE_STATS="1",
        VLLM_HOST_IP="127.0.0.1",
        GLOO_SOCKET_IFNAME="lo",
        NCCL_SOCKET_IFNAME="lo",
    )
    if not torch.cuda.is_available():
        # With no visible device, vLLM accepts a Triton that has no driver.
        os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1", VLLM_CPU_OMP_THREADS_BIND="nobind")


# vLLM's own processes inherit all this.
if "TESTS_SERVING_PREPARED" not in os.environ:
    _prepare()
