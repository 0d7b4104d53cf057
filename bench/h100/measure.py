"""Checks and times the contenders."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from bench.h100.cases import Case, checked_part
from bench.h100.contenders import Contender, contenders_for

_ROUNDS = 3
_CALLS = 8
_HEAD_START_CYCLES = 40_000_000
# Rounding the weights and the results to bf16 gives about a third of this.
_TOLERANCE = 1e-2


@dataclass
class Figures:
    first_call_seconds: float
    peak_megabytes: float
    repeats: bool
    forward_tflops: float = 0
    backward_tflops: float = 0


def device_seconds(call: Callable[[], object]) -> list[float]:
    """The GPU first idles while the host queues the calls, so only its own time counts."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(_CALLS + 1)]  # type: ignore[no-untyped-call]
    torch.cuda._sleep(_HEAD_START_CYCLES)  # type: ignore[no-untyped-call]
    events[0].record()
    for event in events[1:]:
        call()
        event.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in zip(events, events[1:], strict=False)]


def require_close(name: str, got: Tensor, expected: Tensor) -> None:
    error = float((got.float() - expected).norm() / expected.norm())
    if not error < _TOLERANCE:
        raise SystemExit(f"{name} is wrong: its relative error is {error:.3g}")


def same_bits(first: list[Tensor], second: list[Tensor]) -> bool:
    return all(
        torch.equal(a.view(torch.uint8), b.view(torch.uint8)) for a, b in zip(first, second, strict=True)
    )


def _check(contender: Contender, tensors: list[Tensor], expected: list[Tensor]) -> Figures:
    torch.cuda.synchronize()
    start = time.perf_counter()
    first = contender.results(tensors)
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    for name, got, wanted in zip(("out", "dQ", "dK", "dV"), first, expected, strict=True):
        require_close(f"{name} of {contender.name}", checked_part(got), wanted)

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    contender.results(tensors)
    peak = torch.cuda.max_memory_allocated() - before
    return Figures(seconds, peak / 1e6, all(same_bits(first, contender.results(tensors)) for _ in range(5)))


def measure(case: Case) -> dict[str, Figures]:
    tensors = case.make_tensors()
    expected = case.reference(tensors)
    contenders = contenders_for(case)
    figures = {contender.name: _check(contender, tensors, expected) for contender in contenders}

    # The contenders take turns, since the card slows down as it warms.
    samples: dict[str, tuple[list[float], list[float]]] = {name: ([], []) for name in figures}
    inputs = tensors[:3]
    for contender in contenders * _ROUNDS:
        forward, backward = samples[contender.name]
        with contender.setting():
            forward += device_seconds(partial(contender.attend, *inputs))
            out = contender.attend(*inputs)
            backward += device_seconds(
                partial(torch.autograd.grad, out, inputs, tensors[3], retain_graph=True)
            )
    teraflop = case.forward_flop() / 1e12
    for name, (forward, backward) in samples.items():
        figures[name].forward_tflops = teraflop / statistics.median(forward)
        figures[name].backward_tflops = 2.5 * teraflop / statistics.median(backward)
    return figures
