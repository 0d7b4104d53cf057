"""Measures samebits with mods on an NVIDIA GPU, beside compiled FlexAttention, cuDNN and FlashAttention.

python -m bench.h100 --plot docs/h100.svg
"""

import argparse
import os
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from matplotlib.figure import Figure

from bench.h100.cases import MAIN, OTHER_SIZES
from bench.h100.contenders import (
    CUDNN,
    FLASH2_ORDERED,
    FLASH3,
    FLASH3_ORDERED,
    FLEX,
    OURS,
    OURS_FAST,
    OURS_LISTED,
)
from bench.h100.measure import BACKWARD, FORWARD, Times, Trial, require_gpu
from bench.h100.paged import report_paged
from bench.h100.repeat import report_repeats
from bench.h100.report import against_best, save, table

_CASES = {case.name: case for case in MAIN + OTHER_SIZES}
_COLUMNS = [OURS, FLEX, CUDNN, FLASH3, FLASH3_ORDERED, FLASH2_ORDERED]
_RUNS = 6


def _speed_table(results: dict[str, Times], direction: str) -> str:
    rows, compared = [], (FLEX, CUDNN, FLASH3)
    for name, times in results.items():
        found = times.tflops(direction)
        *speeds, listed = (f"{found[each]:.0f}" if each in found else "" for each in (*_COLUMNS, OURS_LISTED))
        ratios = (against_best(times, direction, [peer]) for peer in compared)
        rows.append([name, *speeds, *(f"{ratio:.2f}" if ratio else "" for ratio in ratios), listed])
    head = [f"{direction}, TFLOPS", *_COLUMNS, *(f"÷ {peer}" for peer in compared), OURS_LISTED]
    main = [results[case.name] for case in MAIN if case.name in results]
    gains = [ratio for times in main if (ratio := against_best(times, direction, [FLEX]))]
    mean = f"{statistics.geometric_mean(gains):.2f}" if gains else "none"
    return f"{table(head, rows)}\nGeometric mean against {FLEX}, over {len(gains)} main cases: {mean}\n"


def _costs(trial: Trial, times: Times) -> Iterator[list[str]]:
    speeds = [times.tflops(direction) for direction in (FORWARD, BACKWARD)]
    for contender in trial.contenders:
        if (name := contender.name) != OURS_LISTED:
            yield [
                f"{trial.case.name}: {name}",
                f"{trial.first_call_seconds[name]:.1f}",
                f"{trial.peak_megabytes(contender):.0f}",
                "yes" if trial.repeats(contender, _RUNS) else "no",
                ", ".join(f"{found[name]:.0f}" for found in speeds if name in found),
            ]


def _plot(results: dict[str, Times], card: str, path: Path) -> None:
    figure = Figure(figsize=(10, 6), layout="constrained")
    shown = [name for name in _COLUMNS if any(name in times.seconds[BACKWARD] for times in results.values())]
    height = 1 / (len(shown) + 1)
    for axes, direction in zip(figure.subplots(1, 2, sharey=True), (FORWARD, BACKWARD), strict=True):
        speeds = [times.tflops(direction) for times in results.values()]
        for slot, name in enumerate(shown):
            bars = {row: found[name] for row, found in enumerate(speeds) if name in found}
            places = [row + (slot - (len(shown) - 1) / 2) * height for row in bars]
            axes.barh(places, list(bars.values()), height, label=name, color=f"C{slot}")
        axes.set_yticks(range(len(results)), list(results))
        axes.set(title=direction, xlabel=f"TFLOPS on one {card}", ylim=(len(results) - 0.5, -0.5))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
    save(figure, path)


def run(names: list[str], runs: int, picture: Path | None) -> None:
    card = require_gpu()
    results: dict[str, Times] = {}
    costs: list[list[str]] = []
    errors: list[str] = []
    for name in names:
        torch.compiler.reset()
        trial = Trial(_CASES[name], [*_COLUMNS, OURS_LISTED, OURS_FAST])
        results[name] = trial.times()
        costs += _costs(trial, results[name])
        errors += [f"FAILED {name}: {error}" for error in trial.errors]
    for direction in (FORWARD, BACKWARD):
        print(_speed_table(results, direction))
    print(table(["", "First call, s", "Peak, MB", f"Same bits in {_RUNS} runs", "TFLOPS"], costs))
    if picture:
        _plot(results, card, picture)
    for line in report_paged():
        print(line)
    for line in report_repeats(runs) if runs else ():
        print(line)
    if errors:
        raise SystemExit("\n".join(errors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=_CASES, help="default: all")
    parser.add_argument("--runs", type=int, default=1000, help="for the test of repeated bits; 0 skips it")
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as caches:
        # First calls are measured with nothing cached.
        for variable in (
            "SAMEBITS_CACHE_DIR",
            "TORCHINDUCTOR_CACHE_DIR",
            "TRITON_CACHE_DIR",
            "CUDA_CACHE_PATH",
        ):
            os.environ[variable] = os.path.join(caches, variable)
        run(arguments.case or list(_CASES), arguments.runs, arguments.plot)


if __name__ == "__main__":
    main()
