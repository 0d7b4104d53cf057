"""Tensor parallelism whose forward pass has the bits of one device."""

from samebits.torch.parallel._linear import column_parallel_linear, row_parallel_linear
from samebits.torch.parallel._styles import ColwiseParallel, RowwiseParallel, SequenceParallel

__all__ = [
    "ColwiseParallel",
    "RowwiseParallel",
    "SequenceParallel",
    "column_parallel_linear",
    "row_parallel_linear",
]
