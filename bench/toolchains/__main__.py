"""Compiles, audits and emulates graphs with several toolchains, and compares bits, spills and modelled speed.

A graph takes its inputs from the safetensors file of the same name, if there is one.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..emulated.attention import Shape
from ..emulated.command_line import attention_graph
from ..emulated.emulator import TARGETS

SHAPE = Shape(batch=2, heads=64, kv_heads=8, length=8192, causal=True)


class CommandError(Exception):
    pass


@dataclass(frozen=True)
class Outcome:
    toolchain: str
    results: object
    spills: int


def report_of(command: list[str], *arguments: str | Path) -> Any:
    done = subprocess.run([*command, *arguments, "--json"], capture_output=True, text=True)
    if done.returncode:
        raise CommandError(done.stderr.strip())
    return json.loads(done.stdout)


def spills_in(bundle: Path) -> int:
    notes = subprocess.check_output(["llvm-readelf-22", "--notes", *bundle.glob("*.co")], text=True)
    return sum(map(int, re.findall(r"\.vgpr_spill_count:\s*(\d+)", notes)))


def outcome_of(command: list[str], graph: Path, target: str) -> Outcome:
    """Compiling audits the code, and fails on a finding."""
    has_gradients = any(each.get("grad") for each in json.loads(graph.read_text())["inputs"].values())
    options = ["--grad"] * has_gradients
    inputs = graph.with_suffix(".safetensors")
    with tempfile.TemporaryDirectory() as bundle:
        compiled = report_of(command, "compile", graph, "--target", target, "-o", bundle, *options)
        options += ["--inputs", str(inputs)] * inputs.exists()
        ran = report_of(command, "run", bundle, "--backend", "emulator", *options)
        return Outcome(compiled["toolchain"], ran["results"], spills_in(Path(bundle)))


def modelled_speed(command: list[str], target: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        (graph := Path(folder, "graph.json")).write_text(json.dumps(attention_graph(SHAPE)))
        report = report_of(command, "bench", graph, "--target", target, "--backend", "emulator", "--grad")
    rates = (
        SHAPE.flop(part == "backward") / report[part]["modelled_seconds"] for part in ("forward", "backward")
    )
    return " / ".join(f"{rate / 1e12:.0f}" for rate in rates)


def compare(commands: list[list[str]], graphs: list[Path], target: str) -> bool:
    """Prints a row for each toolchain. True if every graph ran, and gave the first toolchain's bits."""
    first: dict[Path, object] = {}
    agreed = True
    for command in commands:
        outcomes = {}
        for graph in graphs:
            try:
                outcomes[graph] = outcome_of(command, graph, target)
            except CommandError as error:
                print(f"{shlex.join(command)}: {graph}, {target}: {error}", file=sys.stderr)
        differing = [g for g, each in outcomes.items() if first.setdefault(g, each.results) != each.results]
        for graph in differing:
            print(f"{shlex.join(command)}: {graph}, {target}: other bits", file=sys.stderr)
        same = len(outcomes) - len(differing)
        agreed &= same == len(graphs)
        if outcomes:
            name = next(iter(outcomes.values())).toolchain
            spills = [each.spills for each in outcomes.values() if each.spills]
            cells = (
                name,
                target,
                len(outcomes),
                same,
                len(spills),
                sum(spills),
                modelled_speed(command, target),
            )
            print("|", " | ".join(map(str, cells)), "|", flush=True)
    return agreed


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.toolchains", description=__doc__)
    parser.add_argument("graphs", type=Path, nargs="+")
    parser.add_argument("--target", action="append", choices=TARGETS)
    parser.add_argument(
        "--with",
        dest="commands",
        action="append",
        required=True,
        type=shlex.split,
        help="a command that starts samebits with one toolchain, as 'env ROCM_PATH=DIR build/bin/samebits'",
    )
    options = parser.parse_args()
    print("| Toolchain | Target | Graphs run | Same bits | Spilling | Spilled registers | Modelled TFLOP/s |")
    print("|---|---|--:|--:|--:|--:|--:|")
    agreed = [compare(options.commands, options.graphs, target) for target in options.target or TARGETS]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
