"""The wheel in dist/, installed on its own where no toolchain is visible. `scripts/test wheel` runs this."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SYSROOT = ROOT / "build-wheel/conda-forge/x86_64-conda-linux-gnu/sysroot"
CHECK = ("check", ROOT / "examples/causal.json", "--size", "S=70", "--size", "B=1", "--json")


@pytest.fixture(scope="module")
def wheel():
    return max((ROOT / "dist").glob("*.whl"), key=lambda each: each.stat().st_mtime)


@pytest.fixture(scope="module")
def home(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--no-index", wheel], check=True)
    return folder


def output_of(home, *command, **variables):
    variables |= {"HOME": str(home), "PATH": str(home / "bin")}
    done = subprocess.run(command, cwd=home, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_it_is_one_small_portable_wheel(wheel):
    assert wheel.name.endswith("-cp310-abi3-manylinux_2_28_x86_64.whl")
    assert wheel.stat().st_size < 100e6


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
def test_the_readmes_check_passes_with_the_wheels_own_clang(home, target):
    report = json.loads(output_of(home, "samebits", *CHECK, "--target", target, "--toolchain", "clang"))
    assert report["ok"] and report["toolchain"].startswith("clang 22")


def test_the_pytorch_example_trains_in_the_emulator(home):
    example = shutil.copy(ROOT / "examples/python/train_twice.py", home)
    packages = sysconfig.get_path("purelib")
    assert "equal bit for bit" in output_of(
        home, "python", example, "--steps", "1", PYTHONPATH=packages, USER="user"
    )


def test_everything_loads_with_glibc_2_28(home):
    [package] = home.glob("lib/*/site-packages/samebits")
    gcc = SYSROOT.parents[1] / "lib"
    loader = [SYSROOT / "lib64/ld-linux-x86-64.so.2", "--library-path", f"{SYSROOT}/lib64:{gcc}"]
    files = [
        each for each in package.rglob("*") if each.is_file() and each.read_bytes().startswith(b"\x7fELF")
    ]
    assert len(files) == 8
    for file in files:
        assert f"libc.so.6 => {SYSROOT}" in output_of(home, *loader, "--list", file)
    assert "samebits" in output_of(home, *loader, package / "bin/samebits", "--help")
