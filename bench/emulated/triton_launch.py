"""Compiles Triton kernels for an AMD target, which needs no GPU, and makes emulator launches of them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import triton
from triton.backends.compiler import GPUTarget

from . import triton_kernels
from .attention import Attention
from .emulator import Argument, Launch, argument_slots

POINTER_TYPES = {"uint16": "*bf16", "float16": "*fp16", "float32": "*fp32", "int32": "*i32", "int64": "*i64"}


def launch(
    kernel: Any,
    target: str,
    grid: tuple[int, int, int],
    arguments: Sequence[Argument],
    constants: Mapping[str, object],
    options: Mapping[str, object],
) -> Launch:
    """Specialises as Triton's own launcher does: on multiples of 16, and on buffers under 2 GiB."""
    signature, hints = dict.fromkeys(kernel.arg_names, "constexpr"), {}
    for index, (name, value) in enumerate(zip(kernel.arg_names, arguments, strict=False)):
        if isinstance(value, np.ndarray):
            signature[name] = POINTER_TYPES[value.dtype.name]
            hints[index,] = [["tt.divisibility", 16]] + [["tt.pointer_range", 32]] * (value.nbytes < 2**31)
        else:
            signature[name] = "fp32" if isinstance(value, float) else "i32"
            hints[index,] = [["tt.divisibility", 16]] * (isinstance(value, int) and value % 16 == 0)
    source = triton.compiler.ASTSource(kernel, signature, dict(constants), hints)
    compiled = triton.compile(source, GPUTarget("hip", target, 64), dict(options))
    code = compiled.asm["hsaco"]
    placed = [(offset, value) for (offset, _), value in zip(argument_slots(code), arguments, strict=False)]
    return Launch(code, grid, 64 * compiled.metadata.num_warps, placed, compiled.metadata.shared)


@dataclass(frozen=True)
class Tuning:
    queries: int
    keys: int
    waves: int = 4
    stages: int = 1
    waves_per_simd: int = 0
    mfma_size: int = 0
    kpack: int = 1
    schedule: str = "none"
    # These four are Triton's knobs of the same names.
    use_async_copy: bool = False
    use_block_pingpong: bool | None = None
    use_in_thread_transpose: bool | None = None
    scalarize_packed_fops: bool = False

    def launch(
        self, kernel: Any, target: str, problem: Attention, grid: tuple[int, int], *tensors: Argument
    ) -> Launch:
        shape = problem.shape
        constants = {"D": shape.head_size, "M": self.queries, "N": self.keys, "CAUSAL": shape.causal}
        options = {
            "num_warps": self.waves,
            "num_stages": self.stages,
            "waves_per_eu": self.waves_per_simd,
            "matrix_instr_nonkdim": self.mfma_size,
            "kpack": self.kpack,
            "schedule_hint": self.schedule,
        }
        arguments = (*tensors, shape.scale, shape.group, shape.length)
        with triton.knobs.amd.scope():
            for knob, value in asdict(self).items():
                if value is not None and hasattr(triton.knobs.amd, knob):
                    setattr(triton.knobs.amd, knob, value)
            return launch(kernel, target, (shape.batch * grid[1], grid[0], 1), arguments, constants, options)


def forward(target: str, p: Attention, tuning: Tuning) -> Launch:
    grid = (p.shape.length // tuning.queries, p.shape.heads)
    return tuning.launch(triton_kernels.forward, target, p, grid, p.q, p.k, p.v, p.o, p.lse)


def backward_dq(target: str, p: Attention, tuning: Tuning) -> Launch:
    grid = (p.shape.length // tuning.queries, p.shape.heads)
    return tuning.launch(
        triton_kernels.backward_dq, target, p, grid, p.q, p.k, p.v, p.o, p.do, p.lse, p.delta, p.dq
    )


def backward_dkdv(target: str, p: Attention, tuning: Tuning) -> Launch:
    grid = (p.shape.length // tuning.keys, p.shape.kv_heads)
    tensors = (p.q, p.k, p.v, p.do, p.lse, p.delta, p.dk, p.dv)
    return tuning.launch(triton_kernels.backward_dkdv, target, p, grid, *tensors)


KERNELS = {kernel.__name__: kernel for kernel in (forward, backward_dq, backward_dkdv)}
TUNINGS = Path(__file__).with_name("triton_tunings.json")


def tuning_key(target: str, kernel: str, causal: bool) -> str:
    return f"{target} {kernel} {'causal' if causal else 'full'}"


def tuned(target: str, problem: Attention, kernel: str) -> Launch:
    """With the best settings that bench/tune_triton.py found."""
    settings = json.loads(TUNINGS.read_text())[tuning_key(target, kernel, problem.shape.causal)]
    return KERNELS[kernel](target, problem, Tuning(**settings))
