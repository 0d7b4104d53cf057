"""Counts the runs whose bits differ from the first, alone and beside another process's load."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

import samebits.torch as ours
from bench.h100.cases import CAUSAL, DOCUMENTS, HEADS, Case
from bench.h100.contenders import samebits_for
from bench.h100.measure import same_bits

_LOAD = """
import torch
x = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
print((x @ x).isfinite().all().item(), flush=True)
while True:
    (x @ x).sum().item()
"""


@contextlib.contextmanager
def _other_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", _LOAD], stdout=subprocess.PIPE) as process:
        try:
            if not process.stdout or not process.stdout.readline():
                raise SystemExit("the process that loads the GPU did not start")
            yield
        finally:
            process.kill()


def _differing_runs(case: Case, runs: int) -> tuple[int, int]:
    run = partial(samebits_for(case).results, case, case.make_tensors())
    first = run()
    alone = sum(not same_bits(first, run()) for _ in range(runs))
    with _other_process():
        return alone, sum(not same_bits(first, run()) for _ in range(runs))


def _differing_bias_gradients(runs: int, fast: bool) -> int:
    table = torch.randn(HEADS, 64, device="cuda", requires_grad=True)

    def biased(score: Tensor, b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
        return score + table[h, (q - kv) % 64]

    case = replace(CAUSAL, score_mod=biased, batch=1, length=512)
    tensors, attend = case.make_tensors(), samebits_for(case).attend
    with ours.options(fast=fast):
        first, *rest = (torch.autograd.grad(attend(*tensors[:3]), table, tensors[3]) for _ in range(runs + 1))
    return sum(not same_bits(list(first), list(later)) for later in rest)


def report_repeats(runs: int) -> Iterator[str]:
    for case in (CAUSAL, DOCUMENTS):
        alone, loaded = _differing_runs(replace(case, batch=1), runs)
        yield f"{case.name}: of {runs} runs, {alone} differ alone, and {loaded} beside another process"
    with ours.options(fast=True):
        alone, loaded = _differing_runs(replace(CAUSAL, batch=1, length=1024), runs)
    yield f"causal, length 1024, fast: of {runs} runs, {alone} differ alone, and {loaded} beside another"
    for fast in (False, True):
        count = _differing_bias_gradients(runs, fast)
        yield f"a learned bias's gradient{', fast' if fast else ''}: of {runs} runs, {count} differ"
