"""Which of PyTorch's functions run on our kernels, and which are reported."""

import functools
import inspect
import logging
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._higher_order_ops.wrap import tag_activation_checkpoint
from torch.compiler import is_dynamo_compiling

from samebits.torch import _options
from samebits.torch._autograd import PLAIN_TYPES
from samebits.torch._enabled import norms, products, softmax, sums
from samebits.torch._enabled.launch import FLOATS
from samebits.torch._mode_stack import OurMode
from samebits.torch._replay import replayed
from samebits.torch._sdpa import scaled_dot_product_attention

_LARGEST_HEAD = 576


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    if query.dtype not in FLOATS or max(query.shape[-1], value.shape[-1]) > _LARGEST_HEAD:
        return None
    return scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)


_COVERED: dict[str, Callable[..., Tensor | None]] = {
    "scaled_dot_product_attention": _attention,
    "linear": products.linear,
    "matmul": products.matmul,
    "__matmul__": products.matmul,
    "mm": products.mm,
    "mv": products.mv,
    "bmm": products.bmm,
    "addmm": products.addmm,
    "baddbmm": products.baddbmm,
    "_grouped_mm": products.grouped_mm,
    "sum": sums.total,
    "mean": sums.mean,
    "softmax": softmax.softmax,
    "log_softmax": softmax.log_softmax,
    "logsumexp": softmax.logsumexp,
    "cross_entropy": softmax.cross_entropy,
    "rms_norm": norms.rms_norm,
    "layer_norm": norms.layer_norm,
}
# Each adds floats in an order that PyTorch may choose by the shape.
_REPORTED = """
    __rmatmul__ addmm_ baddbmm_ addbmm addbmm_ addmv addmv_ dot vdot inner vecdot einsum tensordot bilinear
    multi_dot chain_matmul _scaled_mm _scaled_grouped_mm cdist pdist cosine_similarity pairwise_distance
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution lstm gru rnn_tanh
    rnn_relu lstm_cell gru_cell batch_norm group_norm instance_norm local_response_norm native_layer_norm
    _fused_rms_norm _weight_norm normalize norm vector_norm matrix_norm var std var_mean std_mean nansum
    nanmean sum_to_size prod cumsum cumsum_ cumprod logcumsumexp softmin gumbel_softmax _softmax _safe_softmax
    _log_softmax cross_entropy_loss index_add index_add_ scatter_add scatter_add_ scatter_reduce
    scatter_reduce_ embedding_bag adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d
    _scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu
    _scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention
""".split()  # noqa: SIM905
# Their backward passes sum over what they broadcast.
_BROADCASTING = "add sub mul div true_divide __add__ __sub__ __mul__ __truediv__".split()  # noqa: SIM905
# On the CPU these round one way in whole vectors, and another in the elements that are left over.
_VECTORISED = """
    silu gelu glu mish elu selu celu softplus sigmoid expit exp2 sinh cosh atan2 logaddexp pow
    __pow__ __rpow__ __ipow__ silu_ gelu_ mish_ elu_ selu_ celu_ sigmoid_ exp2_ sinh_ cosh_ rsqrt_ pow_
""".split()  # noqa: SIM905


def _forms(name: str) -> Iterator[Any]:
    """An operator is a function of several modules, a method, and in an exported program an overload."""
    for owner in torch, Tensor, F, torch._C._nn, torch.special, torch.linalg:
        if callable(function := getattr(owner, name, None)):
            yield function
    if not name.startswith("__") and (packet := getattr(torch.ops.aten, name, None)) is not None:
        yield packet
        yield from (getattr(packet, each) for each in packet.overloads())


# For the last two lists, a function's name is that of its list.
_BROADCASTS, _USES_VECTORS, _RSQRT = "broadcasts", "uses vectors", "rsqrt"
_NAMES = {form: name for name in (*_COVERED, *_REPORTED) for form in _forms(name)}
_NAMES |= {form: _BROADCASTS for name in _BROADCASTING for form in _forms(name)}
_NAMES |= {form: _USES_VECTORS for name in _VECTORISED for form in _forms(name)}
_NAMES |= dict.fromkeys(_forms("rsqrt"), _RSQRT)
_KEYWORDS = {name: frozenset(inspect.signature(each).parameters) for name, each in _COVERED.items()}
_POSITIONS = {name: each.__code__.co_argcount for name, each in _COVERED.items()}
_OPERATORS = torch._ops.OperatorBase, torch._ops.OpOverloadPacket
# Libraries whose operators are listed above, are ours, or do no arithmetic on a row.
_TRANSPARENT = "aten prim prims samebits profiler inductor fsdp c10d _c10d_functional _dtensor".split()  # noqa: SIM905
_SYNONYMS = {"axis": "dim", "keepdims": "keepdim"}


@functools.cache
def show_to_dynamo() -> None:
    """Dynamo hands a mode only the functions on PyTorch's list, which leaves out the private ones."""
    private = [getattr(torch, name, None) for name in (*_COVERED, *_REPORTED) if name.startswith("_")]
    torch.overrides.get_overridable_functions()[torch].extend(filter(None, private))
    if dynamo := sys.modules.get("torch._dynamo.variables.torch"):
        dynamo.get_overridable_functions.cache_clear()


def _opened(function: Any) -> Callable[..., Any]:
    """A mode is off inside a function that it was given. This copy does not ask for the mode."""
    names = function.__globals__ | dict.fromkeys(
        ["has_torch_function", "has_torch_function_unary"], lambda _: False
    )
    copy = types.FunctionType(function.__code__, names, function.__name__, function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


_multi_head_attention = _opened(F.multi_head_attention_forward)
# These run the backward methods of the user's own autograd functions.
_BACKWARD = {each: _opened(each) for each in (Tensor.backward, torch.autograd.backward, torch.autograd.grad)}
_OPEN = "open"
_NAMES |= dict.fromkeys([F.multi_head_attention_forward, *_BACKWARD], _OPEN)


@functools.cache
def _warn(what: str) -> None:
    logging.getLogger("samebits").warning(
        "samebits does not cover %s: PyTorch computes it, and a row's bits may change with its batch", what
    )


def _report(what: str) -> None:
    _warn(what)


def _report_if_opaque(operator: Any) -> None:
    """We cannot see into another library's operators, or into those that take functions."""
    if isinstance(operator, torch._ops.HigherOrderOperator):
        name = operator.__name__
        if not name.startswith(("autograd_function", "dynamo_bypassing", "inductor_compiled")):
            _warn(name)
    elif (name := str(getattr(operator, "overloadpacket", operator))).partition(".")[0] not in _TRANSPARENT:
        _warn(name)


# What torch.compiler.assume_constant_result does, without its import of Dynamo.
_report_if_opaque._dynamo_marked_constant = True  # type: ignore[attr-defined]
_report._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and (tensor.is_cuda or tensor.is_cpu)


def _is_plain(tensor: Tensor) -> bool:
    return _is_dense(tensor) and not hasattr(type(tensor), "__tensor_flatten__")


def _run(name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    given = [*args, *kwargs.values()]
    tensors = [
        x
        for each in given
        for x in (each if isinstance(each, (list, tuple)) else [each])
        if isinstance(x, Tensor)
    ]
    floats = [each for each in tensors if each.is_floating_point() or each.is_complex()]
    if not floats or floats[0].is_meta:
        return func(*args, **kwargs)
    if name not in _COVERED:
        # Integers add exactly, as the counts of tokens for each expert do.
        if (dtype := kwargs.get("dtype")) is None or dtype.is_floating_point or dtype.is_complex:
            _report(name)
        return func(*args, **kwargs)
    others = (
        [each for each in tensors if not _is_plain(each)] if name != "scaled_dot_product_attention" else []
    )
    named = {_SYNONYMS.get(key, key): value for key, value in kwargs.items() if key != "_stacklevel"}
    unknown = [key for key in named if key not in _KEYWORDS[name] and named[key] is not None]
    if not others and not unknown and len(args) <= _POSITIONS[name]:
        result = _COVERED[name](*args, **{key: named[key] for key in named if key in _KEYWORDS[name]})
        if result is not None:
            return result
    # If the call is wrong, this says why.
    result = func(*args, **kwargs)
    if others:
        _report(
            f"{name} of a {type(others[0]).__name__} of layout {others[0].layout} on {others[0].device.type}"
        )
    elif unknown:
        _report(f"{name} with '{unknown[0]}'")
    else:
        _report(
            f"{name} with these arguments" if floats[0].dtype in FLOATS else f"{name} in {floats[0].dtype}"
        )
    return result


def _run_covered(func: Any, args: Sequence[Any], kwargs: dict[str, Any] | None, setting: Any) -> list[Any]:
    """`setting` is the thread's state, which a replay must share."""
    name = _NAMES[func]
    # A trainer's calls are not replayed whole, so the commonest form is spared `_run`'s questions.
    is_simple = not kwargs and len(args) <= _POSITIONS[name] and _are_plain_floats(args)
    result = _COVERED[name](*args) if is_simple else None
    return [_run(name, func, args, kwargs or {}) if result is None else result]


def _are_plain_floats(args: Sequence[Any]) -> bool:
    for each in args:
        if each is not None and not (type(each) in PLAIN_TYPES and each.dtype in FLOATS and _is_dense(each)):
            return False
    return bool(args)


def _autocast() -> list[torch.dtype | None]:
    devices = "cuda", "cpu"
    return [torch.get_autocast_dtype(each) if torch.is_autocast_enabled(each) else None for each in devices]


def _with_gaps(value: Any) -> Any:
    is_float = isinstance(value, Tensor) and value.dtype in FLOATS
    return torch.stack([value, value], -1)[..., 0] if is_float and _is_plain(value) and value.dim() else value


def _element_by_element(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """PyTorch uses no vectors on elements that have gaps between them, in forward or in backward."""
    copies = [_with_gaps(each) for each in args]
    result = func(*copies, **kwargs)
    return args[0].copy_(result) if result is copies[0] and result is not args[0] else result


def _is_f32_on_gpu(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_cuda and value.dtype == torch.float32


def _spread(tensor: Tensor, other: Tensor) -> Tensor:
    return sums.spread(tensor, other) if tensor.requires_grad and _is_plain(tensor) else tensor


class Enabled(OurMode):
    def __init__(self, lasts: bool = False) -> None:
        self.lasts = lasts

    def _checkpoint(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Dynamo hands a mode the whole region as one call."""
        if not is_dynamo_compiling():
            return func(*args, **kwargs)

        def region(*arguments: Any, **named: Any) -> Any:
            with self:
                return args[0](*arguments, **named)

        # Dynamo refuses a first change to the stack of modes inside the region, but not a later one.
        with self:
            pass
        return func(region, *args[1:], **kwargs)

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        """Every call of PyTorch's comes this way, so the commonest take the fewest steps."""
        name = _NAMES.get(func)
        if name is None:
            if isinstance(func, _OPERATORS):
                if func is tag_activation_checkpoint:
                    return self._checkpoint(func, args, kwargs or {})
                _report_if_opaque(func)
        elif name == _BROADCASTS:
            if torch.is_grad_enabled() and len(args) == 2 and all([isinstance(x, Tensor) for x in args]):
                args = _spread(args[0], args[1]), _spread(args[1], args[0])
        elif name in _COVERED and not is_dynamo_compiling():
            setting = _options.for_call(), _autocast() if torch._C._is_any_autocast_enabled() else None
            return replayed(_run_covered, func, args, kwargs, setting)[0]
        elif name == _RSQRT and len(args) == 1 and not kwargs and _is_f32_on_gpu(args[0]):
            # As in our norms' kernels, and on the CPU. PyTorch's is the GPU's approximation.
            return args[0].sqrt().reciprocal()
        elif name == _USES_VECTORS or name == _RSQRT:  # noqa: SIM109
            for each in args:
                if isinstance(each, Tensor) and each.is_cpu and each.dim() > 0:
                    return _element_by_element(func, args, kwargs or {})
        elif name != _OPEN:
            return _run(name, func, args, kwargs or {})
        elif func is F.multi_head_attention_forward:
            with self:
                return _multi_head_attention(*args, **(kwargs or {}))
        elif not is_dynamo_compiling() and all(t is Tensor for t in types):
            with self:
                return _BACKWARD[func](*args, **(kwargs or {}))
        return func(*args, **kwargs) if kwargs else func(*args)
