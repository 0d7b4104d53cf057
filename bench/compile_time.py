"""Measures a cold compile of causal attention by samebits, beside Triton's of equivalent kernels."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial

from .emulated import triton_launch
from .emulated.attention import Attention, Shape
from .emulated.command_line import samebits
from .emulated.emulator import TARGETS

SHAPE = Shape(batch=1, heads=64, kv_heads=8, length=8192, causal=True)


def cold_seconds(compile_into: Callable[[str], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TRITON_CACHE_DIR"] = folder
            start = time.perf_counter()
            compile_into(folder)
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def compile_ours(target: str, backward: bool, folder: str) -> None:
    """The whole command, with the start of its process and of hiprtc."""
    samebits(
        "compile", SHAPE, "--target", target, "--no-cache", "-o", f"{folder}/bundle", *["--grad"] * backward
    )


def compile_tritons(target: str, backward: bool, folder: str) -> None:
    """One setting of each kernel, so without autotuning, in a process that has compiled before."""
    for kernel in triton_launch.KERNELS if backward else ["forward"]:
        triton_launch.tuned(target, Attention(SHAPE), kernel)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    cold_seconds(partial(compile_tritons, TARGETS[0], False), 1)
    print(f"| Measured seconds, median of {runs} | samebits | Triton |\n|---|--:|--:|")
    for target in TARGETS:
        for backward in (False, True):
            ours, tritons = (
                cold_seconds(partial(each, target, backward), runs)
                for each in (compile_ours, compile_tritons)
            )
            print(
                f"| {target} forward{' and backward' * backward} | {ours:.2f} | {tritons:.2f} |", flush=True
            )


if __name__ == "__main__":
    main()
