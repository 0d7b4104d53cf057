"""Prints the modelled throughput of samebits beside AITER and tuned Triton kernels, as a Markdown table."""

import argparse
import importlib
import itertools
from pathlib import Path

from .emulated import triton_launch
from .emulated.aiter import Aiter
from .emulated.attention import Attention, Shape
from .emulated.command_line import samebits
from .emulated.emulator import TARGETS, Launch

DIRECTIONS = ("forward", "backward")
COLOURS = {"samebits": "#2a6fb0", "AITER": "#d9822b", "Triton": "#8a8f98"}

# TFLOP/s by target, direction and mask, and then by the kernels' maker.
Rates = dict[tuple[str, str, str], dict[str, float]]


def seconds_of(*launches: Launch) -> float:
    return sum(launch.model(samples=8).seconds for launch in launches)


def model(checkout: Path, target: str, shape: Shape) -> dict[str, tuple[float, float]]:
    """The seconds of each maker's forward and backward pass."""
    problem, aiter = Attention(shape), Aiter(checkout, target)
    ours = samebits("bench", shape, "--grad", "--backend", "emulator", "--target", target)
    forward, *backward = (triton_launch.tuned(target, problem, kernel) for kernel in triton_launch.KERNELS)
    return {
        "samebits": (ours["forward"]["modelled_seconds"], ours["backward"]["modelled_seconds"]),
        "AITER": (seconds_of(aiter.forward(problem)), seconds_of(*aiter.backward(problem).launches)),
        "Triton": (seconds_of(forward), seconds_of(*backward)),
    }


def print_table(rates: Rates) -> None:
    print("| Modelled TFLOP/s | samebits | AITER | Triton | samebits / AITER | samebits / Triton |")
    print("|---|--:|--:|--:|--:|--:|")
    for (target, direction, mask), row in rates.items():
        cells = [f"{rate:.0f}" for rate in row.values()] + [
            f"{row['samebits'] / row[peer]:.2f}" for peer in ("AITER", "Triton")
        ]
        print(f"| {target} {direction}, {mask} | {' | '.join(cells)} |")


def plot(rates: Rates, title: str, path: Path) -> None:
    pyplot = importlib.import_module("matplotlib.pyplot")
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "samebits"})
    figure, panels = pyplot.subplots(1, len(TARGETS), figsize=(10, 3.6), layout="constrained")
    for panel, target in zip(panels, TARGETS, strict=True):
        rows = {
            f"{direction}\n{mask}": row for (chip, direction, mask), row in rates.items() if chip == target
        }
        for place, (maker, colour) in enumerate(COLOURS.items()):
            positions = [index + 0.28 * (place - 1) for index in range(len(rows))]
            bars = panel.bar(
                positions, [row[maker] for row in rows.values()], 0.26, label=maker, color=colour
            )
            panel.bar_label(bars, fmt="%.0f", fontsize=8)
        panel.set(title=target, xticks=range(len(rows)), xticklabels=list(rows), ylabel="modelled TFLOP/s")
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].legend(frameon=False)
    figure.suptitle(title, fontsize=10)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of ROCm/aiter")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--length", type=int, default=8192, help="a multiple of 256")
    parser.add_argument("--plot", type=Path, help="where to save a plot; needs matplotlib")
    options = parser.parse_args()
    if options.length <= 0 or options.length % 256:
        parser.error("--length must be a positive multiple of 256")
    rates: Rates = {key: {} for key in itertools.product(TARGETS, DIRECTIONS, ("full", "causal"))}
    for target, mask in itertools.product(TARGETS, ("full", "causal")):
        shape = Shape(options.batch, 64, 8, options.length, causal=mask == "causal")
        for maker, times in model(options.checkout, target, shape).items():
            for direction, seconds in zip(DIRECTIONS, times, strict=True):
                rates[target, direction, mask][maker] = shape.flop(direction == "backward") / seconds / 1e12
    title = "Modelled, not measured: bf16, 64 query and 8 KV heads of 128"
    title += f", batch {options.batch}, length {options.length}"
    print(f"{title}\n")
    print_table(rates)
    if options.plot:
        plot(rates, title, options.plot)


if __name__ == "__main__":
    main()
