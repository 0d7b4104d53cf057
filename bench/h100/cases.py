"""The measured problems, and their results in plain f32 PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

HEADS = 32
KEY_HEADS = 8
GROUP = HEADS // KEY_HEADS
_CHUNK = 2048

Mod = Callable[..., Tensor]


def _causal(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
    return q >= kv


def _window(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
    return (q >= kv) & (q - kv < 1024)


def _softcap(score: Tensor, b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
    return 20 * torch.tanh(score / 20)


def _alibi(score: Tensor, b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
    return score + torch.exp2(-8.0 * (h + 1) / HEADS) * (kv - q)


@dataclass(frozen=True)
class Case:
    name: str
    mask: Mod | None = _causal
    score_mod: Mod | None = None
    document_length: int = 0
    batch: int = 4
    length: int = 4096
    head_size: int = 128

    @property
    def has_no_mods(self) -> bool:
        return self.mask in (None, _causal) and not self.score_mod and not self.document_length

    @cached_property
    def mask_mod(self) -> Mod | None:
        if not self.document_length:
            return self.mask
        document = (torch.arange(self.length, device="cuda") // self.document_length).int()
        return lambda b, h, q, kv: (q >= kv) & (document[q] == document[kv])

    def make_tensors(self) -> list[Tensor]:
        """Query, key, value, and the gradient of the output."""
        shapes = [(self.batch, h, self.length, self.head_size) for h in (HEADS, KEY_HEADS, KEY_HEADS, HEADS)]
        tensors = [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes]
        return [tensor.requires_grad_(i < 3) for i, tensor in enumerate(tensors)]

    def forward_flop(self) -> int:
        """Counts kept positions only."""
        keys = torch.arange(self.length, device="cuda")
        kept = self.length**2
        if self.mask_mod:
            kept = sum(
                int(self.mask_mod(0, 0, rows[:, None], keys).sum()) for rows in torch.split(keys, _CHUNK)
            )
        return 4 * self.batch * HEADS * kept * self.head_size

    def reference(self, tensors: list[Tensor]) -> list[Tensor]:
        """The output and the three gradients, for the part that `checked_part` picks."""
        q, k, v, out_gradient = (checked_part(tensor).detach().float() for tensor in tensors)
        inputs = [tensor.requires_grad_() for tensor in (q, k, v)]
        heads = torch.arange(HEADS - GROUP, HEADS, device="cuda")[:, None, None]
        keys = torch.arange(self.length, device="cuda")
        outs = []
        for rows in torch.split(keys, _CHUNK):
            place = (self.batch - 1, heads, rows[:, None], keys)
            scores = q[:, rows] @ k.mT * self.head_size**-0.5
            if self.score_mod:
                scores = self.score_mod(scores, *place)
            if self.mask_mod:
                scores = scores.masked_fill(~self.mask_mod(*place), -torch.inf)
            out = scores.softmax(-1) @ v
            torch.autograd.backward(out, out_gradient[:, rows])
            outs.append(out.detach())
        return [torch.cat(outs, 1), *(tensor.grad for tensor in inputs if tensor.grad is not None)]


def checked_part(tensor: Tensor) -> Tensor:
    """The last sequence's last key head, or the query heads that read it."""
    return tensor[-1, -(tensor.shape[1] // KEY_HEADS) :]


CAUSAL = Case("causal")
DOCUMENTS = Case("documents of 700", document_length=700)
MAIN = [
    Case("full", mask=None),
    CAUSAL,
    Case("softcap 20", score_mod=_softcap),
    Case("ALiBi", score_mod=_alibi),
    Case("window of 1024", mask=_window),
    DOCUMENTS,
]
OTHER_SIZES = [
    replace(CAUSAL, name="causal, length 1024", batch=16, length=1024),
    replace(CAUSAL, name="causal, length 32768", batch=1, length=32768),
    replace(CAUSAL, name="causal, head size 64", head_size=64),
]
