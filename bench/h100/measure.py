"""Checks and times the contenders."""

import random
import statistics
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch._C._autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from bench.h100 import flash3
from bench.h100.cases import Case
from bench.h100.contenders import FLASH3, FLASH3_ORDERED, OURS, Contender, contenders_for

FORWARD, BACKWARD = "Forward", "Backward"
_ROUNDS = 3
_CALLS = 8
# A long call is steady, and is repeated less: up to this much forward work in each round.
_ROUND_FLOP = 5e12
_HEAD_START_CYCLES_A_CALL = 500_000, 2_000_000, 8_000_000
# Rounding the weights and the results to bf16 gives about a third of the first.
_TOLERANCE, _F32_TOLERANCE = 1e-2, 1e-4


@dataclass
class Times:
    """Seconds, by direction and contender."""

    forward_flop: int
    seconds: dict[str, dict[str, float]]

    def tflops(self, direction: str) -> dict[str, float]:
        teraflop = self.forward_flop / 1e12 * (1 if direction == FORWARD else 2.5)
        return {name: teraflop / seconds for name, seconds in self.seconds[direction].items()}


def require_gpu() -> str:
    """Prints what measures, and returns the card's name."""
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs an NVIDIA GPU, and a PyTorch that can use it")
    card = torch.cuda.get_device_name()
    absent = "" if flash3.is_installed() else f"; {FLASH3} is not installed, and is left out"
    print(f"{card}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}{absent}\n")  # type: ignore[no-untyped-call]
    return card


def device_seconds(call: Callable[[], object], calls: int = _CALLS) -> list[float]:
    """The GPU first idles while the host queues the calls, so only its own time counts.

    If it reaches a call that is not yet queued whole, it idles for longer in another try.
    """
    for cycles in _HEAD_START_CYCLES_A_CALL:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(calls + 1)]  # type: ignore[no-untyped-call]
        pairs = list(zip(events, events[1:], strict=False))
        torch.cuda._sleep(cycles * (calls + 6))  # type: ignore[no-untyped-call]
        events[0].record()
        caught_up = False
        for start, end in pairs:
            call()
            end.record()
            caught_up |= start.query()  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
        if not caught_up:
            break
    return [start.elapsed_time(end) / 1e3 for start, end in pairs]


def median_seconds(call: Callable[[], object]) -> float:
    return statistics.median(seconds for _ in range(_ROUNDS) for seconds in device_seconds(call))


def kernel_microseconds(call: Callable[[], object]) -> list[tuple[str, float]]:
    """Each kernel of a call, in order, with its median time."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(_CALLS):
            call()
        torch.cuda.synchronize()
    kernels = [event for event in profiler.events() or () if event.device_type == DeviceType.CUDA]
    kernels.sort(key=lambda event: event.time_range.start)
    count = len(kernels) // _CALLS
    return [
        (kernels[i].name, statistics.median(event.time_range.elapsed_us() for event in kernels[i::count]))
        for i in range(count)
    ]


def require_close(name: str, got: Tensor, expected: Tensor, tolerance: float = _TOLERANCE) -> None:
    error = float((got.float() - expected).norm() / expected.norm())
    if not error < tolerance:
        raise SystemExit(f"{name} is wrong: its relative error is {error:.3g}")


def same_bits(first: list[Tensor], second: list[Tensor]) -> bool:
    return all(
        torch.equal(a.view(torch.uint8), b.view(torch.uint8)) for a, b in zip(first, second, strict=True)
    )


class Trial:
    """One case's tensors and contenders. One that fails its check is dropped, and listed in `errors`."""

    def __init__(self, case: Case, peers: Collection[str]) -> None:
        self.case = case
        self.tensors = case.make_tensors()
        self.contenders: list[Contender] = []
        self.first_call_seconds: dict[str, float] = {}
        self.errors: list[str] = []
        expected = case.reference(self.tensors)
        for contender in contenders_for(case, peers):
            try:
                self._check(contender, expected)
                self.contenders.append(contender)
            except (Exception, SystemExit) as error:
                self.errors.append(f"{contender.name}: {summary(error)}")

    def _check(self, contender: Contender, expected: list[Tensor]) -> None:
        torch.cuda.synchronize()
        start = time.perf_counter()
        results = contender.results(self.case, self.tensors)
        torch.cuda.synchronize()
        self.first_call_seconds[contender.name] = time.perf_counter() - start
        names = ("out", "dQ", "dK", "dV", "the bias's gradient")[: len(expected)]
        tolerance = _F32_TOLERANCE if self.case.dtype == torch.float32 else _TOLERANCE
        for name, got, wanted in zip(names, results, expected, strict=True):
            require_close(name, self.case.checked_part(got), wanted, tolerance)

    def _calls(self, contender: Contender) -> Iterator[tuple[str, Callable[[], object]]]:
        forward = partial(contender.attend, *self.tensors[:3])
        with contender.setting():
            # Its forward pass is the default mode's.
            if contender.name != FLASH3_ORDERED:
                yield FORWARD, forward
            if self.case.trains:
                leaves = self.case.leaves(self.tensors)
                yield (
                    BACKWARD,
                    partial(torch.autograd.grad, forward(), leaves, self.tensors[3], retain_graph=True),
                )

    def times(self) -> Times:
        flop = self.case.forward_flop()
        calls = max(1, min(_CALLS, int(_ROUND_FLOP / flop)))
        samples: dict[str, dict[str, list[float]]] = {FORWARD: {}, BACKWARD: {}}
        # The contenders take turns, since the card slows down as it warms, and each follows different others.
        shuffled = partial(random.Random(self.case.name).sample, self.contenders, len(self.contenders))
        for contender in [each for _ in range(_ROUNDS) for each in shuffled()]:
            for direction, call in self._calls(contender):
                samples[direction].setdefault(contender.name, []).extend(device_seconds(call, calls))
        medians = {
            direction: {name: statistics.median(seconds) for name, seconds in found.items()}
            for direction, found in samples.items()
        }
        return Times(flop, medians)

    def our_kernels(self) -> dict[str, list[tuple[str, float]]]:
        return {
            direction: kernel_microseconds(call)
            for contender in self.contenders
            if contender.name == OURS
            for direction, call in self._calls(contender)
        }

    def peak_megabytes(self, contender: Contender) -> float:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        contender.results(self.case, self.tensors)
        return (torch.cuda.max_memory_allocated() - before) / 1e6

    def repeats(self, contender: Contender, runs: int) -> bool:
        run = partial(contender.results, self.case, self.tensors)
        first = run()
        return all(same_bits(first, run()) for _ in range(runs - 1))


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
