"""Our LLVM, hiprtc's and Triton's, all at work in one process."""

import sys
from pathlib import Path

PROGRAM = """
import ctypes, os, sys
hiprtc = ctypes.CDLL(sys.argv[1], os.RTLD_GLOBAL)
import triton, triton.language as tl
from triton.backends.compiler import GPUTarget
from samebits import _native

@triton.jit
def fill(out):
    tl.store(out + tl.arange(0, 64), 1.0)

def compile_ours():
    assert _native.compile(open(sys.argv[2]).read(), "emulator", "gfx942", 0, False, False, 0, 0).toolchain

compile_ours()
program, options = ctypes.c_void_p(), (ctypes.c_char_p * 1)(b"--offload-arch=gfx942")
assert hiprtc.hiprtcCreateProgram(ctypes.byref(program), b"__global__ void f() {}", b"f", 0, None, None) == 0
assert hiprtc.hiprtcCompileProgram(program, 1, options) == 0
source = triton.compiler.ASTSource(fill, {"out": "*fp32"})
# Before 3.5, Triton needs a recent linker of the system's for AMD code.
links = tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 5)
assert triton.compile(source, GPUTarget("hip", "gfx942", 64) if links else GPUTarget("cuda", 90, 32)).kernel
compile_ours()
print("all three compiled")
"""


def test_hiprtc_and_triton_share_a_process_with_us(samebits, tmp_path):
    build = Path(__file__).parents[2] / "build"
    hiprtc = Path(samebits("doctor", "--target", "gfx942", "--json")["toolchains"][0]["path"])
    loader = hiprtc.parent / "ld-linux-x86-64.so.2"
    python = [*([loader, "--library-path", hiprtc.parent] if loader.exists() else []), sys.executable]
    (tmp_path / "three.py").write_text(PROGRAM)
    env = {"PYTHONPATH": ":".join([str(build / "python"), *sys.path]), "SAMEBITS_CACHE_MAX_MB": 0}
    env["TRITON_CACHE_DIR"] = tmp_path
    done = samebits(tmp_path / "three.py", hiprtc, "examples/c/causal.json", env=env, program=python)
    assert done.stdout == "all three compiled\n"
