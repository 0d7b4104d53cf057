"""Dropout's seed, which comes from PyTorch's generator."""

import torch
from torch import Tensor


def draw_seed(probability: float, device: torch.device) -> Tensor:
    """A tensor on the device, so that checkpoints replay it and each replay of a CUDA graph draws anew."""
    if not 0 <= probability <= 1:
        raise ValueError(f"dropout's probability must be from 0 to 1, not {probability}")
    return torch.randint(1 << 62, (), device=device)
