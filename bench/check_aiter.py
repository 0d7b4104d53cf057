"""Runs AITER's hand-written attention kernels in the emulator, and compares the results with eager's."""

import argparse
import collections
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from .emulated.aiter import Aiter
from .emulated.attention import Attention, Shape
from .emulated.command_line import samebits
from .emulated.emulator import TARGETS, Array, from_bf16

# Some of these kernels have races that hardware wins because its waves stay close together.
SHORT_TURN = 8
# Of a tensor's largest magnitude: two roundings to bf16.
TOLERANCE = 2**-7


def eager_results(problem: Attention) -> dict[str, Array]:
    given = {"q": problem.q, "k": problem.k, "v": problem.v, "grad_o": problem.do}
    with tempfile.TemporaryDirectory() as folder:
        inputs, outputs = Path(folder, "in.safetensors"), Path(folder, "out.safetensors")
        tensors = {name: from_bf16(bits) for name, bits in given.items()}
        save_file(tensors | {"grad_lse": np.zeros_like(problem.lse)}, inputs)
        samebits(
            "run",
            problem.shape,
            "--backend",
            "eager",
            "--grad",
            "--inputs",
            inputs,
            "--out",
            outputs,
            dtype="f32",
        )
        return dict(load_file(outputs))


def aiter_results(aiter: Aiter, problem: Attention) -> tuple[dict[str, Array], list[str]]:
    shape, backward = problem.shape, aiter.backward(problem)
    launches = [aiter.forward(problem), *backward.launches]
    faults = [fault for launch in launches for fault in launch.run(longest_turn=SHORT_TURN).faults]
    by_group = (shape.batch, shape.kv_heads, shape.group, shape.length, shape.head_size)
    return {
        "o": from_bf16(problem.o),
        "lse": problem.lse,
        "grad_q": from_bf16(problem.dq),
        "grad_k": from_bf16(backward.dk_by_query_head).reshape(by_group).sum(2),
        "grad_v": from_bf16(backward.dv_by_query_head).reshape(by_group).sum(2),
    }, faults


def summarise(faults: list[str]) -> None:
    """Counts the instructions with each kind of fault, for each kernel."""
    kinds = (re.match(r"kernel (\S+), .*?\): (missing wait states: [^,]+|[^:]+)", fault) for fault in faults)
    for (kernel, kind), count in collections.Counter(found.groups() for found in kinds if found).items():
        print(f"  {kernel}: {count} x {kind}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of ROCm/aiter")
    parser.add_argument("--faults", action="store_true", help="print each fault in full")
    options = parser.parse_args()
    passed = True
    for causal in (False, True):
        shape = Shape(batch=2, heads=4, kv_heads=2, length=768, causal=causal)
        expected = eager_results(Attention(shape, seed=0))
        for target in TARGETS:
            results, faults = aiter_results(Aiter(options.checkout, target), Attention(shape, seed=0))
            errors = {
                name: abs(got - expected[name]).max() / abs(expected[name]).max()
                for name, got in results.items()
            }
            passed &= all(error < TOLERANCE for error in errors.values())
            listed = ", ".join(f"{name} {error:.1e}" for name, error in errors.items())
            print(f"{target} {'causal' if causal else 'full'}, largest error over largest value: {listed}")
            if options.faults:
                print(*faults, sep="\n")
            else:
                summarise(faults)
    print("all match eager mode" if passed else "MISMATCH")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
