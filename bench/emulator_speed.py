"""Measures how many GFLOP of attention one core emulates in a second, on Triton's kernels."""

import time

from .emulated import triton_launch
from .emulated.attention import Attention, Shape
from .emulated.emulator import TARGETS, Launch


def gflops(launches: list[Launch], checks: bool) -> float:
    start = time.thread_time()
    flop = sum(launch.run(checks=checks, threads=1).mfma_flop for launch in launches)
    return flop / (time.thread_time() - start) / 1e9


def main() -> None:
    problem = Attention(Shape(batch=1, heads=4, kv_heads=2, length=2048, causal=False), seed=0)
    print("| Measured GFLOP/s on one core | With checks | Without |\n|---|--:|--:|")
    for target in TARGETS:
        forward, *backward = (
            triton_launch.tuned(target, problem, kernel) for kernel in triton_launch.KERNELS
        )
        for name, launches in (("forward", [forward]), ("backward", backward)):
            print(
                f"| {target} {name} | {gflops(launches, True):.1f} | {gflops(launches, False):.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
