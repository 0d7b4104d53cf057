"""Listed keys beside all keys, and fused queries beside queries that go through memory.

python -m bench.h100.sparse
"""

import json
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor

import samebits.torch as ours
from bench.h100.measure import device_seconds, require_close, same_bits
from bench.sparse_graphs import LISTED, ROTATED, Graph, Listed

Call = Callable[[], dict[str, Tensor]]


def _noise(graph: Graph, device: str) -> dict[str, Tensor]:
    torch.manual_seed(0)
    types = {"bf16": torch.bfloat16, "f32": torch.float32}
    return {
        name: torch.randn(each["shape"], dtype=types[each["dtype"]], device=device).requires_grad_(
            each.get("grad", False)
        )
        for name, each in graph["inputs"].items()
        if each["dtype"] in types
    }


def _listed_inputs(form: Listed, device: str) -> dict[str, Tensor]:
    tensors = _noise(form.graph(), device)
    if form.entries:
        shape = form.batch, form.heads[1], form.queries, form.keys // form.block
        tensors["lists"] = torch.rand(shape, device=device).topk(form.entries).indices.int()
    return tensors


def _first_row(form: Listed, tensors: dict[str, Tensor]) -> Tensor:
    """Of the first query, in the heads of the first KV head."""
    offsets = torch.arange(form.block, device=tensors["lists"].device)
    keys = (tensors["lists"][0, 0, 0, :, None] * form.block + offsets).flatten()
    key, value = (tensors[name].detach()[0, 0, keys].float() for name in ("key", "value"))
    query = tensors["query"].detach()[0, : form.heads[0] // form.heads[1], 0].float()
    return torch.matmul((query @ key.T * form.sizes[0] ** -0.5).softmax(1), value)


def _microseconds(call: Callable[[], object]) -> str:
    return f"{statistics.median(device_seconds(call)) * 1e6:.0f} µs"


def _report_listed(form: Listed, tensors: dict[str, Tensor], forward: Call) -> str:
    out = forward()["out"]
    if form.entries:
        expected = _first_row(form, tensors)
        require_close(form.name, out.detach()[0, : len(expected), 0], expected)
    line = f"{form.name}: {_microseconds(forward)}"
    if out.requires_grad:
        leaves = [each for each in tensors.values() if each.requires_grad]
        backward = partial(torch.autograd.grad, out, leaves, out.detach(), retain_graph=True)
        if not same_bits(list(backward()), list(backward())):
            raise SystemExit(f"{form.name}: the gradients do not repeat")
        line += f"; backward {_microseconds(backward)}"
    return line


def _report_rotated(name: str, fused: Call, apart: Call) -> str:
    if not same_bits([fused()["out"]], [apart()["out"]]):
        raise SystemExit(f"{name}: fusion changed the bits")
    return f"{name}: fused {_microseconds(fused)}, apart {_microseconds(apart)}"


def main(device: str = "cuda") -> None:
    def call_of(graph: Graph, tensors: dict[str, Tensor]) -> Call:
        return partial(ours.run_graph, json.dumps(graph), tensors)

    inputs = [_listed_inputs(form, device) for form in LISTED]
    listed = [call_of(form.graph(), tensors) for form, tensors in zip(LISTED, inputs, strict=True)]
    rotated = [
        call_of(graph, _noise(graph, device))
        for form in ROTATED
        for graph in (form.graph(is_fused=True), form.graph(is_fused=False))
    ]
    with ThreadPoolExecutor() as pool:  # The first calls compile.
        list(pool.map(lambda call: call(), listed + rotated))
    for form, tensors, call in zip(LISTED, inputs, listed, strict=True):
        print(_report_listed(form, tensors, call), flush=True)
    for each, fused, apart in zip(ROTATED, rotated[::2], rotated[1::2], strict=True):
        print(_report_rotated(each.name, fused, apart), flush=True)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs an NVIDIA GPU, and a PyTorch that can use it")
    print(torch.cuda.get_device_name())
    main()
