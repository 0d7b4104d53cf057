"""Each implementation as a function of query, key and value."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention import flex_attention as pytorch

import samebits.torch as ours
from bench.h100.cases import Case

OURS = "samebits"
FLEX = "FlexAttention"
CUDNN = "cuDNN"
FLASH = "FlashAttention-2"
OURS_FAST = "samebits, fast"
OURS_LISTED = "samebits, BlockMask"


@dataclass
class Contender:
    name: str
    attend: Callable[..., Any]
    setting: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext

    def results(self, tensors: list[Tensor]) -> list[Tensor]:
        """The output and the three gradients."""
        with self.setting():
            out = self.attend(*tensors[:3])
            return [out.detach(), *torch.autograd.grad(out, tensors[:3], tensors[3])]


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


def samebits_for(case: Case) -> Contender:
    mask = ours.mask_from_mod(case.mask_mod) if case.mask_mod else None
    attend = partial(ours.flex_attention, score_mod=case.score_mod, block_mask=mask, enable_gqa=True)
    return Contender(OURS, attend)


def contenders_for(case: Case) -> list[Contender]:
    torch.compiler.reset()
    # A backward pass is timed several times over, and so must not overwrite what was saved for it.
    torch._functorch.config.donated_buffer = False
    mask = None
    if case.mask_mod:
        mask = pytorch.create_block_mask(case.mask_mod, None, None, case.length, case.length)
    mods: dict[str, Any] = {"score_mod": case.score_mod, "block_mask": mask, "enable_gqa": True}
    first = samebits_for(case)
    found = [
        first,
        Contender(FLEX, partial(torch.compile(pytorch.flex_attention, dynamic=False), **mods)),
        Contender(OURS_LISTED, partial(ours.flex_attention, **mods)),
    ]
    if case.has_no_mods:
        sdpa = torch.nn.functional.scaled_dot_product_attention
        attend = partial(sdpa, is_causal=mask is not None, enable_gqa=True)
        found.append(Contender(CUDNN, attend, partial(sdpa_kernel, SDPBackend.CUDNN_ATTENTION)))
        found.append(Contender(FLASH, attend, _deterministic_flash))
        found.append(Contender(OURS_FAST, first.attend, partial(ours.options, fast=True)))
    return found
