"""Measures eager mode beside PyTorch's eager flex_attention on the CPU, and its memory at a long length.

python bench/eager.py [build/bin/samebits]
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

HEADS = 8
HEAD_SIZE = 128


def run_samebits(binary: str, heads: int, length: int) -> tuple[float, float]:
    """Returns the seconds that the run itself took, and the process's peak memory in MB."""
    tensor = {"dtype": "f32", "shape": [1, heads, length, HEAD_SIZE]}
    node = {
        "op": "attention",
        "query": "q",
        "key": "k",
        "value": "v",
        "out": "o",
        "mask_mod": "q_idx >= kv_idx",
    }
    graph = {"version": 1, "inputs": dict.fromkeys("qkv", tensor), "nodes": [node], "outputs": ["o"]}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.json")
        path.write_text(json.dumps(graph))
        command = [binary, "run", str(path), "--backend", "eager", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            assert process.stdout is not None
            report = json.load(process.stdout)
            usage = os.wait4(process.pid, 0)[2]
    if not report["ok"]:
        raise RuntimeError(report["error"]["message"])
    return report["run_seconds"], usage.ru_maxrss * 1024 / 1e6


def run_pytorch(length: int) -> float:
    # Imported late, since a child process inherits its parent's peak memory.
    import torch
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    q, k, v = (torch.randn(1, HEADS, length, HEAD_SIZE) for _ in "qkv")
    mask = create_block_mask(lambda b, h, q_idx, kv_idx: q_idx >= kv_idx, 1, 1, length, length, "cpu")
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        flex_attention(q, k, v, block_mask=mask)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", nargs="?", default="build/bin/samebits")
    binary = parser.parse_args().binary
    print(f"Causal, f32, batch 1, head size {HEAD_SIZE}, {len(os.sched_getaffinity(0))} cores")

    heads, length = 2, 32768
    tensors = 4 * heads * length * HEAD_SIZE * 4 / 1e6
    peak = run_samebits(binary, heads, length)[1]
    print(f"{heads} heads, length {length}: {peak - tensors:.0f} MB beyond its tensors")

    pairs = [(run_samebits(binary, HEADS, 4096)[0], run_pytorch(4096)) for _ in range(4)]
    ours, theirs = map(min, zip(*pairs, strict=True))
    print(f"{HEADS} heads, length 4096, best of 4: samebits {ours:.2f} s, PyTorch {theirs:.2f} s")


if __name__ == "__main__":
    main()
