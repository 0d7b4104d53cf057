"""Under `enabled()`, a model's RMS norm and RoPE each take one call, where the model makes ten or twenty.

The kernels round wherever the separate operators do, so no bit depends on which way a call goes.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, fx

from samebits.torch import _mode_stack, _options
from samebits.torch._replay import replayed
from samebits.transformers._fused import norm, rope


@_mode_stack.lifted
def _try(function: Callable[..., Sequence[Tensor]], *arguments: Any) -> Sequence[Tensor]:
    return replayed(function, function, _options.for_call(), *arguments)


def _may_fuse() -> bool:
    """A compiler fuses by itself."""
    return not torch.compiler.is_dynamo_compiling() and _mode_stack.current() is not None


def _fused_norm(original: Any) -> Any:
    @functools.wraps(original)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and _may_fuse():
            for result in _try(norm.run, args[0], self.weight, self.variance_epsilon):
                return result
        return original(self, *args, **kwargs)

    return forward


def _fused_rope(original: Any) -> Any:
    @functools.wraps(original)
    def apply_rotary_pos_emb(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 4 and not kwargs and _may_fuse() and (results := _try(rope.run, *args)):
            return tuple(results)
        return original(*args, **kwargs)

    return apply_rotary_pos_emb


class _Layer:
    def __init__(self, weight: fx.Proxy, variance_epsilon: fx.Proxy) -> None:
        self.weight, self.variance_epsilon = weight, variance_epsilon

    def __getattr__(self, name: str) -> NoReturn:
        """Not an AttributeError, which `hasattr` would take for an answer."""
        raise LookupError(name)


def _terms(function: Any, is_norm: bool) -> str | None:
    """What a function computes from symbols, written out. None if it branches on them, or needs more."""
    graph = fx.Graph()
    tracer = fx.proxy.GraphAppendingTracer(graph)
    a, b, c, d = (fx.Proxy(graph.placeholder(name), tracer) for name in "abcd")
    try:
        result = function(_Layer(a, b), c) if is_norm else function(a, b, c, d)
        graph.output(tracer.create_arg(result))
    except Exception:
        return None
    texts: dict[fx.Node, str] = {}
    for node in graph.nodes:
        arguments = fx.node.map_arg((node.args, node.kwargs), texts.__getitem__)
        texts[node] = f"{node.target}{arguments}".replace("\\", "").replace('"', "'")
    return texts[node]


def _computes(function: Any, formula: Any) -> bool:
    is_norm = formula is norm.formula
    is_new = not inspect.isfunction(function) or function.__code__.co_filename != __file__
    terms = _terms(function, is_norm) if is_new else None
    return terms is not None and terms == _terms(formula, is_norm)


def fuse_family(names: dict[str, Any]) -> None:
    """`names` are those of the Python module that defines a model. What computes anything else stays."""
    for name, value in list(names.items()):
        is_norm = name.endswith("RMSNorm") and isinstance(value, type)
        if is_norm and _computes(vars(value).get("forward"), norm.formula):
            value.forward = _fused_norm(value.forward)
    rotate = names.get("apply_rotary_pos_emb")
    if isinstance(rotate, torch.nn.Module):
        # A hub's kernel replaces this layer's `forward`, and must then serve the sampler too.
        if "forward" not in vars(rotate) and _computes(rotate.forward, rope.formula):
            rotate.forward = _fused_rope(rotate.forward)
    elif _computes(rotate, rope.formula):
        names["apply_rotary_pos_emb"] = _fused_rope(rotate)
