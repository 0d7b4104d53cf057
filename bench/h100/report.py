"""What the benchmarks' tables and plots share."""

from collections.abc import Collection
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.h100.contenders import OURS
from bench.h100.measure import Times


def table(head: list[str], rows: list[list[str]]) -> str:
    """Markdown, without the columns that are empty."""
    filled = [i for i in range(len(head)) if i == 0 or any(row[i] for row in rows)]
    lines = [head, ["---"] + ["--:"] * (len(head) - 1), *rows]
    return "".join(f"| {' | '.join(line[i] for i in filled)} |\n" for line in lines)


def against_best(times: Times, direction: str, peers: Collection[str] | None = None) -> float | None:
    """samebits' speed over that of the fastest of `peers`, or of all others."""
    seconds = times.seconds[direction]
    others = [time for name, time in seconds.items() if name != OURS and (peers is None or name in peers)]
    return min(others) / seconds[OURS] if others and OURS in seconds else None


def save(figure: Figure, path: Path) -> None:
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "samebits"}):
        figure.savefig(path, metadata={"Date": None})
