"""Runs clang-tidy on every source of the project that a build compiles, or on those under the given paths.

Nearly all of clang-tidy's time goes into headers, so the sources of a folder are linted as one
translation unit. Those whose private names clash there move to another.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Batch:
    flags: tuple[str, ...]
    sources: tuple[Path, ...]


def flags_of(command: str) -> tuple[str, ...]:
    words = shlex.split(command)[1:]
    for option in ("-o", "-c"):
        at = words.index(option)
        del words[at : at + 2]
    return tuple(words)


def batches_of(build: Path, paths: list[Path]) -> list[Batch]:
    """One for each set of flags in each folder, the largest first."""
    groups: dict[tuple[Path, tuple[str, ...]], set[Path]] = defaultdict(set)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        is_ours = not any(map(source.is_relative_to, (build, ROOT / ".deps")))
        if is_ours and any(map(source.is_relative_to, paths)):
            groups[source.parent, flags_of(entry["command"])].add(source)
    batches = [Batch(flags, tuple(sorted(sources))) for (_, flags), sources in groups.items()]
    return sorted(batches, key=lambda batch: -len(batch.sources))


def lint(program: str, build: Path, batch: Batch) -> list[str]:
    """The report of each run that found something."""
    with tempfile.NamedTemporaryFile("w", suffix=batch.sources[0].suffix) as unit:
        unit.writelines(
            f'#include "{path}" // NOLINT(bugprone-suspicious-include)\n' for path in batch.sources
        )
        unit.flush()
        main = unit.name if len(batch.sources) > 1 else batch.sources[0]
        command = [program, "--quiet", f"--config-file={ROOT}/.clang-tidy", str(main), "--", *batch.flags]
        run = subprocess.run([*command, "-ferror-limit=0"], cwd=build, capture_output=True, text=True)

    broken = re.findall(r"^(.*?):\d+:\d+: error: .*\[clang-diagnostic-error\]$", run.stdout, re.MULTILINE)
    if not broken or len(batch.sources) == 1:
        return [run.stdout or run.stderr] if run.returncode else []
    clashing = {Path(name) for name in broken} & set(batch.sources[1:]) or set(batch.sources[1::2])
    parts = (set(batch.sources) - clashing, clashing)
    return [
        report for part in parts for report in lint(program, build, replace(batch, sources=(*sorted(part),)))
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="clang-tidy")
    parser.add_argument("build", type=Path)
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT])
    options = parser.parse_args()
    build = options.build.resolve()
    batches = batches_of(build, [path.resolve() for path in options.paths])
    if not batches:
        parser.error("the build compiles no source under these paths")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        reports = [
            text for found in pool.map(partial(lint, options.program, build), batches) for text in found
        ]
    print(*reports, sep="", end="")
    return 1 if reports else 0


if __name__ == "__main__":
    sys.exit(main())
