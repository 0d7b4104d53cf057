"""The tables and the plot of docs/h100.md."""

import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.h100.cases import MAIN
from bench.h100.contenders import CUDNN, FLASH, FLEX, OURS, OURS_FAST, OURS_LISTED
from bench.h100.measure import Figures

Results = dict[str, dict[str, Figures]]

_PEERS = [OURS, FLEX, CUDNN, FLASH]
_DIRECTIONS: dict[str, Callable[[Figures], float]] = {
    "Forward": lambda figures: figures.forward_tflops,
    "Backward": lambda figures: figures.backward_tflops,
}


def _table(head: list[str], rows: list[list[str]]) -> str:
    lines = [head, ["---"] + ["--:"] * (len(head) - 1), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _speed_table(results: Results, direction: str) -> str:
    speed = _DIRECTIONS[direction]
    rows, ratios = [], []
    for name, found in results.items():
        row = [name, *(f"{speed(found[peer]):.0f}" if peer in found else "" for peer in _PEERS)]
        row += [
            f"{speed(found[OURS]) / speed(found[peer]):.2f}" if peer in found else ""
            for peer in (FLEX, CUDNN)
        ]
        rows.append([*row, f"{speed(found[OURS_LISTED]):.0f}"])
        if any(case.name == name for case in MAIN):
            ratios.append(speed(found[OURS]) / speed(found[FLEX]))
    head = [f"{direction}, TFLOPS", *_PEERS, f"÷ {FLEX}", f"÷ {CUDNN}", OURS_LISTED]
    mean = f"{statistics.geometric_mean(ratios):.2f}" if ratios else "none"
    return f"{_table(head, rows)}\nGeometric mean against {FLEX}, over {len(ratios)} main cases: {mean}\n"


def tables(results: Results) -> Iterator[str]:
    for direction in _DIRECTIONS:
        yield _speed_table(results, direction)
    rows = [
        [
            f"{name}: {peer}",
            f"{figures.first_call_seconds:.1f}",
            f"{figures.peak_megabytes:.0f}",
            "yes" if figures.repeats else "no",
            f"{figures.forward_tflops:.0f}, {figures.backward_tflops:.0f}",
        ]
        for name, found in results.items()
        for peer, figures in found.items()
        if peer in (*_PEERS, OURS_FAST)
    ]
    yield _table(["", "First call, s", "Peak, MB", "Same bits in 6 runs", "TFLOPS"], rows)


def plot(results: Results, card: str, path: Path) -> None:
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    height = 1 / (len(_PEERS) + 1)
    for axes, (direction, speed) in zip(figure.subplots(1, 2, sharey=True), _DIRECTIONS.items(), strict=True):
        for slot, peer in enumerate(_PEERS):
            bars = {row: speed(found[peer]) for row, found in enumerate(results.values()) if peer in found}
            axes.barh([row + (slot - 1.5) * height for row in bars], list(bars.values()), height, label=peer)
        axes.set_yticks(range(len(results)), list(results))
        axes.set(title=direction, xlabel=f"TFLOPS on one {card}", ylim=(len(results) - 0.5, -0.5))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(_PEERS))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "samebits"}):
        figure.savefig(path, metadata={"Date": None})
