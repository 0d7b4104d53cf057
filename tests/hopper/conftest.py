import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = ROOT / "build/bin/samebits"


def skip_if_unavailable(*arguments):
    done = subprocess.run(
        [PROGRAM, *arguments, "--target", "sm_90"], capture_output=True, text=True, cwd=ROOT
    )
    if done.returncode == 3 and re.search("no toolchain|no usable GPU|the device is", done.stderr):
        pytest.skip(f"CUDA is optional: {done.stderr.splitlines()[0]}")


@pytest.fixture(scope="module")
def nvrtc(tmp_path_factory):
    skip_if_unavailable(
        "compile", "examples/c/causal.json", "-o", tmp_path_factory.mktemp("probe") / "bundle"
    )


@pytest.fixture(scope="module")
def gpu():
    skip_if_unavailable("run", "examples/c/causal.json", "--backend", "gpu")
