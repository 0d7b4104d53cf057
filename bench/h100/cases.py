"""The measured problems, and their results in plain f32 PyTorch."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

HEADS = 32
KEY_HEADS = 8
GROUP = HEADS // KEY_HEADS
_BLOCK = 128
_CHUNK = 8 * _BLOCK

Mod = Callable[..., Tensor]


def causal(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
    return q >= kv


def _window(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
    return (q >= kv) & (q - kv < 1024)


def _softcap(score: Tensor, b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
    return 20 * torch.tanh(score / 20)


def _alibi(score: Tensor, b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
    return score + torch.exp2(-8.0 * (h + 1) / HEADS) * (kv - q)


def mixed_lengths(shortest: int, longest: int) -> Iterator[int]:
    """The same endless series in every run."""
    generator = random.Random(0)
    while True:
        yield generator.randint(shortest, longest)


def _lists(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """How many blocks are set in each row, and which."""
    flags = blocks.int()[None, None]
    return flags.sum(-1).int(), flags.argsort(dim=-1, descending=True, stable=True).int()


@dataclass(frozen=True)
class Case:
    name: str
    mask: Mod | None = causal
    score_mod: Mod | None = None
    batch: int = 4
    heads: tuple[int, int] = HEADS, KEY_HEADS
    length: int = 4096
    head_size: int = 128
    dtype: torch.dtype = torch.bfloat16
    # These two are `length` and `head_size` unless given. One query is a decoded token, and has no gradient.
    queries: int = 0
    value_size: int = 0
    # Causal documents: of one length under a mask, or of these lengths and given by their offsets.
    document_length: int = 0
    packed: tuple[int, ...] = ()
    # Each block of queries keeps this many blocks of keys, whole.
    random_blocks: int = 0
    bias_form: Literal["full", "relative"] | None = None
    learns_bias: bool = False
    # How samebits is called.
    takes_block_mask: bool = False
    fast: bool = False

    @property
    def query_length(self) -> int:
        return self.queries or self.length

    @property
    def trains(self) -> bool:
        return self.query_length > 1

    @property
    def has_no_mods(self) -> bool:
        return self.mask in (None, causal) and not (
            self.score_mod or self.bias_form or self.document_length or self.random_blocks
        )

    @cached_property
    def mask_mod(self) -> Mod | None:
        if self.random_blocks:
            count = self.length // _BLOCK
            ranks = torch.rand(count, count, generator=torch.Generator().manual_seed(0)).argsort()
            kept = (ranks < self.random_blocks).to("cuda")
            return lambda b, h, q, kv: kept[q // _BLOCK, kv // _BLOCK]
        if self.packed:
            document = torch.repeat_interleave(torch.tensor(self.packed, device="cuda")).int()
        elif self.document_length:
            document = (torch.arange(self.length, device="cuda") // self.document_length).int()
        else:
            return self.mask
        return lambda b, h, q, kv: (q >= kv) & (document[q] == document[kv])

    @cached_property
    def bias(self) -> Tensor | None:
        noise = partial(torch.randn, device="cuda", requires_grad=self.learns_bias)
        if self.bias_form == "full":
            return noise(self.heads[0], self.length, self.length, dtype=self.dtype)
        return noise(self.heads[0], 2 * self.length - 1) if self.bias_form else None

    def score_mod_with(self, bias: Tensor | None) -> Mod | None:
        if bias is None:
            return self.score_mod
        if self.bias_form == "full":
            return lambda score, b, h, q, kv: score + bias[h, q, kv]
        middle = self.length - 1
        return lambda score, b, h, q, kv: score + bias[h, q - kv + middle]

    def _chunks(self) -> Iterator[tuple[Tensor, Tensor]]:
        """The indices of some queries, as a column, and of all keys."""
        keys = torch.arange(self.length, device="cuda", dtype=torch.int32)
        for rows in torch.split(torch.arange(self.query_length, device="cuda").int(), _CHUNK):
            yield rows[:, None], keys

    @cached_property
    def _kept_in_blocks(self) -> Tensor:
        """`create_block_mask` would hold the whole mask at once, which at length 65536 takes 36 GB."""
        counts = []
        for rows, keys in self._chunks():
            kept = self.mask_mod(0, 0, rows, keys) if self.mask_mod else rows + keys >= 0
            kept = torch.nn.functional.pad(kept, (0, -len(keys) % _BLOCK, 0, -len(rows) % _BLOCK))
            counts.append(kept.view(len(kept) // _BLOCK, _BLOCK, -1, _BLOCK).sum((1, 3)))
        return torch.cat(counts)

    @cached_property
    def block_mask(self) -> BlockMask | None:
        if not self.mask_mod:
            return None
        full = self._kept_in_blocks == _BLOCK**2
        mask: BlockMask = BlockMask.from_kv_blocks(
            *_lists((self._kept_in_blocks > 0) & ~full),
            *_lists(full),
            mask_mod=None if self.random_blocks else self.mask_mod,
            seq_lengths=(self.query_length, self.length),
        )
        return mask

    def forward_flop(self) -> int:
        """Counts kept positions only."""
        sizes = self.head_size + (self.value_size or self.head_size)
        return 2 * self.batch * self.heads[0] * int(self._kept_in_blocks.sum()) * sizes

    def make_tensors(self) -> list[Tensor]:
        """Query, key, value, and the gradient of the output."""
        queries, keys = (self.heads[0], self.query_length), (self.heads[1], self.length)
        noise = partial(torch.randn, device="cuda", dtype=self.dtype)
        sizes = [self.head_size] * 2 + [self.value_size or self.head_size] * 2
        tensors = [
            noise(1, rows, heads, size).transpose(1, 2)
            if self.packed
            else noise(self.batch, heads, rows, size)
            for (heads, rows), size in zip((queries, keys, keys, queries), sizes, strict=True)
        ]
        return [tensor.requires_grad_(self.trains and i < 3) for i, tensor in enumerate(tensors)]

    def leaves(self, tensors: list[Tensor]) -> list[Tensor]:
        """What has a gradient."""
        return [each for each in (*tensors, self.bias) if each is not None and each.requires_grad]

    def checked_part(self, tensor: Tensor) -> Tensor:
        """The last key head, or the query heads that read it, of the last sequence.

        A bias's gradient is a sum over the batch, so it takes every sequence.
        """
        if tensor.dim() < 4:
            return tensor[-(len(tensor) // self.heads[1]) :]
        return tensor[0 if self.learns_bias else -1 :, -(tensor.shape[1] // self.heads[1]) :]

    def reference(self, tensors: list[Tensor]) -> list[Tensor]:
        """The output and the gradients, for the part that `checked_part` picks."""
        q, k, v, out_gradient = (self.checked_part(tensor).detach().float() for tensor in tensors)
        inputs = [tensor.requires_grad_(self.trains) for tensor in (q, k, v)]
        bias = None if self.bias is None else self.bias.detach().float().requires_grad_(self.learns_bias)
        score_mod = self.score_mod_with(bias)
        heads = torch.arange(self.heads[0], device="cuda")[-q.shape[1] :, None, None]
        outs = []
        for rows, keys in self._chunks():
            place = (self.batch - 1, heads, rows, keys)
            scores = q[:, :, rows[:, 0]] @ k.mT * self.head_size**-0.5
            if score_mod:
                scores = score_mod(scores, *place)
            if self.mask_mod:
                scores = scores.masked_fill(~self.mask_mod(*place), -torch.inf)
            out = scores.softmax(-1) @ v
            if self.trains:
                torch.autograd.backward(out, out_gradient[:, :, rows[:, 0]])
            outs.append(out.detach())
        results = [torch.cat(outs, 2), *(tensor.grad for tensor in inputs if tensor.grad is not None)]
        return results if bias is None or bias.grad is None else [*results, self.checked_part(bias.grad)]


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
