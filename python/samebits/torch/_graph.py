"""What PyTorch must know of a graph before it runs: its tensors' names, types and shapes."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits import _native

DTYPE_NAMES = {
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float32: "f32",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.bool: "bool",
}


def _dtype_named(name: str) -> torch.dtype:
    short = {short: dtype for dtype, short in DTYPE_NAMES.items()}
    return short.get(name) or getattr(torch, name.removeprefix("torch."))


class Signature:
    def __init__(self, text: str) -> None:
        _native.validate(text)
        try:
            graph = json.loads(text)
        except json.JSONDecodeError as error:
            raise ValueError(f"in Python a graph must be plain JSON, without comments: {error}") from None
        self._declarations: dict[str, Any] = graph["inputs"]
        self._nodes: list[dict[str, Any]] = graph["nodes"]
        self.inputs = list(self._declarations)
        self.outputs: list[str] = graph["outputs"]
        self.differentiable = [
            i for i, name in enumerate(self.inputs) if self._declarations[name].get("grad")
        ]

    def allocate_outputs(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Works on symbolic shapes too. The library checks the inputs, and these, when it launches."""
        sizes: dict[str | int, int] = {}
        for name, tensor in zip(self.inputs, inputs, strict=True):
            declared = self._declarations[name]["shape"]
            if tensor.dim() != len(declared):
                raise ValueError(f"'{name}' has shape {list(tensor.shape)}, and the graph needs {declared}")
            sizes.update(zip(declared, tensor.shape, strict=True))
        values = dict(zip(self.inputs, inputs, strict=True))
        for node in self._nodes:
            device = inputs[0].device if node["out"] in self.outputs else torch.device("meta")
            if node["op"] == "map":
                shape = [sizes[extent] if isinstance(extent, str) else extent for extent in node["shape"]]
                out = torch.empty(shape, dtype=_dtype_named(node["dtype"]), device=device)
            elif node["op"] == "linear":
                operand = values[node["input"]]
                out = operand.new_empty((*operand.shape[:-1], values[node["weight"]].shape[0]), device=device)
            else:
                query = values[node["query"]]
                out = empty_like_query(query, values[node["value"]].shape[-1], device)
                if "lse" in node:
                    rows = query.shape[:3] if query.dim() == 4 else (query.shape[1], query.shape[0])
                    values[node["lse"]] = inputs[0].new_empty(rows, dtype=torch.float32)
            values[node["out"]] = out
        return [values[name] for name in self.outputs]


def empty_like_query(query: Tensor, head_size: int, device: torch.device | None = None) -> Tensor:
    """As in PyTorch, a query that is a view of [batch, length, heads, ...] gives a result like it."""
    order = (0, 2, 1, 3) if query.dim() == 4 and query.stride(1) < query.stride(2) else range(query.dim())
    shape = (*query.shape[:-1], head_size)
    return torch.empty_permuted(shape, tuple(order), dtype=query.dtype, device=device or query.device)


@functools.lru_cache(maxsize=1024)
def signature_of(text: str) -> Signature:
    return Signature(text)
