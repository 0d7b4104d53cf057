"""Executes one MFMA instruction in the emulator, on whole matrices."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .emulator import Array, Launch, assemble, to_bf16

CDNA3_OPCODES = [
    f"v_mfma_f32_{shape}"
    for shape in (
        "32x32x8_bf16",
        "16x16x16_bf16",
        "32x32x8_f16",
        "16x16x16_f16",
        "32x32x2_f32",
        "16x16x4_f32",
    )
]
CDNA4_OPCODES = [
    f"v_mfma_f32_{shape}_{kind}" for shape in ("32x32x16", "16x16x32") for kind in ("bf16", "f16")
]

# For a matrix ("A", "B" or "C"), a row and a column: the register, the lane, and the half of the word.
Layout = Callable[[str, int, int], tuple[int, int, int]]


@dataclass(frozen=True)
class Mfma:
    target: str
    opcode: str

    @property
    def size(self) -> int:
        return int(re.findall(r"\d+", self.opcode)[1])

    @property
    def depth(self) -> int:
        return int(re.findall(r"\d+", self.opcode)[3])

    @property
    def input(self) -> str:
        return self.opcode.rsplit("_", 1)[1]

    def published_layout(self, matrix: str, row: int, column: int) -> tuple[int, int, int]:
        """As AMD's matrix instruction calculator prints it for CDNA3, with longer runs for CDNA4."""
        if matrix == "C":
            return 4 * (row // (256 // self.size)) + row % 4, self.size * (row // 4) % 64 + column, 0
        k, other = (column, row) if matrix == "A" else (row, column)
        run = self.depth * self.size // 64
        return k % run // 2, self.size * (k // run) + other, k % run % 2

    def multiply(self, a: Array, b: Array, c: Array, layout: Layout, cdna3_rounding: bool = False) -> Array:
        """a b + c, for f32 arrays whose values the instruction's types can hold."""
        registers = np.zeros((24, 64), np.uint32)
        for matrix, first, bits in (
            ("A", 0, self._bits(a)),
            ("B", 4, self._bits(b)),
            ("C", 8, c.view(np.uint32)),
        ):
            for (row, column), value in np.ndenumerate(bits):
                register, lane, half = layout(matrix, row, column)
                registers[first + register, lane] |= int(value) << 16 * half
        memory = np.ascontiguousarray(registers.T)
        launch = Launch(_probe(self), (1, 1, 1), 64, [(0, memory), (8, memory)])
        assert launch.run(cdna3_rounding=cdna3_rounding).faults == []
        result = np.empty_like(c)
        for row, column in np.ndindex(c.shape):
            register, lane, _ = layout("C", row, column)
            result[row, column] = memory.view(np.float32)[lane, 8 + register]
        return result

    def _bits(self, values: Array) -> Array:
        if self.input == "f32":
            return values.view(np.uint32)
        return to_bf16(values) if self.input == "bf16" else values.astype(np.float16).view(np.uint16)


@functools.cache
def _probe(mfma: Mfma) -> bytes:
    """Loads 24 words for each lane into v8 to v31: A, B and C. Stores them back after the instruction."""
    inputs, sums = max(1, mfma.size * mfma.depth // 128), f"v[16:{15 + mfma.size**2 // 64}]"
    pieces = [(f"v[{8 + word}:{11 + word}]", f"s[4:5] offset:{4 * word}") for word in range(0, 24, 4)]
    lines = [
        "v_mul_u32_u24 v1, 96, v0",
        *(f"global_load_dwordx4 {data}, v1, {place}" for data, place in pieces),
    ]
    lines += ["s_waitcnt vmcnt(0)", f"{mfma.opcode} {sums}, v[8:{7 + inputs}], v[12:{11 + inputs}], {sums}"]
    lines += ["s_nop 15", "s_nop 3", *(f"global_store_dwordx4 v1, {data}, {place}" for data, place in pieces)]
    return assemble(mfma.target, "\n".join(lines))
