"""Fits the timing model's clock on half of AITER's published table, and gives the other half's error."""

import argparse
import math
import random
import statistics
from dataclasses import dataclass
from pathlib import Path

from .emulated.aiter import Aiter
from .emulated.attention import Attention, Shape
from .emulated.emulator import TARGETS

TABLE = "op_tests/cpp/mha/README.md"
PASSES = ("forward", "backward, 16-bit atomics", "backward, f32 atomics")


@dataclass
class Point:
    name: str
    published: float
    modelled: float
    clock_hz: float


def published_rows(checkout: Path) -> list[tuple[Shape, list[float]]]:
    """Each row's TFLOP/s: for each pass, on MI300X and then on MI355X."""
    rows = []
    for line in (checkout / TABLE).read_text().splitlines():
        cells = line.strip("| ").split("|")
        if len(cells) == 13 and cells[0].strip().isdigit():
            batch, heads, kv_heads, length, _, _, causal = map(int, cells[:7])
            rows.append((Shape(batch, heads, kv_heads, length, bool(causal)), list(map(float, cells[7:]))))
    return rows


def points(aiter: Aiter, rows: list[tuple[Shape, list[float]]], clock_hz: float) -> list[Point]:
    found = []
    for shape, published in rows:
        problem = Attention(shape)
        passes = ([aiter.forward(problem)], *(aiter.backward(problem, f32).launches for f32 in (False, True)))
        for index, launches in enumerate(passes):
            # Each workgroup of these kernels does the same work, under a causal mask too.
            timings = [launch.model(samples=2, clock_hz=clock_hz) for launch in launches]
            modelled = shape.flop(backward=index > 0) / sum(timing.seconds for timing in timings) / 1e12
            found.append(
                Point(
                    PASSES[index],
                    published[2 * index + TARGETS.index(aiter.target)],
                    modelled,
                    timings[0].clock_hz,
                )
            )
    return found


def describe(found: list[Point]) -> str:
    errors = sorted(abs(point.modelled / point.published - 1) for point in found)
    bias = statistics.median(point.modelled / point.published - 1 for point in found)
    worst = errors[math.ceil(0.9 * len(errors)) - 1]
    median = statistics.median(errors)
    return f"{len(errors)} figures, median error {median:.1%}, 90% within {worst:.1%}, bias {bias:+.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of ROCm/aiter")
    options = parser.parse_args()
    rows = published_rows(options.checkout)
    if not rows:
        parser.error(f"{options.checkout / TABLE} has no table of TFLOP/s")
    random.Random(0).shuffle(rows)
    for target in TARGETS:
        # The table names no rounding; its benchmark's default is ties away from zero.
        aiter = Aiter(options.checkout, target, rounding="rtna")
        fitted = points(aiter, rows[::2], clock_hz=0)
        # Memory keeps its own speed, so this is one step of an iteration that the present clock has ended.
        clock_hz = fitted[0].clock_hz * statistics.median(
            point.published / point.modelled for point in fitted
        )
        held_out = points(aiter, rows[1::2], clock_hz)
        print(
            f"{target}: the fit gives {clock_hz / 1e9:.3f} GHz; the model has {fitted[0].clock_hz / 1e9:.3f}"
        )
        print(f"  held out: {describe(held_out)}")
        for name in PASSES:
            print(f"    {name}: {describe([point for point in held_out if point.name == name])}", flush=True)


if __name__ == "__main__":
    main()
