"""One bf16 attention problem, with the arrays that a peer's kernels read and write."""

from dataclasses import dataclass

import numpy as np

from .emulator import Array, to_bf16

POISON = 0xFFFF


@dataclass(frozen=True)
class Shape:
    batch: int
    heads: int
    kv_heads: int
    length: int
    causal: bool
    head_size: int = 128

    @property
    def group(self) -> int:
        return self.heads // self.kv_heads

    @property
    def scale(self) -> float:
        return float(self.head_size**-0.5)

    def flop(self, backward: bool) -> float:
        """As published tables count it: causal is half of full, and the backward is 2.5 forwards."""
        forward = 4.0 * self.batch * self.heads * self.length**2 * self.head_size
        return forward * (0.5 if self.causal else 1) * (2.5 if backward else 1)


class Attention:
    """Tensors are [batch, heads, length, head size]. Without a seed all are zero, and cost no memory."""

    def __init__(self, shape: Shape, seed: int | None = None):
        self.shape = shape
        random = np.random.default_rng(seed)
        queries = (shape.batch, shape.heads, shape.length, shape.head_size)
        keys = (shape.batch, shape.kv_heads, shape.length, shape.head_size)

        def given(size: tuple[int, ...]) -> Array:
            return np.zeros(size, np.uint16) if seed is None else to_bf16(random.standard_normal(size))

        def wanted(size: tuple[int, ...]) -> Array:
            return np.zeros(size, np.uint16) if seed is None else np.full(size, POISON, np.uint16)

        self.q, self.k, self.v, self.do = given(queries), given(keys), given(keys), given(queries)
        self.o, self.dq, self.dk, self.dv = wanted(queries), wanted(queries), wanted(keys), wanted(keys)
        self.lse = np.zeros(queries[:3], np.float32)
        self.delta = np.zeros(queries[:3], np.float32)
