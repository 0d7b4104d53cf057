"""Launches of the hand-written attention kernels in a checkout of ROCm/aiter, as of commit e4048607."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .attention import Attention
from .emulator import Argument, Array, EmulatorError, Launch

SLOT_BYTES = 16


def _launch(code: bytes, grid: tuple[int, int, int], threads: int, arguments: Sequence[Argument]) -> Launch:
    return Launch(code, grid, threads, [(SLOT_BYTES * slot, value) for slot, value in enumerate(arguments)])


def _strides(tensor: Array) -> tuple[int, int, int]:
    """In bytes, between heads, batches and rows."""
    return tensor.strides[1], tensor.strides[0], tensor.strides[2]


def _row_first(tensor: Array) -> tuple[int, int, int]:
    return tensor.strides[2], tensor.strides[1], tensor.strides[0]


def _grid(problem: Attention, tile: int, paired: bool = False) -> tuple[int, int, int]:
    """Under a causal mask, one workgroup takes a short tile and a long one."""
    tiles = math.ceil(problem.shape.length / tile)
    return math.ceil(tiles / 2) if paired else tiles, problem.shape.heads, problem.shape.batch


@dataclass
class Backward:
    launches: list[Launch]
    dk_by_query_head: Array
    dv_by_query_head: Array


@dataclass(frozen=True)
class Aiter:
    checkout: Path
    target: str
    rounding: str = "rtne"  # Of f32 to bf16 on gfx942: to nearest even, or "rtna" for ties away from zero.

    def _code(self, folder: str, name: str) -> bytes:
        path = self.checkout / "hsa" / self.target / folder / f"{name}.co"
        if not path.is_file():
            raise EmulatorError(f"{path} is missing: is {self.checkout} a checkout of ROCm/aiter?")
        return path.read_bytes()

    @property
    def _suffix(self) -> str:
        return f"_{self.rounding}" if self.target == "gfx942" else ""

    def forward(self, p: Attention) -> Launch:
        shape, tile = p.shape, 256
        folder = "fmha_v3_fwd/MI300" if self.target == "gfx942" else "fmha_v3_fwd"
        code = self._code(folder, f"fwd_hd128_bf16{'_causal' * shape.causal}{self._suffix}")
        order = 3 if shape.causal and (shape.heads % 8 or shape.length > 16384) else 5
        row, head, batch = _row_first(p.q)
        arguments: list[Argument] = [
            p.o,
            p.q,
            p.k,
            p.v,
            p.lse,
            shape.scale,
            shape.length,
            row,
            tile * row,
            head,
            batch,
        ]
        arguments += [shape.group, *_row_first(p.k), order, 1, shape.length, 128, 128, shape.heads]
        arguments += [*_row_first(p.v), *_row_first(p.o), 0, 0, p.lse.strides[1]]
        return _launch(code, _grid(p, tile, shape.causal), 512, arguments)

    def backward(self, p: Attention, f32_atomics: bool = True) -> Backward:
        """The sums of O dO, the gradients with atomics on dQ, and the conversion of dQ to bf16."""
        shape, folder = p.shape, "fmha_v3_bwd"
        converts = f32_atomics or self.target == "gfx950"
        dq = np.zeros(p.q.shape, np.float32 if f32_atomics else np.uint16)
        dk, dv = np.zeros(p.q.shape, np.uint16), np.zeros(p.q.shape, np.uint16)
        sums: list[Argument] = [p.o, p.do, p.delta, *_strides(p.o), *_strides(p.do), *_strides(p.delta)]
        launches = [
            _launch(self._code(folder, "bwd_hd128_odo_bf16"), _grid(p, 128), 256, [*sums, shape.length, 128])
        ]

        tile = 192 if self.target == "gfx942" else 256
        variant = f"a{32 if f32_atomics else 16}{self._suffix}{'_psskddv' * converts}"
        code = self._code(folder, f"bwd_hd128_bf16{'_causal' * shape.causal}_{variant}")
        arguments: list[Argument] = [dq if converts else p.dq, dk, dv, p.q, p.k, p.v, p.do, p.lse, p.delta]
        arguments += [shape.scale, math.log2(math.e), shape.length, tile * p.k.strides[2], *_strides(p.q)]
        arguments += [shape.group, *_strides(p.k), dk.strides[2], shape.length, 128, 128, shape.heads]
        arguments += [*_strides(p.v), *_strides(p.do), *_strides(dk)[:2], *_strides(dv), p.lse.strides[1]]
        launches.append(
            _launch(code, _grid(p, tile, shape.causal), 256, [*arguments, 0, 0, 0, 0, shape.length])
        )

        if converts:
            name = f"bwd_hd128_dq_convert_bf16{self._suffix}" if f32_atomics else "bwd_hd128_dq_shuffle"
            arguments = [dq, p.dq, *_strides(dq), *_strides(p.dq), shape.length, 128]
            launches.append(_launch(self._code(folder, name), _grid(p, 64), 256, arguments))
        return Backward(launches, dk, dv)
