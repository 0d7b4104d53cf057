"""Tunes the Triton attention kernels in the timing model, and rewrites emulated/triton_tunings.json."""

import argparse
import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Callable, Iterator
from typing import Any

from .emulated.attention import Attention, Shape
from .emulated.emulator import TARGETS, EmulatorError
from .emulated.triton_launch import KERNELS, TUNINGS, Tuning, tuning_key

# The rows that a workgroup owns, those that it steps through, its waves, and the waves on each SIMD.
FORWARD_TILES = [(128, 32, 4, 2), (128, 64, 4, 2), (256, 32, 8, 2), (256, 64, 8, 2)]
TILES = {
    "forward": FORWARD_TILES,
    "backward_dq": [*FORWARD_TILES, (256, 32, 4, 1)],
    "backward_dkdv": [(128, 32, 4, 1), (128, 64, 4, 1), (128, 32, 8, 2), (64, 32, 4, 2), (256, 32, 4, 1)],
}


def starts(target: str, kernel: str) -> Iterator[Tuning]:
    for own, step, waves, per_simd in TILES[kernel]:
        queries, keys = (step, own) if kernel == "backward_dkdv" else (own, step)
        plain = Tuning(
            queries, keys, waves, waves_per_simd=per_simd, mfma_size=32 if own >= 32 * waves else 16
        )
        yield plain
        yield dataclasses.replace(plain, stages=2, use_async_copy=target == "gfx950")


def changes(target: str) -> Iterator[dict[str, Any]]:
    if target == "gfx942":
        yield from ({"kpack": 2}, {"use_in_thread_transpose": False})
    else:
        yield from ({"stages": 2, "use_async_copy": False}, {"stages": 3, "use_async_copy": True})
        yield {"stages": 4, "use_async_copy": True, "use_block_pingpong": True}
    yield from ({"mfma_size": 16}, {"schedule": "attention"}, {"scalarize_packed_fops": True})


def timer(target: str, kernel: str, causal: bool) -> Callable[[Tuning], float]:
    # Ungrouped heads keep each sampled workgroup short.
    problem = Attention(Shape(4, 64, 64, 8192, causal))

    @functools.cache
    def seconds(tuning: Tuning) -> float:
        try:
            return KERNELS[kernel](target, problem, tuning).model(samples=2).seconds
        except (EmulatorError, RuntimeError):  # Too much LDS, or a schedule that Triton cannot make.
            return math.inf

    return seconds


def tune(target: str, kernel: str) -> Iterator[tuple[bool, Tuning, float]]:
    """Tries every start, then each change on the best so far. Causal chooses among the best of full."""
    seconds = timer(target, kernel, causal=False)
    tried = list(starts(target, kernel))
    for change in changes(target):
        tried.append(dataclasses.replace(min(tried, key=seconds), **change))
    ranked = sorted(dict.fromkeys(tried), key=seconds)
    yield False, ranked[0], seconds(ranked[0])
    seconds = timer(target, kernel, causal=True)
    best = min(ranked[:6], key=seconds)
    yield True, best, seconds(best)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    defaults = vars(Tuning(0, 0))
    rows = []
    for target, kernel in itertools.product(TARGETS, KERNELS):
        for causal, best, seconds in tune(target, kernel):
            settings = {name: value for name, value in vars(best).items() if value != defaults[name]}
            rows.append(f'  "{tuning_key(target, kernel, causal)}": {json.dumps(settings)}')
            print(f"{rows[-1]}: {seconds * 1e3:.2f} ms, modelled", flush=True)
    TUNINGS.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
