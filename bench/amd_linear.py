"""Prints the modelled time of `linear` on Llama-3-8B's shapes, as a Markdown table."""

from .emulated.command_line import report_on
from .emulated.emulator import TARGETS

WEIGHTS = {"Q or out": (4096, 4096), "Down": (4096, 14336)}
ROWS = 1, 128, 4096


def rates(rows: int, weight: tuple[int, int], target: str) -> str:
    columns, depth = weight
    graph: dict[str, object] = {
        "version": 1,
        "inputs": {
            "x": {"dtype": "bf16", "shape": [rows, depth]},
            "w": {"dtype": "bf16", "shape": [columns, depth]},
        },
        "nodes": [{"op": "linear", "input": "x", "weight": "w", "out": "y"}],
        "outputs": ["y"],
    }
    report = report_on(graph, "bench", "--backend", "emulator", "--target", target)
    seconds = report["forward"]["modelled_seconds"]
    teraflops, terabytes = (2 * count * columns * depth / seconds / 1e12 for count in (rows, 1))
    return f"{seconds * 1e6:.0f}; {teraflops:.0f}; {terabytes:.2f}"


def main() -> None:
    print("| Modelled µs; TFLOP/s; TB/s of weights |", " | ".join(TARGETS), "|")
    print("|---|" + "--:|" * len(TARGETS))
    for name, weight in WEIGHTS.items():
        for rows in ROWS:
            cells = " | ".join(rates(rows, weight, target) for target in TARGETS)
            print(f"| {name}, {weight[0]} × {weight[1]}, M = {rows} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
