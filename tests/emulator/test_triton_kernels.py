"""An emulator and a compiler by the same authors can share a mistake, so these kernels are Triton's work."""

import numpy as np
import pytest

from bench.emulated import triton_kernels, triton_launch
from bench.emulated.attention import Attention, Shape
from bench.emulated.emulator import TARGETS, audit, from_bf16, to_bf16
from bench.emulated.triton_launch import Tuning

pytestmark = pytest.mark.parametrize("target", TARGETS)


def matmul(target, dtype, mfma_size, size=(70, 96, 80), splits=1):
    """Returns the launch, the array that it fills and the exact answer."""
    m, n, k = size
    random = np.random.default_rng(1)
    a, b = (random.standard_normal(shape) for shape in ((m, k), (k, n)))
    a, b = (to_bf16(x) if dtype == "bf16" else x.astype(dtype) for x in (a, b))
    c = np.zeros((m, n), np.float32)
    constants = {"TILE": 64, "DEPTH": 32, "SPLITS": splits}
    grid = (-(-m // 64), -(-n // 64), splits)
    options = {"matrix_instr_nonkdim": mfma_size}
    launch = triton_launch.launch(triton_kernels.matmul, target, grid, (a, b, c, m, n, k), constants, options)
    left, right = ((from_bf16(x) if dtype == "bf16" else x).astype(np.float64) for x in (a, b))
    return launch, c, left @ right


def exact_attention(problem):
    shape = problem.shape
    q, k, v, do = (from_bf16(x).astype(np.float64) for x in (problem.q, problem.k, problem.v, problem.do))
    k, v = (x.repeat(shape.group, 1) for x in (k, v))
    scores = q @ k.mT * shape.scale
    if shape.causal:
        scores = np.where(np.tri(shape.length), scores, -np.inf)
    lse = np.log(np.exp(scores).sum(-1))
    weights = np.exp(scores - lse[..., None])
    o = weights @ v
    dscores = weights * (do @ v.mT - (o * do).sum(-1, keepdims=True)) * shape.scale
    by_group = (shape.batch, shape.kv_heads, shape.group, shape.length, shape.head_size)
    dk, dv = (x.reshape(by_group).sum(2) for x in (dscores.mT @ q, weights.mT @ do))
    return lse, {"o": o, "dq": dscores @ k, "dk": dk, "dv": dv}


@pytest.mark.parametrize("mfma_size", [16, 32])
@pytest.mark.parametrize("dtype", ["bf16", "float16", "float32"])
def test_matmul_is_right(target, dtype, mfma_size):
    launch, c, exact = matmul(target, dtype, mfma_size)
    outcome = launch.run(seed=3)
    assert outcome.faults == []
    assert outcome.mfma_flop == 2 * 128 * 128 * 96
    np.testing.assert_allclose(c, exact, atol=2e-5)


def test_float_atomics_drift_between_seeds_but_not_between_runs(target):
    launch, c, exact = matmul(target, "bf16", 32, size=(64, 64, 256), splits=8)
    results = []
    for seed, threads in ((1, 1), (1, 2), (2, 1)):
        c[:] = 0
        assert launch.run(seed=seed, threads=threads).faults == []
        np.testing.assert_allclose(c, exact, atol=5e-5)
        results.append(c.tobytes())
    assert results[0] == results[1] != results[2]
    assert "float-atomic" in dict(audit(launch.code))


@pytest.mark.parametrize(
    ("shape", "tuning"),
    [
        (Shape(1, 2, 1, 256, causal=True), Tuning(64, 64, stages=2, mfma_size=16)),
        (Shape(2, 1, 1, 128, causal=False, head_size=64), Tuning(128, 128, mfma_size=32)),
    ],
)
def test_attention_and_its_gradients_are_right(target, shape, tuning):
    problem = Attention(shape, seed=2)
    for kernel in (triton_launch.forward, triton_launch.backward_dq, triton_launch.backward_dkdv):
        launch = kernel(target, problem, tuning)
        assert launch.run(seed=5).faults == []
        # Triton's gfx950 kernels hold the packed f32 instructions that make their results drift.
        assert {kind for kind, _ in audit(launch.code)} == ({"packed-f32"} if target == "gfx950" else set())
    lse, tensors = exact_attention(problem)
    np.testing.assert_allclose(problem.lse, lse, atol=1e-5)
    for name, exact in tensors.items():
        assert np.abs(from_bf16(getattr(problem, name)) - exact).max() < 2**-7 * np.abs(exact).max(), name


def test_pipelined_loads_to_lds_raise_no_false_alarm(target):
    problem = Attention(Shape(1, 1, 1, 256, causal=False, head_size=64), seed=2)
    launch = triton_launch.forward(target, problem, Tuning(128, 32, stages=3, use_async_copy=True))
    assert launch.run(seed=5).faults == []
    assert {kind for kind, _ in audit(launch.code)} <= {"packed-f32"}
    np.testing.assert_allclose(from_bf16(problem.o), exact_attention(problem)[1]["o"], atol=2**-7)
