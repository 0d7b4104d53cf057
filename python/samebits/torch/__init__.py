"""A drop-in for PyTorch's flex_attention, and whole samebits graphs as differentiable operators."""

import torch

if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 8):
    raise ImportError(f"samebits needs PyTorch 2.8 or later; this is {torch.__version__}")

from samebits.torch._difference import first_difference
from samebits.torch._enabled import enable, enabled
from samebits.torch._flex import AuxOutput, AuxRequest, flex_attention
from samebits.torch._launch import synchronize
from samebits.torch._mod_mask import mask_from_mod
from samebits.torch._mods import TraceError
from samebits.torch._options import options
from samebits.torch._run_graph import run_graph
from samebits.torch._sdpa import scaled_dot_product_attention
from samebits.torch._sparse import sparse_attention
from samebits.torch._varlen import varlen_attn

__all__ = [
    "AuxOutput",
    "AuxRequest",
    "TraceError",
    "enable",
    "enabled",
    "first_difference",
    "flex_attention",
    "mask_from_mod",
    "options",
    "run_graph",
    "scaled_dot_product_attention",
    "sparse_attention",
    "synchronize",
    "varlen_attn",
]
