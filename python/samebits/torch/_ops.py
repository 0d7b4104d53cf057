"""The custom operators samebits::forward and samebits::backward, which run any graph."""

import functools
import itertools
import json
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._library.fake_impl import allocate_size
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from samebits import _native
from samebits.torch import _options
from samebits.torch._graph import signature_of

_ALIGNMENT = 256
_log = logging.getLogger("samebits")


@functools.lru_cache(maxsize=1024)
def _compile(
    graph: str, options: str, backward: bool, gpu: int | None, presets: tuple[str, str]
) -> _native.Program:
    chosen = json.loads(options)
    backend, target = "gpu", ""
    if gpu is None:
        backend, target = chosen.get("backend", presets[0] or "eager"), chosen.get("target", presets[1])
        if backend == "gpu":
            raise ValueError("the backend is gpu, and the tensors are on the CPU")
    program = _native.compile(
        graph,
        backend,
        target,
        gpu or 0,
        backward,
        chosen.get("fast", False),
        chosen.get("schedule_seed", 0),
        chosen.get("compute_units", 0),
    )
    _log.info("new program: backend %s %s %s", program.backend, program.target, program.toolchain)
    return program


def _program(graph: str, options: str, backward: bool, device: torch.device) -> _native.Program:
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"samebits runs on AMD and NVIDIA GPUs and on the CPU, not on {device}")
    presets = os.environ.get("SAMEBITS_BACKEND", ""), os.environ.get("SAMEBITS_TARGET", "")
    return _compile(graph, options, backward, device.index if device.type == "cuda" else None, presets)


def _aligned_bytes(count: int, device: torch.device) -> Tensor:
    block = torch.empty(count + _ALIGNMENT, dtype=torch.uint8, device=device)
    return block.narrow(0, -block.data_ptr() % _ALIGNMENT, count)


def _launch(
    program: _native.Program, tensors: dict[str, Tensor], device: torch.device, saved: Tensor | None
) -> Tensor:
    """Backward if `saved` is given. Returns the saved block."""

    # A capsule can be opened only once.
    def capsules() -> dict[str, object]:
        return {name: to_dlpack(tensor) for name, tensor in tensors.items()}

    backward = saved is not None
    workspace_bytes, saved_bytes = program.scratch_sizes(backward, capsules())
    workspace = _aligned_bytes(workspace_bytes, device)
    if saved is None:
        saved = _aligned_bytes(saved_bytes, device)
    elif saved.data_ptr() % _ALIGNMENT:
        saved = _aligned_bytes(saved.numel(), device).copy_(saved)
    stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0
    program.launch(
        backward,
        capsules(),
        (workspace.data_ptr(), workspace_bytes),
        (saved.data_ptr(), saved.numel()),
        stream,
    )
    return saved


def _save_call(folder: Path, graph: str, inputs: dict[str, Tensor]) -> None:
    from safetensors.torch import save_file

    folder.mkdir(parents=True, exist_ok=True)
    for number in itertools.count():
        try:
            with open(folder / f"call{number}.json", "x") as file:
                file.write(json.dumps(json.loads(graph), indent=2) + "\n")
        except FileExistsError:
            continue
        copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in inputs.items()}
        save_file(copies, folder / f"call{number}.safetensors")
        return


@torch.library.custom_op("samebits::forward", mutates_args=())
def forward(graph: str, options: str, training: bool, inputs: list[Tensor]) -> list[Tensor]:
    """The outputs and, if `training`, the block that backward needs."""
    signature, device = signature_of(graph), inputs[0].device
    named = dict(zip(signature.inputs, inputs, strict=True))
    if '"save_to"' in options:
        _save_call(Path(json.loads(options)["save_to"]), graph, named)
    outputs = signature.allocate_outputs(inputs)
    named.update(zip(signature.outputs, outputs, strict=True))
    saved = _launch(_program(graph, options, training, device), named, device, None)
    return [*outputs, saved] if training else outputs


@forward.register_fake
def _(graph: str, options: str, training: bool, inputs: list[Tensor]) -> list[Tensor]:
    outputs = signature_of(graph).allocate_outputs(inputs)
    if training:
        # Only the compiled program knows this size. `new_dynamic_size` would refuse outside fullgraph mode.
        size = allocate_size(torch.library.get_ctx()._shape_env)  # type: ignore[no-untyped-call]
        outputs.append(inputs[0].new_empty((size,), dtype=torch.uint8))
    return outputs


def _allocate_gradients(graph: str, options: str, tensors: list[Tensor], *_: object) -> list[Tensor]:
    return [torch.empty_like(tensors[i]) for i in signature_of(graph).differentiable]


@torch.library.custom_op("samebits::backward", mutates_args=())
def backward(graph: str, options: str, tensors: list[Tensor], gradients: list[Tensor | None]) -> list[Tensor]:
    """`tensors` holds forward's inputs and then its results. Gives a gradient for each input that has one."""
    signature, device = signature_of(graph), tensors[0].device
    named = dict(zip(signature.inputs + signature.outputs, tensors[:-1], strict=True))
    for name, gradient in zip(signature.outputs, gradients, strict=True):
        if gradient is not None and gradient.is_floating_point():
            named[f"grad_{name}"] = gradient
    results = _allocate_gradients(graph, options, tensors)
    for i, result in zip(signature.differentiable, results, strict=True):
        named[f"grad_{signature.inputs[i]}"] = result
    _launch(_program(graph, options, True, device), named, device, tensors[-1])
    return results


backward.register_fake(_allocate_gradients)


def _remember(ctx: Any, inputs: tuple[str, str, bool, list[Tensor]], output: list[Tensor]) -> None:
    ctx.graph, ctx.options, ctx.training, tensors = inputs
    ctx.save_for_backward(*tensors, *output)
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, gradients: list[Tensor | None]) -> tuple[None, None, None, list[Tensor | None]]:
    signature = signature_of(ctx.graph)
    results: list[Tensor | None] = [None] * len(signature.inputs)
    if ctx.training:
        computed = backward(ctx.graph, ctx.options, list(ctx.saved_tensors), gradients[:-1])
        for i, gradient in zip(signature.differentiable, computed, strict=True):
            results[i] = gradient
    return None, None, None, results


forward.register_autograd(_differentiate, setup_context=_remember)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _names_in(graph: str) -> tuple[Sequence[str], Sequence[str], Sequence[int]]:
    signature = signature_of(graph)
    return tuple(signature.inputs), tuple(signature.outputs), tuple(signature.differentiable)


def run_graph(graph: str, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Runs a graph, given as JSON text, and returns its outputs. Inputs with `"grad": true` get gradients."""
    input_names, output_names, differentiable = _names_in(graph)
    if set(inputs) != set(input_names):
        raise ValueError(f"the graph's inputs are {list(input_names)}, not {list(inputs)}")
    tensors = [inputs[name] for name in input_names]
    wanted = [i for i, tensor in enumerate(tensors) if tensor.requires_grad and torch.is_grad_enabled()]
    for i in wanted:
        if i not in differentiable:
            raise ValueError(f"'{input_names[i]}' requires a gradient, and lacks \"grad\": true in the graph")
    results = forward(graph, _options.current, bool(wanted), tensors)
    return {name: results[i] for i, name in enumerate(output_names)}
