"""A drop-in for PyTorch's flex_attention, and whole samebits graphs as differentiable operators."""

from samebits.torch._block_mask import mask_from_mod
from samebits.torch._flex import flex_attention
from samebits.torch._ops import run_graph
from samebits.torch._options import options
from samebits.torch._symbolic import TraceError

__all__ = ["TraceError", "flex_attention", "mask_from_mod", "options", "run_graph"]
