"""Tunes the Triton attention kernels in the timing model, and rewrites emulated/triton_tunings.json."""

import argparse
import dataclasses
import functools
import json
import math
from collections.abc import Callable, Iterator
from typing import Any

from .emulated.attention import Attention, Shape
from .emulated.emulator import TARGETS, EmulatorError
from .emulated.triton_launch import KERNELS, TUNINGS, Tuning, tuning_key

# The rows that a workgroup owns, and those that it steps through.
TILES = [(128, 32, 4), (128, 64, 4), (256, 32, 8), (256, 64, 8), (256, 32, 4), (128, 32, 8), (128, 16, 4)]


def changes(target: str, kernel: str) -> Iterator[dict[str, Any]]:
    own, stepped = ("keys", "queries") if kernel == "backward_dkdv" else ("queries", "keys")
    yield from ({own: rows, stepped: step, "waves": waves} for rows, step, waves in TILES)
    yield from (
        {"stages": 1, "use_async_copy": False},
        {"stages": 2},
        {"mfma_size": 16},
        {"waves_per_simd": 0},
    )
    yield from ({"schedule": "attention"}, {"scalarize_packed_fops": True})
    if target == "gfx942":
        yield from ({"kpack": 2}, {"use_in_thread_transpose": False})
    else:
        yield from ({"use_async_copy": True, "stages": stages} for stages in (2, 3, 4))
        yield {"use_async_copy": True, "stages": 4, "use_block_pingpong": True}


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rounds", type=int, default=1, help="how often to try each change on the best so far"
    )
    options = parser.parse_args()
    saved = json.loads(TUNINGS.read_text()) if TUNINGS.exists() else {}
    defaults = dataclasses.asdict(Tuning(0, 0))
    for target in TARGETS:
        for kernel in KERNELS:
            best = Tuning(
                64, 64, stages=2, waves_per_simd=1 if kernel == "backward_dkdv" else 2, mfma_size=32
            )
            for causal in (False, True):
                key, seconds = tuning_key(target, kernel, causal), timer(target, kernel, causal)
                best = min(best, Tuning(**saved[key]) if key in saved else best, key=seconds)
                for change in [*changes(target, kernel)] * options.rounds:
                    best = min(best, dataclasses.replace(best, **change), key=seconds)
                saved[key] = {name: value for name, value in vars(best).items() if value != defaults[name]}
                print(f"{key}: {seconds(best) * 1e3:.2f} ms, modelled, with {saved[key]}", flush=True)
    rows = ",\n".join(f"  {json.dumps(key)}: {json.dumps(settings)}" for key, settings in saved.items())
    TUNINGS.write_text(f"{{\n{rows}\n}}\n")


if __name__ == "__main__":
    main()
