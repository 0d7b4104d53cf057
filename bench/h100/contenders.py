"""Each implementation as a function of query, key and value."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention import flex_attention as pytorch
from torch.nn.attention.varlen import varlen_attn

import samebits.torch as ours
from bench.h100 import flash3
from bench.h100.cases import Case

OURS = "samebits"
OURS_FAST = "samebits, fast"
OURS_LISTED = "samebits, BlockMask"
FLEX = "FlexAttention"
CUDNN = "cuDNN"
EFFICIENT = "SDPA, efficient"
FLASH2 = "FlashAttention-2"
FLASH2_ORDERED = "FlashAttention-2, deterministic"
FLASH3 = "FlashAttention-3"
FLASH3_ORDERED = "FlashAttention-3, deterministic"


@dataclass
class Contender:
    name: str
    attend: Callable[..., Any]
    setting: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext

    def results(self, case: Case, tensors: list[Tensor]) -> list[Tensor]:
        """The output and the gradients."""
        with self.setting():
            out = self.attend(*tensors[:3])
            gradients = torch.autograd.grad(out, case.leaves(tensors), tensors[3]) if case.trains else ()
        return [out.detach(), *gradients]


@contextlib.contextmanager
def _deterministic_flash() -> Iterator[None]:
    torch.use_deterministic_algorithms(True)
    # Filling new tensors is no part of the kernel.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            yield
    finally:
        torch.use_deterministic_algorithms(False)


def _on_packed(case: Case, function: Callable[..., Any], **keywords: Any) -> Callable[..., Any]:
    """Only views stand between the layouts, in the backward pass too."""
    offsets = torch.tensor([0, *case.packed], device="cuda").cumsum(0).int()
    tables = offsets, offsets, max(case.packed), max(case.packed)

    def attend(*tensors: Tensor) -> Any:
        rows = (tensor.squeeze(0).transpose(0, 1) for tensor in tensors)
        return function(*rows, *tables, **keywords).transpose(0, 1).unsqueeze(0)

    return attend


def _with_mods(case: Case, function: Callable[..., Any], mask: Any) -> Callable[..., Any]:
    grouped = case.heads[0] != case.heads[1]
    return partial(function, score_mod=case.score_mod_with(case.bias), block_mask=mask, enable_gqa=grouped)


def samebits_for(case: Case) -> Contender:
    if case.packed:
        attend = _on_packed(case, ours.varlen_attn, window_size=(-1, 0))
    elif case.mask_mod and not case.takes_block_mask:
        attend = _with_mods(case, ours.flex_attention, ours.mask_from_mod(case.mask_mod))
    else:
        attend = _with_mods(case, ours.flex_attention, case.block_mask)
    return Contender(OURS, attend, partial(ours.options, fast=True) if case.fast else contextlib.nullcontext)


def _compiled_flex(case: Case) -> Callable[..., Any]:
    # A backward pass is timed several times over, and so must not overwrite what was saved for it.
    torch._functorch.config.donated_buffer = False
    torch._dynamo.config.recompile_limit = 256
    compiled = torch.compile(pytorch.flex_attention, dynamic=False, fullgraph=True)
    return _with_mods(case, compiled, case.block_mask)


def _flash3(case: Case, deterministic: bool) -> Callable[..., Any]:
    interface = flash3.interface()
    keywords = {"causal": case.mask is not None, "deterministic": deterministic}
    if case.packed:
        return _on_packed(case, interface.flash_attn_varlen_func, **keywords)
    # Only the second chooses by itself how to split the keys.
    function = (
        partial(interface.flash_attn_func, **keywords) if case.trains else interface.flash_attn_with_kvcache
    )
    return lambda *tensors: function(*(tensor.transpose(1, 2) for tensor in tensors)).transpose(1, 2)


def _fixed_kernels(case: Case, names: Collection[str]) -> Iterator[Contender]:
    """The peers that take no mods."""
    sdpa = partial(
        torch.nn.functional.scaled_dot_product_attention,
        is_causal=case.mask is not None,
        enable_gqa=case.heads[0] != case.heads[1],
    )
    if case.dtype == torch.float32:
        yield Contender(EFFICIENT, sdpa, partial(sdpa_kernel, SDPBackend.EFFICIENT_ATTENTION))
        return
    if case.packed:
        yield Contender(FLASH2, _on_packed(case, varlen_attn, window_size=(-1, 0)))
    else:
        yield Contender(CUDNN, sdpa, partial(sdpa_kernel, SDPBackend.CUDNN_ATTENTION))
        yield Contender(FLASH2_ORDERED, sdpa, _deterministic_flash)
    if FLASH3 in names and flash3.is_installed():
        yield Contender(FLASH3, _flash3(case, deterministic=False))
        # It has no deterministic backward pass for larger heads.
        if case.trains and case.head_size <= 192:
            yield Contender(FLASH3_ORDERED, _flash3(case, deterministic=True))


def contenders_for(case: Case, names: Collection[str]) -> list[Contender]:
    """samebits, and those of `names` that can run the case."""
    first = samebits_for(case)
    others = [Contender(FLEX, _compiled_flex(case))] if FLEX in names else []
    others.append(Contender(OURS_LISTED, _with_mods(case, ours.flex_attention, case.block_mask)))
    if case.has_no_mods:
        others += _fixed_kernels(case, names)
        others.append(Contender(OURS_FAST, first.attend, partial(ours.options, fast=True)))
    return [first, *(contender for contender in others if contender.name in names)]
