"""Sends a loaded vLLM model's products and norms through `enabled()`, rounded where Transformers rounds."""

import functools
import logging
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from vllm.distributed import get_tp_group
from vllm.model_executor.layers.attention import Attention, MMEncoderAttention
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.model_executor.layers.layernorm import GemmaRMSNorm, RMSNorm
from vllm.model_executor.layers.linear import RowParallelLinear, UnquantizedLinearMethod
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding
from vllm.model_executor.layers.vocab_parallel_embedding import UnquantizedEmbeddingMethod

from samebits.torch import enabled
from samebits.torch._enabled.sums import PART
from samebits.torch.parallel import row_parallel_linear
from samebits.torch.parallel._exchange import check_row_parallel
from samebits.vllm import NAME, _fused

# The methods by which vLLM enters a model.
_ENTRIES = "forward", "compute_logits", "compute_logits_local", "embed_multimodal"
# Each has a kernel of its own for log-softmax, under one name.
_SAMPLERS = "gpu.sample.logprob", "gpu.sample.prompt_logprob", "cpu.logprob"


def _inside_enabled(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def run(*arguments: Any, **named: Any) -> Any:
        with enabled():
            return function(*arguments, **named)

    return run


def _linear(layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.linear(x, layer.weight, bias)


def _row_parallel(layer: Any, input_: Tensor) -> Any:
    x = input_ if layer.input_is_parallel else input_.chunk(layer.tp_size, -1)[layer.tp_rank]
    now, later = (None, layer.bias) if layer.skip_bias_add else (layer.bias, None)
    out = row_parallel_linear(x, layer.weight, now, group=get_tp_group().device_group)
    return (out, later) if layer.return_bias else out


def _normed(layer: Any, x: Tensor) -> Any:
    is_usual = type(layer).forward_native is RMSNorm.forward_native and layer.variance_size_override is None
    if is_usual and layer.pass_weight and x.dtype == layer.weight.dtype and x.shape[-1] <= PART:
        return _fused.rms_norm(x, layer.weight, layer.variance_epsilon)
    return layer.forward_native(x)


def _norm(layer: Any, x: Tensor, residual: Tensor | None = None) -> Any:
    """vLLM would norm the sum before it is rounded."""
    if residual is None:
        return _normed(layer, x)
    total = (x + residual).to(x.dtype)
    return _normed(layer, total), total


def _rope(layer: Any, positions: Tensor, query: Tensor, key: Tensor | None = None) -> Any:
    angles = layer.cos_sin_cache
    is_usual = layer.is_neox_style and positions.dim() == 1 and angles.device == query.device
    if is_usual and key is not None and query.dtype == key.dtype == angles.dtype:
        return _fused.rope(positions, query, key, layer.head_size, angles)
    return layer.forward_native(positions, query, key)


def _token_logprobs(logits: Tensor, token_ids: Tensor) -> Tensor:
    with enabled():
        return logits.log_softmax(-1, dtype=torch.float32).gather(-1, token_ids.long())


def _cover(name: str, layer: Any) -> str | None:
    """Gives what stays vLLM's, if that could change with the batch."""
    method = getattr(layer, "quant_method", None)
    if isinstance(layer, Attention) and layer.attn_backend.get_name() == NAME:
        # `enabled()` would report the operator that hides this layer from torch.compile.
        layer.use_direct_call = True
    elif isinstance(layer, AttentionLayerBase):
        return f"{type(layer).__name__} on {layer.get_attn_backend().get_name()}"
    elif isinstance(layer, MMEncoderAttention) and layer.attn_backend.name != "TORCH_SDPA":
        return f"MMEncoderAttention on {layer.attn_backend.name}"
    elif isinstance(layer, (RMSNorm, GemmaRMSNorm)):
        layer._forward_method = functools.partial(_norm, layer)
    elif getattr(type(layer), "forward_native", None) is RotaryEmbedding.forward_native:
        layer._forward_method = functools.partial(_rope, layer)
    elif method is not None and type(method) in (UnquantizedLinearMethod, UnquantizedEmbeddingMethod):
        method.apply = _linear
        if isinstance(layer, RowParallelLinear) and layer.tp_size > 1:
            if not layer.reduce_results or type(layer).forward is not RowParallelLinear.forward:
                return "a sum over ranks outside RowParallelLinear"
            check_row_parallel(layer.input_size, layer.tp_size, name)
            layer.forward = functools.partial(_row_parallel, layer)
    elif method is not None:
        return type(method).__name__
    return None


def warn(what: str) -> None:
    logging.getLogger("samebits").warning(
        "samebits does not cover %s: vLLM computes it, and a row's bits may change with its batch", what
    )


def cover(model: Any) -> None:
    for what in sorted({_cover(name, layer) or "" for name, layer in model.named_modules()} - {""}):
        warn(what)
    for entry in _ENTRIES:
        if hasattr(model, entry):
            setattr(model, entry, _inside_enabled(getattr(model, entry)))
    if isinstance(pooler := getattr(model, "pooler", None), torch.nn.Module):
        pooler.forward = _inside_enabled(pooler.forward)
    for name in _SAMPLERS:
        if sampler := sys.modules.get(f"vllm.v1.worker.{name}"):
            vars(sampler)["compute_token_logprobs"] = _token_logprobs
