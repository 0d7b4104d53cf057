import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def pytest_addoption(parser):
    parser.addoption("--record-digests", action="store_true", help="of a numerics version that has risen")


@pytest.fixture(scope="session", autouse=True)
def private_settings(tmp_path_factory):
    """The tests neither read the user's settings nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("SAMEBITS_")]:
            patch.delenv(name)
        patch.setenv("SAMEBITS_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        yield


@pytest.fixture(scope="session")
def samebits():
    """Runs the command line, and requires the exit code. With --json, returns the report."""

    def run(*arguments, code=0, env=None, program=(ROOT / "build/bin/samebits",)):
        command = [str(each) for each in (*program, *arguments)]
        variables = os.environ | {name: str(value) for name, value in (env or {}).items()}
        done = subprocess.run(command, capture_output=True, text=True, env=variables, cwd=ROOT)
        assert done.returncode == code, done.stdout + done.stderr
        assert "stand-in HIP" not in done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done

    return run
