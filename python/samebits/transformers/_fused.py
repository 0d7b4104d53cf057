"""Under `enabled()`, a sampler's RMS norm and RoPE each take one call, where the model makes ten or twenty.

The kernels round wherever the separate operators do, so no bit depends on which way a call goes.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, fx

from samebits.torch import _launch, _mode_stack, _options
from samebits.torch._autograd import PLAIN_TYPES, is_watched
from samebits.torch._enabled.launch import FLOATS, is_recorded, launch, map_node, reduce_node, template
from samebits.torch._enabled.sums import PART
from samebits.torch._replay import replayed

_ROUNDINGS = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: ""}


@functools.cache
def _norm_template(rounded: str) -> str:
    return template(
        "x:MN weight:N eps",
        "y",
        reduce_node("squares", "M", "N", "x[i0, i1] * x[i0, i1]"),
        map_node("y", "MN", f"weight[i1] * {rounded}(x[i0, i1] * rsqrt(squares[i0] / N + eps))"),
    )


@functools.cache
def _rope_template(rounded: str) -> str:
    def rotated(x: str) -> str:
        # A negative index wraps.
        partner = f"(-1.0 if i3 < D // 2 else 1.0) * {x}[i0, i2, i1, i3 - D // 2]"
        return f"{rounded}({x}[i0, i2, i1, i3] * cos[i0, i1, i3]) + {rounded}({partner} * sin[i0, i1, i3])"

    nodes = map_node("new_q", "BSHD", rotated("q")), map_node("new_k", "BSGD", rotated("k"))
    return template("q:BHSD k:BGSD cos:BSD sin:BSD", "new_q new_k", *nodes)


def _suit_kernels(options: str, *tensors: Any) -> bool:
    """The eager backend computes in f64, and so would round less often than the separate operators."""
    first = tensors[0]
    return (
        not is_watched()
        and all(type(x) in PLAIN_TYPES and x.dtype in FLOATS and x.device == first.device for x in tensors)
        and all(x.layout == torch.strided and not x.is_nested for x in tensors)
        and not is_recorded(*tensors)
        and (first.is_cuda or (first.is_cpu and _launch.cpu_backend(options) == "emulator"))
    )


def _launch_norm(_: object, options: str, x: Tensor, weight: Tensor, eps: Any) -> Sequence[Tensor]:
    if not (_suit_kernels(options, x, weight) and isinstance(eps, float) and x.is_contiguous()):
        return ()
    if weight.dim() != 1 or x.shape[-1:] != weight.shape or not 0 < len(weight) <= PART:
        return ()
    form, dtype = _norm_template(_ROUNDINGS[x.dtype]), torch.promote_types(x.dtype, weight.dtype)
    return [launch(form, options, dtype, [x.view(-1, len(weight)), weight], eps)[0].view(x.shape)]


def _launch_rope(_: object, options: str, *tensors: Tensor) -> Sequence[Tensor]:
    q, k, cos, sin = tensors
    if not _suit_kernels(options, *tensors) or any(x.dtype != q.dtype for x in tensors):
        return ()
    # The results must lie as PyTorch's would, which is as `q` and `k` do.
    if not all(x.dim() == 4 and x.transpose(1, 2).is_contiguous() for x in (q, k)):
        return ()
    batch, _, length, width = q.shape
    fits = k.shape[::2] == (batch, length) and k.shape[3] == width and width % 2 == 0
    if not fits or cos.shape != sin.shape or cos.shape not in ((1, length, width), (batch, length, width)):
        return ()
    operands = [q, k, cos.expand(batch, -1, -1), sin.expand(batch, -1, -1)]
    return [
        x.transpose(1, 2) for x in launch(_rope_template(_ROUNDINGS[q.dtype]), options, q.dtype, operands)
    ]


@_mode_stack.lifted
def _try(function: Callable[..., Sequence[Tensor]], *arguments: Any) -> Sequence[Tensor]:
    return replayed(function, function, _options.for_call(), *arguments)


def _may_fuse() -> bool:
    """A compiler fuses by itself, and whoever watches the operators should see the model's own."""
    return not torch.compiler.is_dynamo_compiling() and _mode_stack.current() is not None


def _fused_norm(original: Any) -> Any:
    @functools.wraps(original)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and _may_fuse():
            for result in _try(_launch_norm, args[0], self.weight, self.variance_epsilon):
                return result
        return original(self, *args, **kwargs)

    return forward


def _fused_rope(original: Any) -> Any:
    @functools.wraps(original)
    def apply_rotary_pos_emb(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 4 and not kwargs and _may_fuse() and (results := _try(_launch_rope, *args)):
            return tuple(results)
        return original(*args, **kwargs)

    return apply_rotary_pos_emb


def _norm_formula(layer: Any, x: Tensor) -> Any:
    wide = x.to(torch.float32)
    scale = torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + layer.variance_epsilon)
    return layer.weight * (wide * scale).to(x.dtype)


def _rope_formula(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> Any:
    def rotated(x: Tensor) -> Tensor:
        half = x.shape[-1] // 2
        return x * cos.unsqueeze(1) + torch.cat((-x[..., half:], x[..., :half]), dim=-1) * sin.unsqueeze(1)

    return rotated(q), rotated(k)


def _terms(function: Any, is_norm: bool) -> str | None:
    """What a function computes from symbols, written out. None if it branches on them, or needs more."""
    graph = fx.Graph()
    tracer = fx.proxy.GraphAppendingTracer(graph)
    a, b, c, d = (fx.Proxy(graph.placeholder(name), tracer) for name in "abcd")
    try:
        result = (
            function(SimpleNamespace(weight=a, variance_epsilon=b), c) if is_norm else function(a, b, c, d)
        )
        graph.output(tracer.create_arg(result))
    except Exception:
        return None
    texts: dict[fx.Node, str] = {}
    for node in graph.nodes:
        arguments = fx.node.map_arg((node.args, node.kwargs), texts.__getitem__)  # type: ignore[arg-type]
        texts[node] = f"{node.target}{arguments}".replace("\\", "").replace('"', "'")
    return texts[node]


def _computes(function: Any, formula: Any) -> bool:
    is_norm = formula is _norm_formula
    is_new = not inspect.isfunction(function) or function.__code__.co_filename != __file__
    return is_new and _terms(function, is_norm) == _terms(formula, is_norm)


def fuse_family(names: dict[str, Any]) -> None:
    """`names` are those of the Python module that defines a model. What computes anything else stays."""
    for name, value in list(names.items()):
        is_norm = name.endswith("RMSNorm") and isinstance(value, type)
        if is_norm and _computes(vars(value).get("forward"), _norm_formula):
            value.forward = _fused_norm(value.forward)
    rope = names.get("apply_rotary_pos_emb")
    if isinstance(rope, torch.nn.Module):
        # A hub's kernel replaces this layer's `forward`, and must then serve the sampler too.
        if "forward" not in vars(rope) and _computes(rope.forward, _rope_formula):
            rope.forward = _fused_rope(rope.forward)  # type: ignore[method-assign]
    elif _computes(rope, _rope_formula):
        names["apply_rotary_pos_emb"] = _fused_rope(rope)
