"""Measures many cases in little time: processes compile side by side, then take turns on the GPU."""

import argparse
import multiprocessing
import os
import sys
import time
from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field

import torch

from bench.h100.cases import Case
from bench.h100.contenders import CUDNN, EFFICIENT, FLASH2, FLASH3, FLASH3_ORDERED, FLEX
from bench.h100.measure import Times, Trial, kernel_microseconds, summary

_PEERS = {"flex": [FLEX], "cudnn": [CUDNN], "fa3": [FLASH3, FLASH3_ORDERED], "others": [EFFICIENT, FLASH2]}
# Each worker holds half a gigabyte of the GPU's memory, and up to three while it checks.
_MOST_WORKERS = 16

_trials: dict[str, Trial] = {}


@dataclass
class Run:
    times: dict[str, Times] = field(default_factory=dict)
    kernel_lines: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def note(self, case: Case, error: str) -> None:
        self.errors.append(error)
        print(f"FAILED {case.name}: {error}", file=sys.stderr)

    def finish(self) -> None:
        print("\n".join(self.kernel_lines))
        if self.errors:
            raise SystemExit(f"failures, listed above: {len(self.errors)}")


def _prepare(case: Case, peers: Collection[str], profiles: bool) -> list[str]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    trial = _trials[case.name] = Trial(case, peers)
    if profiles:
        # The profiler's first start is slow.
        kernel_microseconds(trial.tensors[3].sum)
    torch.cuda.empty_cache()
    return trial.errors


def _measure(name: str, profiles: bool) -> tuple[Times, list[str]]:
    trial = _trials.pop(name)
    times = trial.times()
    lines = [
        f"{name}, {direction.lower()}, µs: "
        + ", ".join(f"{kernel[:40]} {microseconds:.1f}" for kernel, microseconds in kernels)
        for direction, kernels in (trial.our_kernels() if profiles else {}).items()
    ]
    del trial
    torch.cuda.empty_cache()
    return times, lines


def parser_with_options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="rows whose names hold one of these")
    parser.add_argument(
        "--peers", nargs="*", choices=_PEERS, default=list(_PEERS), help="none, if given bare"
    )
    parser.add_argument("--kernels", action="store_true", help="also print samebits' time by kernel")
    return parser


def measure_all(cases: list[Case], options: argparse.Namespace) -> Run:
    if options.only:
        if unknown := [text for text in options.only if not any(text in case.name for case in cases)]:
            raise SystemExit(f"no row's name holds {unknown}; the rows are {[case.name for case in cases]}")
        cases = [case for case in cases if any(text in case.name for text in options.only)]
    peers = [name for key in options.peers for name in _PEERS[key]]
    # Each worker would otherwise start a pool of its own.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    run, start = Run(), time.perf_counter()
    with ExitStack() as stack:
        count = min(len(cases), len(os.sched_getaffinity(0)), _MOST_WORKERS)
        context = multiprocessing.get_context("spawn")
        workers = [ProcessPoolExecutor(1, context) for _ in range(count)]
        for worker in workers:
            stack.callback(worker.shutdown, wait=False, cancel_futures=True)
        dealt = [(case, workers[i % count]) for i, case in enumerate(cases)]
        futures = [worker.submit(_prepare, case, peers, options.kernels) for case, worker in dealt]
        ready = []
        for (case, worker), future in zip(dealt, futures, strict=True):
            if failure := future.exception():
                run.note(case, summary(failure))
                continue
            ready.append((case, worker))
            for error in future.result():
                run.note(case, error)
        prepared = time.perf_counter()
        for case, worker in ready:
            try:
                run.times[case.name], lines = worker.submit(_measure, case.name, options.kernels).result()
                run.kernel_lines += lines
            except Exception as error:
                run.note(case, summary(error))
    end = time.perf_counter()
    print(f"Compiled and checked in {prepared - start:.0f} s, and timed in {end - prepared:.0f} s.\n")
    return run
