"""Head sizes by masks by lengths, beside the fastest peers, deterministic or not.

python -m bench.h100.grid --plot docs/h100-grid.svg

As in FlashAttention-3's benchmarks, a batch has 16384 tokens, or one longer sequence, and all heads
together are 2048 wide. Packed rows hold causal sequences of mixed lengths.
"""

import statistics
from collections.abc import Collection, Iterator
from itertools import product
from pathlib import Path

from matplotlib.figure import Figure

from bench.h100.cases import Case, causal, mixed_lengths
from bench.h100.contenders import CUDNN, FLASH3, FLASH3_ORDERED, FLEX, OURS
from bench.h100.measure import BACKWARD, FORWARD, Times, require_gpu
from bench.h100.report import against_best, save, table
from bench.h100.workers import measure_all, parser_with_options

_TOKENS, _WIDTH = 16384, 2048
_HEAD_SIZES = 64, 128, 256
_LENGTHS = [512 << i for i in range(7)]
_LONGEST_PACKED = 1000, 4000
_COLUMNS = [OURS, CUDNN, FLASH3, FLASH3_ORDERED, FLEX]
_WORST = 4


def _packed_lengths(longest: int) -> tuple[int, ...]:
    lengths: list[int] = []
    series = mixed_lengths(16, longest)
    while room := _TOKENS - sum(lengths):
        lengths.append(min(next(series), room))
    return tuple(lengths)


def _panel(size: int, kind: str) -> dict[str, Case]:
    """The cases of one head size and mask, by their labels."""
    heads = (_WIDTH // size,) * 2
    rows: dict[str, tuple[int, tuple[int, ...]]] = {str(length): (length, ()) for length in _LENGTHS}
    if kind == "causal":
        rows |= {f"packed to {most}": (_TOKENS, _packed_lengths(most)) for most in _LONGEST_PACKED}
    return {
        label: Case(
            f"d{size} {kind} {label}",
            mask=causal if kind == "causal" else None,
            batch=max(1, _TOKENS // length),
            heads=heads,
            length=length,
            head_size=size,
            packed=packed,
        )
        for label, (length, packed) in rows.items()
    }


_PANELS = {(size, kind): _panel(size, kind) for size, kind in product(_HEAD_SIZES, ("causal", "full"))}
CASES = [case for panel in _PANELS.values() for case in panel.values()]


def _line(name: str, times: Times) -> list[str]:
    speeds = [times.tflops(direction) for direction in (FORWARD, BACKWARD)]
    cells = [" / ".join(f"{found[column]:.0f}" for found in speeds if column in found) for column in _COLUMNS]
    ratios = [against_best(times, direction) for direction in (FORWARD, BACKWARD)]
    return [name, *cells, " / ".join(f"{ratio:.2f}" for ratio in ratios if ratio)]


def _summary(results: dict[str, Times]) -> Iterator[list[str]]:
    comparisons: list[tuple[str, str, Collection[str] | None]] = [
        (direction, label, peers)
        for direction in (FORWARD, BACKWARD)
        for label, peers in [("the best peer", None), *((peer, [peer]) for peer in _COLUMNS[1:])]
    ]
    for direction, label, peers in comparisons:
        ratios = {name: r for name, times in results.items() if (r := against_best(times, direction, peers))}
        if ratios:
            worst = sorted(ratios, key=ratios.__getitem__)[: 1 if peers else _WORST]
            yield [
                f"{direction}, against {label}",
                str(len(ratios)),
                f"{statistics.geometric_mean(ratios.values()):.3f}",
                str(sum(ratio < 1 for ratio in ratios.values())),
                "; ".join(f"{name}: {ratios[name]:.2f}" for name in worst),
            ]


def _plot(results: dict[str, Times], card: str, path: Path) -> None:
    figure = Figure(figsize=(12, 10), layout="constrained")
    grid = figure.subplots(4, len(_HEAD_SIZES), sharey=True)
    lines = {}
    places = product((FORWARD, BACKWARD), ("causal", "full"), _HEAD_SIZES)
    for axes, (direction, kind, size) in zip(grid.flat, places, strict=True):
        panel = _PANELS[size, kind]
        speeds = [
            results[case.name].tflops(direction) if case.name in results else {} for case in panel.values()
        ]
        for colour, name in enumerate(_COLUMNS):
            points = [found.get(name, float("nan")) for found in speeds]
            style = {"color": f"C{colour}", "marker": "o", "markersize": 3, "zorder": 9 - colour}
            (lines[name],) = axes.plot(points[: len(_LENGTHS)], **style)
            axes.plot(range(len(_LENGTHS), len(points)), points[len(_LENGTHS) :], linestyle="", **style)
        axes.set_xticks(range(len(panel)), list(panel), rotation=35, ha="right", fontsize=8)
        axes.set_title(f"{direction}, {kind}, head size {size}", fontsize=10)
        axes.grid(axis="y", alpha=0.3)
    grid.flat[0].set_ylim(bottom=0)
    figure.supylabel(f"TFLOPS on one {card}")
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=len(lines))
    save(figure, path)


def main() -> None:
    parser = parser_with_options(__doc__)
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    parser.set_defaults(peers=["flex", "cudnn", "fa3"])
    options = parser.parse_args()
    card = require_gpu()
    run = measure_all(CASES, options)
    head = ["TFLOPS, forward / backward", *_COLUMNS, "÷ best peer"]
    print(table(head, [_line(name, times) for name, times in run.times.items()]))
    print(
        table(["samebits' speed", "Rows", "Geometric mean", "Rows lost", "Worst"], list(_summary(run.times)))
    )
    if options.plot:
        _plot(run.times, card, options.plot)
    run.finish()


if __name__ == "__main__":
    main()
