"""What the fused layers ask of their tensors."""

from typing import Any

import torch

from samebits.torch._autograd import PLAIN_TYPES

# The function of an expression that rounds to each type.
ROUNDINGS = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: ""}


def suit_kernels(*tensors: Any) -> bool:
    """No mode has a say: a checkpoint must save the same tensors when it recomputes, under other modes."""
    first = tensors[0]
    for x in tensors:
        if type(x) not in PLAIN_TYPES or x.dtype not in ROUNDINGS or x.layout != torch.strided or x.is_nested:
            return False
        if x.device != first.device:
            return False
    return (first.is_cuda or first.is_cpu) and not torch._C._are_functorch_transforms_active()
