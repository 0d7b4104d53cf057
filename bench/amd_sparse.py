"""Prints the modelled time of listed keys and of fused queries, as Markdown tables."""

from .emulated.command_line import report_on
from .emulated.emulator import TARGETS
from .sparse_graphs import LISTED, ROTATED, Graph


def microseconds(graph: Graph, target: str) -> str:
    trains = any(each.get("grad") for each in graph["inputs"].values())
    report = report_on(graph, "bench", "--backend", "emulator", "--target", target, *["--grad"] * trains)
    passes = ["forward"] + ["backward"] * trains
    return " / ".join(f"{report[each]['modelled_seconds'] * 1e6:.0f}" for each in passes)


def print_table(title: str, rows: dict[str, list[Graph]]) -> None:
    print(f"| {title} |", " | ".join(TARGETS), "|")
    print("|---|" + "--:|" * len(TARGETS))
    for name, graphs in rows.items():
        cells = (" / ".join(microseconds(graph, target) for graph in graphs) for target in TARGETS)
        print("|", name, "|", " | ".join(cells), "|", flush=True)


def main() -> None:
    print_table("Modelled µs, forward / backward", {each.name: [each.graph()] for each in LISTED})
    print()
    rows = {each.name: [each.graph(is_fused) for is_fused in (True, False)] for each in ROTATED}
    print_table("Modelled µs, fused / apart", rows)


if __name__ == "__main__":
    main()
