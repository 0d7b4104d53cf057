"""The installed tree, moved elsewhere, as a consumer sees it."""

import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", ROOT / "build", "--prefix", folder / "before")
    return (folder / "before").rename(folder / "after")


def build_example(name, prefix, folder):
    output_of(
        "cmake", "-S", ROOT / "examples" / name, "-B", folder, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}"
    )
    output_of("cmake", "--build", folder)


def test_the_c_consumer(prefix, tmp_path):
    build_example("c", prefix, tmp_path)
    output_of(prefix / "bin/samebits", "compile", ROOT / "examples/c/causal.json", "-o", tmp_path / "bundle")
    assert (
        output_of(tmp_path / "run_bundle", tmp_path / "bundle") == "eager: the last row starts with 3.500\n"
    )


def test_the_cpp_consumer(prefix, tmp_path):
    build_example("cpp", prefix, tmp_path)
    assert output_of(tmp_path / "train_step") == "emulator, gfx942: o 0.500, grad_v 0.125\n"


@pytest.mark.parametrize("name", ["libsamebits.so", "libsamebits_runtime.so"])
def test_only_the_c_api_is_exported(prefix, name):
    symbols = [
        line.split()[-1]
        for line in output_of("nm", "-D", "--defined-only", prefix / "lib" / name).splitlines()
    ]
    assert "samebits_launch@@SAMEBITS_1" in symbols
    assert all(symbol.lower().startswith("samebits_") for symbol in symbols)
    assert "LLVM" not in output_of("ldd", prefix / "lib" / name)


def test_the_command_exports_no_llvm(prefix):
    """The HIP runtime's own LLVM would bind to such symbols, and crash."""
    exported = output_of("nm", "-D", "--defined-only", prefix / "bin/samebits")
    assert "llvm" in output_of("nm", prefix / "bin/samebits")
    assert "llvm" not in exported.lower()


def test_the_runtime_library_holds_no_llvm(prefix):
    assert "llvm" in output_of("nm", prefix / "lib/libsamebits.so")
    assert "llvm" not in output_of("nm", prefix / "lib/libsamebits_runtime.so")
