"""Times `enabled()`'s matrix products against cuBLAS, and its norms and log-softmax against a copy.

PYTHONPATH=build/python python -m bench.h100.linear
"""

import contextlib
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import samebits.torch
from bench.h100.measure import require_close, same_bits

_DEVICE = "cuda"
# Llama-3-8B's weights, as [N, K]. Servers join the first three, and Transformers keeps them apart.
_WEIGHTS = {
    "QKV": (6144, 4096),
    "K or V": (1024, 4096),
    "Q or out": (4096, 4096),
    "Gate and up": (28672, 4096),
    "Down": (4096, 14336),
    "Head": (128256, 4096),
}
_ROWS = 1, 16, 64, 128, 256, 512, 1024, 2048, 4096, 16384
_ROW_SHAPES = {
    "rms_norm": (16384, 4096),
    "layer_norm": (16384, 4096),
    "log_softmax": (2048, 128256),
}
# Four times the L2 cache: by the time a tensor is read again, it has left.
_ROTATED_BYTES = 200e6
_ROUNDS, _FEWEST_CALLS = 3, 3
_HEAD_START_CYCLES_PER_CALL = 1_000_000

Operator = Callable[..., Tensor]
# samebits, and then PyTorch.
_CONTEXTS: tuple[Any, Any] = samebits.torch.enabled, contextlib.nullcontext


def _queued_seconds(calls: Sequence[Callable[[], object]]) -> float:
    """The GPU's mean time for a call. It idles until the host has queued them all."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    for patience in 1, 4, 16, 64:
        torch.cuda._sleep(patience * len(calls) * _HEAD_START_CYCLES_PER_CALL)  # type: ignore[no-untyped-call]
        start.record()
        for call in calls:
            call()
        end.record()
        was_ahead = not start.query()  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
        if was_ahead:
            return float(start.elapsed_time(end)) / 1e3 / len(calls)
    raise SystemExit("a call waits for the GPU, so its time cannot be told from the host's")


def _random(*shape: int) -> Tensor:
    return torch.randn(shape, device=_DEVICE, dtype=torch.bfloat16).requires_grad_()


def _copies_of(tensor: Tensor) -> list[Tensor]:
    count = math.ceil(_ROTATED_BYTES / tensor.nbytes)
    return [tensor, *(tensor.detach().clone().requires_grad_() for _ in range(count - 1))]


def _checked(name: str, operator: Operator, inputs: tuple[Tensor, ...], gradient: Tensor) -> list[Tensor]:
    """The first row of our result and of its input's gradient, once all agree with PyTorch's."""
    results = []
    for context in _CONTEXTS:
        with context():
            out = operator(*inputs)
        results.append([out.detach(), *torch.autograd.grad(out, inputs, gradient)])
    for ours, theirs in zip(*results, strict=True):
        require_close(name, ours, theirs)
    return [each[0].clone() for each in results[0][:2]]


def _seconds(operator: Operator, rotation: list[tuple[Tensor, ...]], gradient: Tensor) -> list[list[float]]:
    """Forward and backward, each for samebits and PyTorch. They take turns, as a warm card slows."""
    samples: list[list[list[float]]] = [[[], []], [[], []]]
    repeats = math.ceil(_FEWEST_CALLS / len(rotation))
    for side in (0, 1) * _ROUNDS:
        with _CONTEXTS[side]():
            with torch.no_grad():
                samples[0][side].append(_queued_seconds([partial(operator, *x) for x in rotation] * repeats))
            passes = [
                partial(torch.autograd.grad, operator(*x), x, gradient, retain_graph=True) for x in rotation
            ]
        samples[1][side].append(_queued_seconds(passes * repeats))
    return [[statistics.median(each) for each in direction] for direction in samples]


def products() -> Iterator[str]:
    yield "| cuBLAS's time over ours, forward / backward | " + " | ".join(f"M = {m}" for m in _ROWS) + " |"
    yield "|---" + "|--:" * len(_ROWS) + "|"
    times: dict[str, list[list[float]]] = {}
    for name, (n, k) in _WEIGHTS.items():
        weights, x, gradient = _copies_of(_random(n, k)), _random(_ROWS[-1], k), _random(_ROWS[-1], n)
        first, cells = None, []
        for m in _ROWS:
            label, rows, given = f"{name} at M = {m}", x[:m].detach().requires_grad_(), gradient[:m].detach()
            row = _checked(label, F.linear, (rows, weights[0]), given)
            if not same_bits(first := first or row, row):
                raise SystemExit(f"{label} changes a row's bits")
            times[label] = _seconds(F.linear, [(rows, each) for each in weights], given)
            cells.append(" / ".join(f"{theirs / ours:.2f}" for ours, theirs in times[label]))
        yield f"| {name}, {n} × {k} | {' | '.join(cells)} |"
    yield "\nA row and its gradient have the same bits at every M."
    for place, direction in enumerate(("Forward", "Backward")):
        ratios = {label: each[place][1] / each[place][0] for label, each in times.items()}
        worst = min(ratios, key=ratios.__getitem__)
        yield (
            f"{direction}: geometric mean {statistics.geometric_mean(ratios.values()):.3f}; worst {worst}, "
            f"{ratios[worst]:.2f} ({times[worst][place][0] * 1e6:.0f} µs)"
        )


def _copied_bytes_per_second() -> float:
    """Bytes read and bytes written both count."""
    source, target = _random(2, *_ROW_SHAPES["log_softmax"]).detach().unbind()
    calls = [partial(target.copy_, source)] * _FEWEST_CALLS
    return 2 * source.nbytes / statistics.median(_queued_seconds(calls) for _ in range(_ROUNDS))


def rows() -> Iterator[str]:
    """Forward must read one matrix and write one. Backward must read two."""
    copy = _copied_bytes_per_second()
    yield f"| Share of a copy's {copy / 1e9:.0f} GB/s, forward / backward | samebits | PyTorch |"
    yield "|---|--:|--:|"
    operators: dict[str, tuple[Operator, int]] = {
        "rms_norm": (lambda x, weight: F.rms_norm(x, weight.shape, weight, 1e-5), 1),
        "layer_norm": (lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias), 2),
        "log_softmax": (lambda x: F.log_softmax(x, -1), 0),
    }
    for name, (m, n) in _ROW_SHAPES.items():
        operator, count = operators[name]
        x, gradient, parameters = _random(m, n), _random(m, n).detach(), [_random(n) for _ in range(count)]
        alone = _checked(name, operator, (x[:1], *parameters), gradient[:1])
        if not same_bits(alone, _checked(name, operator, (x, *parameters), gradient)):
            raise SystemExit(f"{name} changes a row's bits")
        forward, backward = _seconds(operator, [(each, *parameters) for each in _copies_of(x)], gradient)
        cells = [
            f"{2 * x.nbytes / copy / first:.0%} / {3 * x.nbytes / copy / second:.0%}"
            for first, second in zip(forward, backward, strict=True)
        ]
        yield f"| `{name}`, {m} × {n} | {' | '.join(cells)} |"


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs an NVIDIA GPU, and a PyTorch that can use it")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, bf16")
    for table in rows(), products():
        print()
        for line in table:
            print(line, flush=True)


if __name__ == "__main__":
    main()
