"""Overrides for torchtitan 0.4, as in `--override samebits.torchtitan.attention`."""

import dataclasses
import functools
from typing import Any

import torch
from torchtitan.components.optim.optim import GradientClipper, Optim
from torchtitan.config.override import override
from torchtitan.models.common.attention import attention as theirs
from torchtitan.tools import utils

from samebits.torch import flex_attention, varlen_attn
from samebits.torch.parallel import _gradients


@functools.cache
def _replace_kernels() -> None:
    """Their subclasses, for context parallelism and windows, all come down to two functions."""
    flex = theirs.FlexInnerAttention
    build = flex.__init__

    @functools.wraps(build)
    def build_on_samebits(layer: Any, config: Any) -> None:
        # Not sooner: the deterministic mode sets this attribute too, before the model is built.
        flex._compiled_flex_attn = flex_attention
        build(layer, config)

    flex.__init__ = build_on_samebits
    theirs._varlen_attn = varlen_attn
    # Each varlen layer would load FlashAttention-3, which need not be installed.
    utils.get_cuda_flash_attention_impl = lambda: None


@override(target=theirs.InnerAttention.Config, description="Flex and varlen attention on samebits")  # type: ignore[untyped-decorator]
def attention(config: Any) -> Any:
    """Holds for the whole process. The layers keep their classes, by which torchtitan finds their masks."""
    _replace_kernels()
    return config


class _Clipper(GradientClipper):
    @dataclasses.dataclass(kw_only=True, slots=True)
    class Config(GradientClipper.Config):
        pass

    @torch.no_grad()
    def clip_grad_norm_(self, parameters: list[Any], max_norm: float, *, parallelism_context: Any) -> Any:
        stages = parallelism_context.get_optional_mesh("pp")
        given = [each for each in parameters if each.grad is not None]
        group = None if stages is None else stages.get_group()
        norm = _gradients.total_norm([each.grad for each in given], group, parameters[0].device)
        # One call takes the tensors of one mesh.
        by_mesh: dict[Any, list[Any]] = {}
        for each in given:
            by_mesh.setdefault(getattr(each.grad, "device_mesh", None), []).append(each)
        for alike in by_mesh.values():
            torch.nn.utils.clip_grads_with_norm_(alike, max_norm, norm, foreach=True)
        return norm


class _Optim(Optim):
    @dataclasses.dataclass(kw_only=True, slots=True)
    class Config(Optim.Config):
        pass

    def __init__(self, config: Any, *, model_parts: list[Any], **others: Any) -> None:
        super().__init__(config, model_parts=model_parts, **others)
        for part in model_parts:
            _gradients.order_sums(part)


@override(target=Optim.Config, exact=True, description="The same gradient bits under FSDP and HSDP")  # type: ignore[untyped-decorator]
def gradients(config: Any) -> Any:
    """The optimizer is the one component that is handed the sharded model."""
    if type(config.gradient_clipper) is not GradientClipper.Config:
        raise ValueError(f"samebits would replace the clipper {type(config.gradient_clipper).__qualname__}")
    settings = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    return _Optim.Config(**settings | {"gradient_clipper": _Clipper.Config()})
