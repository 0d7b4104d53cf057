import numpy as np
import pytest

from bench.emulated.emulator import EmulatorError
from bench.emulated.mfma import CDNA3_OPCODES, CDNA4_OPCODES, Mfma

EVERY = [Mfma("gfx942", opcode) for opcode in CDNA3_OPCODES] + [
    Mfma("gfx950", opcode) for opcode in CDNA4_OPCODES
]


@pytest.mark.parametrize("mfma", EVERY, ids=lambda mfma: mfma.opcode)
def test_lanes_hold_the_published_elements(mfma):
    random = np.random.default_rng(0)
    shapes = ((mfma.size, mfma.depth), (mfma.depth, mfma.size), (mfma.size, mfma.size))
    a, b, c = (random.integers(-99, 99, shape).astype(np.float32) for shape in shapes)
    np.testing.assert_array_equal(mfma.multiply(a, b, c, mfma.published_layout), a @ b + c)

    def transposed(matrix, row, column):
        return mfma.published_layout(matrix, *((column, row) if matrix == "C" else (row, column)))

    assert (mfma.multiply(a, b, c, transposed) != a @ b + c).any()


def dot(mfma, products, accumulator, cdna3_rounding):
    a, b = np.zeros((mfma.size, mfma.depth), np.float32), np.ones((mfma.depth, mfma.size), np.float32)
    a[0, : len(products)] = products
    c = np.full((mfma.size, mfma.size), accumulator, np.float32)
    return mfma.multiply(a, b, c, mfma.published_layout, cdna3_rounding)[0, 0]


# MMA-Sim gives the same results; bench/check_mfma.py compares with it at large.
@pytest.mark.parametrize(
    ("products", "accumulator", "cdna3", "chain"),
    [
        pytest.param([2**-24] * 8, 1, 1 + 2**-21, 1, id="a group is summed before it is rounded"),
        pytest.param([2**-25, 1, -1], 0, 0, 0, id="small products are cut off"),
        pytest.param([1, -1, 2**-25], 0, 0, 2**-25, id="also where a chain would keep them"),
        pytest.param([1, -1], -(2**-30), -(2**-24), 0, id="the accumulator is rounded down"),
        pytest.param([1, -1, 0, 0, 0, 0, 0, 0, 2**-25], 0, 2**-25, 2**-25, id="each eight are a group"),
        pytest.param([2**-130], 2**-140, 2**-130 + 2**-140, 2**-130 + 2**-140, id="denormals survive"),
    ],
)
def test_cdna3_rounding(products, accumulator, cdna3, chain):
    mfma = Mfma("gfx942", "v_mfma_f32_16x16x16_bf16")
    assert dot(mfma, products, accumulator, cdna3_rounding=True) == cdna3
    assert dot(mfma, products, accumulator, cdna3_rounding=False) == chain


def test_no_rounding_is_known_for_cdna4():
    with pytest.raises(EmulatorError, match="no model of MFMA rounding is known for gfx950"):
        dot(Mfma("gfx950", "v_mfma_f32_16x16x32_bf16"), [1], 0, cdna3_rounding=True)
