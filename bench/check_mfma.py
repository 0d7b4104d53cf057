"""Compares the emulator's MFMA with AMD's matrix instruction calculator and with Microsoft's MMA-Sim."""

import argparse
import importlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from .emulated.emulator import Array, from_bf16, to_bf16
from .emulated.mfma import CDNA3_OPCODES, Layout, Mfma


def calculator_layout(checkout: Path, opcode: str) -> Layout:
    """Reads cells such as `v1{37}.[31:16]` from the calculator's tables."""
    tables = {}
    for matrix in "ABC":
        command = [sys.executable, str(checkout / "matrix_calculator.py"), "-a", "cdna3", "-i", opcode]
        lines = subprocess.check_output(
            [*command, f"-{matrix}", "--register-layout", "--csv"], text=True
        ).splitlines()
        rows = (re.findall(r"v(\d+)\{(\d+)\}(\.\[31)?", line) for line in lines)
        tables[matrix] = [
            [(int(word), int(lane), int(bool(high))) for word, lane, high in row] for row in rows if row
        ]
    return lambda matrix, row, column: tables[matrix][row][column]


def layout_agrees(mfma: Mfma, layout: Layout, random: np.random.Generator) -> bool:
    shapes = ((mfma.size, mfma.depth), (mfma.depth, mfma.size), (mfma.size, mfma.size))
    a, b, c = (random.integers(-99, 99, shape).astype(np.float32) for shape in shapes)
    return bool((mfma.multiply(a, b, c, layout) == a @ b + c).all())


def wide_values(
    random: np.random.Generator, shape: tuple[int, int], kind: str, lowest: int, highest: int
) -> Array:
    values = (random.uniform(-1, 1, shape) * 2.0 ** random.integers(lowest, highest, shape)).astype(
        np.float32
    )
    values[random.random(shape) < 0.1] = 0
    if kind == "f16":
        return values.astype(np.float16).astype(np.float32)
    return from_bf16(to_bf16(values)) if kind == "bf16" else values


def rounding_differences(mfma: Mfma, random: np.random.Generator) -> tuple[int, int]:
    """How many results differ from MMA-Sim's, and how many there are: for plain, tiny and huge values."""
    torch = importlib.import_module("torch")
    model = importlib.import_module("mmasim.simulator.amd").mfma("CDNA3", mfma.opcode.removeprefix("v_mfma_"))
    ranges = (
        ((-1, 2), (-26, -8), (-14, 15))
        if mfma.input == "f16"
        else ((-1, 2), (-80, -60), (-135, 20), (55, 66))
    )
    different = 0
    for lowest, highest in ranges:
        a = wide_values(random, (mfma.size, mfma.depth), mfma.input, lowest, highest)
        b = wide_values(random, (mfma.depth, mfma.size), mfma.input, lowest, highest)
        c = wide_values(random, (mfma.size, mfma.size), "f32", 2 * lowest, min(2 * highest, 127))
        factors = (torch.from_numpy(x).to(model.a_type) for x in (a, b))
        expected = model(*factors, torch.from_numpy(c)).numpy()
        got = mfma.multiply(a, b, c, mfma.published_layout, cdna3_rounding=True)
        different += int(((got != expected) & ~(np.isnan(got) & np.isnan(expected))).sum())
    return different, len(ranges) * mfma.size**2


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calculator", type=Path, help="a checkout of ROCm/amd_matrix_instruction_calculator")
    parser.add_argument("mma_sim", type=Path, help="a checkout of microsoft/MMA-Sim")
    options = parser.parse_args()
    sys.path.append(str(options.mma_sim))
    random = np.random.default_rng(0)
    passed = True
    for opcode in CDNA3_OPCODES:
        mfma = Mfma("gfx942", opcode)
        agrees = layout_agrees(mfma, calculator_layout(options.calculator, opcode), random)
        different, total = rounding_differences(mfma, random)
        print(
            f"{opcode}: layout {'agrees' if agrees else 'DIFFERS'}; {different} of {total} roundings differ"
        )
        passed &= agrees and different == 0
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
