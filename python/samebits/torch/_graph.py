"""What PyTorch must know of a graph before it runs: its tensors' names, types and shapes."""

import functools
import json
import math
import operator
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits import _native

FP8_NAMES = {
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
    torch.float8_e4m3fnuz: "e4m3fnuz",
    torch.float8_e5m2fnuz: "e5m2fnuz",
}
DTYPE_NAMES = FP8_NAMES | {
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.bool: "bool",
}

# Of a value. Each part has a state of its own.
_WIDEST_PART = 256
_META = torch.device("meta")
_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(_STRING + r"|(?://|#)[^\r\n]*|/\*.*?\*/|[\xa0\ufeff]", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*[\]}])")


def _parse(text: str) -> Any:
    """The library has accepted the text, which beyond JSON may have comments, trailing commas and nulls."""
    plain = _TRAILING_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text))
    return json.loads(
        plain, strict=False, object_hook=lambda keys: {k: v for k, v in keys.items() if v is not None}
    )


@functools.cache
def _dtype_named(name: str) -> torch.dtype:
    name = name.removeprefix("torch.").lower().replace("fp", "f").removeprefix("f8_")
    short = {short: dtype for dtype, short in DTYPE_NAMES.items()}
    return short.get(name) or getattr(torch, name)


class Signature:
    """A call's values are the tensors, the integers and the floats, each in the order of their declarations.

    The last two are the inputs with `"host": true`.
    """

    def __init__(self, text: str) -> None:
        _native.validate(text)
        self.text, self.graph = text, _parse(text)
        declared: dict[str, Any] = self.graph["inputs"]
        self.outputs: tuple[str, ...] = tuple(self.graph["outputs"])
        self.dtypes = {name: _dtype_named(each["dtype"]) for name, each in declared.items()}
        self.tensors = tuple(name for name in declared if not declared[name].get("host"))
        numbers = [name for name in declared if declared[name].get("host")]
        self.integers = tuple(name for name in numbers if not self.dtypes[name].is_floating_point)
        self.floats = tuple(name for name in numbers if self.dtypes[name].is_floating_point)
        if not self.tensors:
            raise ValueError("from PyTorch, a graph needs a tensor among its inputs, to say where it runs")
        # Places among the tensors.
        self.in_fp8 = tuple(i for i, name in enumerate(self.tensors) if self.dtypes[name] in FP8_NAMES)
        self.differentiable = tuple(i for i, name in enumerate(self.tensors) if declared[name].get("grad"))
        self._shapes: list[list[str | int]] = [declared[name]["shape"] for name in self.tensors]
        self._ranks = [len(shape) for shape in self._shapes]
        # The commonest graph has a short way to its outputs. This picks its query and value.
        self._only_attention = None
        node, *others = self.graph["nodes"]
        results = tuple(node[key] for key in ("out", "lse") if key in node)
        if not others and self.outputs == results and node.get("query") == self.tensors[0]:
            self._only_attention = operator.itemgetter(0, self.tensors.index(node["value"]))

    def with_gradients(self, wanted: tuple[int, ...]) -> "Signature":
        """The same graph, in which these tensors too have `"grad": true`."""
        return _with_gradients(self, wanted)

    def check(self, tensors: Sequence[Tensor]) -> None:
        """For tensors without data. The library checks the others."""
        sizes: dict[str | int, int] = {}
        for name, declared, tensor in zip(self.tensors, self._shapes, tensors, strict=True):
            needed = [
                sizes.setdefault(extent, actual) if isinstance(extent, str) else extent
                for extent, actual in zip(declared, tensor.shape, strict=False)
            ]
            if tensor.dim() != len(declared) or tensor.dtype != self.dtypes[name] or _differ(needed, tensor):
                raise ValueError(
                    f"'{name}' is {tensor.dtype} {list(tensor.shape)}, and the graph needs "
                    f"{self.dtypes[name]} {declared}, with the sizes {sizes}"
                )

    def with_fp8_as_bytes(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Older versions of PyTorch hand no fp8 to DLPack."""
        given = list(tensors)
        for i in self.in_fp8:
            name = self.tensors[i]
            if given[i].dtype != self.dtypes[name]:
                raise ValueError(f"'{name}' is {given[i].dtype}, and the graph needs {self.dtypes[name]}")
            given[i] = given[i].view(torch.uint8)
        return given

    def allocate_outputs(self, tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
        """Works on symbolic shapes too."""
        if self._only_attention is None:
            results = self._results(tensors, device)
            return [results[name] for name in self.outputs]
        query, value = self._only_attention(tensors)
        if not query.ndim == value.ndim == self._ranks[0]:
            self.check(tensors)
        out = _empty_like_query(query, value.shape[-1], device)
        return [out] if len(self.outputs) == 1 else [out, _empty_lse(query.shape, device)]

    def saved_capacity(self, tensors: Sequence[Tensor]) -> int:
        """Bytes for what forward usually keeps: the results that are not outputs, and each row's state.

        PyTorch's compilers need this as a formula of the shapes, before any program exists.
        """
        results = self._results(tensors, _META)
        blocks = []
        for node in self.graph["nodes"]:
            out = results[node["out"]]
            if node["out"] not in self.outputs:
                blocks.append(out.numel() * out.element_size())
            if node["op"] == "attention":
                rows = math.prod(out.shape[:-1])
                parts = -(-int(out.shape[-1]) // _WIDEST_PART)
                blocks += [(16 if "dropout" in node else 8) * rows] * parts
                blocks += [] if node.get("lse") in self.outputs else [4 * rows]
        step = _native.scratch_alignment
        return sum((block + step - 1) // step * step for block in blocks)

    def _results(self, tensors: Sequence[Tensor], device: torch.device) -> dict[str, Tensor]:
        """Only the outputs take memory."""
        if [tensor.ndim for tensor in tensors] != self._ranks:
            self.check(tensors)
        values, outputs = dict(zip(self.tensors, tensors, strict=True)), self.outputs
        for node in self.graph["nodes"]:
            place = device if node["out"] in outputs else _META
            if node["op"] == "attention":
                query = values[node["query"]]
                out = _empty_like_query(query, values[node["value"]].shape[-1], place)
                if "lse" in node:
                    values[node["lse"]] = _empty_lse(query.shape, device if node["lse"] in outputs else _META)
            elif node["op"] == "linear":
                operand = values[node["input"]]
                dtype = _dtype_named(node["dtype"]) if "dtype" in node else operand.dtype
                columns = values[node["weight"]].shape[-2]
                out = operand.new_empty((*operand.shape[:-1], columns), dtype=dtype, device=place)
            else:
                extents = [self._extent(each, tensors) for each in node["shape"]]
                out = torch.empty(extents, dtype=_dtype_named(node.get("dtype", "f32")), device=place)
            values[node["out"]] = out
        return values

    def _extent(self, extent: str | float, tensors: Sequence[Tensor]) -> int:
        if not isinstance(extent, str):
            return int(extent)
        pairs = zip(self._shapes, tensors, strict=True)
        return next(tensor.shape[shape.index(extent)] for shape, tensor in pairs if extent in shape)


def _differ(extents: Sequence[int], tensor: Tensor) -> bool:
    """A size that depends on data is left for the launch to check."""
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return any(guard_or_false(a != b) for a, b in zip(extents, tensor.shape, strict=True))


def _empty_like_query(query: Tensor, head_size: int, device: torch.device) -> Tensor:
    """As in PyTorch, a query that is a view of [batch, length, heads, ...] gives a result like it."""
    shape, strides = query.shape, query.stride()
    if shape[-1] == head_size and strides[-1] == 1 and device is not _META and not query.is_meta:
        return torch.empty_like(query)
    order = (0, 2, 1, 3) if len(shape) == 4 and strides[1] < strides[2] else tuple(range(len(shape)))
    return torch.empty_permuted((*shape[:-1], head_size), order, dtype=query.dtype, device=device)


def _empty_lse(query: Sequence[int], device: torch.device) -> Tensor:
    # PyTorch parses separate extents faster than a tuple of them.
    if len(query) == 4:
        return torch.empty(query[0], query[1], query[2], dtype=torch.float32, device=device)
    return torch.empty(query[1], query[0], dtype=torch.float32, device=device)


@functools.lru_cache(maxsize=1024)
def signature_of(text: str) -> Signature:
    return Signature(text)


@functools.lru_cache(maxsize=1024)
def _with_gradients(signature: Signature, wanted: tuple[int, ...]) -> Signature:
    if set(wanted) <= set(signature.differentiable):
        return signature
    inputs = signature.graph["inputs"]
    marked = {name: inputs[name] | {"grad": True} for name in (signature.tensors[i] for i in wanted)}
    return signature_of(json.dumps(signature.graph | {"inputs": inputs | marked}))
