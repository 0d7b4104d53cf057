"""Compiles graphs, and launches them on tensors that have data. Nothing here goes through the dispatcher."""

import functools
import itertools
import json
import logging
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from samebits import _native
from samebits.torch import _options
from samebits.torch._graph import DTYPE_NAMES, Signature, signature_of

_ALIGNMENT = _native.scratch_alignment
_log = logging.getLogger("samebits")
# One for each GPU in use. All that run on a GPU report to the same word.
_program_on: dict[int, _native.Program] = {}


# A forward launch and its outputs.
Launched = tuple[_native.Call, list[Tensor]]


class _Log(threading.local):
    """A list while a call is being recorded."""

    launches: list[Launched] | None = None


log = _Log()


class Job:
    """All of a call but its tensors."""

    __slots__ = ("floats", "integers", "options", "signature")

    def __init__(
        self, signature: Signature, options: str, integers: Sequence[int], floats: Sequence[float]
    ) -> None:
        self.signature, self.options, self.integers, self.floats = signature, options, integers, floats


class _Program(NamedTuple):
    forward: _native.Entry
    backward: _native.Entry


@functools.lru_cache(maxsize=1024)
def _compile(
    graph: str, training: bool, fast: bool, gpu: int, backend: str, target: str, seed: int, units: int
) -> _Program:
    program = _native.compile(graph, backend, target, gpu, training, bool(fast), seed, units)
    _log.info("new program: backend %s %s %s", program.backend, program.target, program.toolchain)
    if backend == "gpu":
        _program_on.setdefault(gpu, program)
    signature = signature_of(graph)
    names = signature.tensors + signature.outputs
    differentiated = *signature.outputs, *(signature.tensors[i] for i in signature.differentiable)
    numbers = [(name, DTYPE_NAMES[signature.dtypes[name]]) for name in signature.integers + signature.floats]
    return _Program(
        _native.Entry(program, False, names, numbers),
        _native.Entry(program, True, [*names, *(f"grad_{name}" for name in differentiated)], numbers),
    )


def synchronize() -> None:
    """Waits for each GPU that samebits has used, and raises ValueError if a kernel has met bad input."""
    for gpu, program in list(_program_on.items()):
        torch.cuda.synchronize(gpu)
        program.wait(torch.cuda.current_stream(gpu).cuda_stream)


def _program(job: Job, training: bool, first: Tensor) -> _Program:
    graph, (backend, target, fast, seed, units, _) = job.signature.text, _options.parse(job.options)
    if first.is_cuda:
        return _compile(graph, training, fast, first.get_device(), "gpu", "", 0, 0)
    if not first.is_cpu:
        raise ValueError(f"samebits runs on AMD and NVIDIA GPUs and on the CPU, not on {first.device}")
    backend = backend or os.environ.get("SAMEBITS_BACKEND") or "eager"
    target = target or os.environ.get("SAMEBITS_TARGET", "")
    if backend == "gpu":
        raise ValueError("the backend is gpu, and the tensors are on the CPU")
    return _compile(graph, training, fast, 0, backend, target, seed, units)


def _aligned_bytes(count: int, device: torch.device) -> Tensor:
    block = torch.empty(count, dtype=torch.uint8, device=device)
    if block.data_ptr() % _ALIGNMENT == 0:
        return block
    block = torch.empty(count + _ALIGNMENT, dtype=torch.uint8, device=device)
    return block.narrow(0, -block.data_ptr() % _ALIGNMENT, count)


def current_stream(gpu: int | None) -> int:
    return 0 if gpu is None else torch._C._cuda_getCurrentRawStream(gpu)


def _launch(call: _native.Call, saved: Tensor | None, device: torch.device) -> None:
    count = call.workspace_bytes
    workspace = _aligned_bytes(count, device) if count else None
    call.launch(
        0 if workspace is None else workspace.data_ptr(),
        0 if saved is None else saved.data_ptr(),
        current_stream(device.index),
    )


def _prepare_forward(
    job: Job, training: bool, tensors: Sequence[Tensor], device: torch.device
) -> tuple[_native.Call, list[Tensor]]:
    if folder := _options.parse(job.options).save_to:
        _save_call(Path(folder), job, tensors)
    entry = _program(job, training, tensors[0]).forward
    outputs = job.signature.allocate_outputs(tensors, device)
    if job.signature.in_fp8:
        tensors = job.signature.with_fp8_as_bytes(tensors)
    capsules = [*map(to_dlpack, tensors), *map(to_dlpack, outputs)]
    return _native.Call(entry, capsules, [*job.integers, *job.floats]), outputs


def forward(job: Job, training: bool, tensors: Sequence[Tensor]) -> list[Tensor]:
    """The outputs and, if `training`, the block that backward needs."""
    device = tensors[0].device
    call, outputs = _prepare_forward(job, training, tensors, device)
    saved = _aligned_bytes(call.saved_bytes, device) if training or call.saved_bytes else None
    _launch(call, saved, device)
    if log.launches is not None and not training and not _options.parse(job.options).save_to:
        log.launches.append((call, outputs))
    return [*outputs, saved] if training and saved is not None else outputs


def forward_into(job: Job, tensors: Sequence[Tensor], saved: Tensor) -> list[Tensor]:
    """For training with a block whose size was fixed beforehand. One that is too small is left as it is."""
    call, outputs = _prepare_forward(job, True, tensors, saved.device)
    fits = call.saved_bytes <= saved.numel()
    usable = fits and saved.data_ptr() % _ALIGNMENT == 0
    block = saved if usable else _aligned_bytes(call.saved_bytes, saved.device).zero_()
    _launch(call, block, saved.device)
    if fits and not usable:
        saved[: call.saved_bytes] = block
    return [*outputs, saved]


def allocate_gradients(signature: Signature, tensors: Sequence[Tensor]) -> list[Tensor]:
    return [torch.empty_like(tensors[i]) for i in signature.differentiable]


def backward(job: Job, tensors: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> list[Tensor]:
    """`tensors` are forward's, and then its results. Without a saved block that serves, it runs again."""
    signature, first = job.signature, tensors[0]
    count = len(signature.tensors) + len(signature.outputs)
    results = allocate_gradients(signature, tensors)
    given = signature.with_fp8_as_bytes(tensors) if signature.in_fp8 else tensors
    capsules = [None if each is None else to_dlpack(each) for each in (*given[:count], *gradients, *results)]
    call = _native.Call(_program(job, True, first).backward, capsules, [*job.integers, *job.floats])
    saved = tensors[count] if len(tensors) > count else None
    if call.saved_bytes > (0 if saved is None else saved.numel()):
        saved = forward(job, True, tensors[: len(signature.tensors)])[-1]
    elif saved is not None and (saved.data_ptr() % _ALIGNMENT or not saved.is_contiguous()):
        saved = _aligned_bytes(saved.numel(), saved.device).copy_(saved)
    _launch(call, saved, first.device)
    return results


def _save_call(folder: Path, job: Job, tensors: Sequence[Tensor]) -> None:
    from safetensors.torch import save_file

    signature = job.signature
    copies = {
        name: tensor.detach().to("cpu", copy=True).contiguous()
        for name, tensor in zip(signature.tensors, tensors, strict=True)
    }
    for name, value in zip(signature.integers + signature.floats, (*job.integers, *job.floats), strict=True):
        copies[name] = torch.tensor(value, dtype=signature.dtypes[name], device="cpu")
    folder.mkdir(parents=True, exist_ok=True)
    for number in itertools.count():
        try:
            with open(folder / f"call{number}.json", "x") as file:
                file.write(json.dumps(signature.graph, indent=2) + "\n")
        except FileExistsError:
            continue
        save_file(copies, folder / f"call{number}.safetensors")
        return
