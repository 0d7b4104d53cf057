"""The library in other people's processes: their locale, their ROCm and their driver."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
STAND_IN = ROOT / "build/stand-in"
NO_GPU = {"HIP_VISIBLE_DEVICES": -1, "CUDA_VISIBLE_DEVICES": -1}
GRAPH = json.dumps(
    {
        "version": 1,
        "inputs": {"x": {"dtype": "f32", "shape": ["N"], "grad": True}},
        "nodes": [
            {"op": "map", "out": "y", "dtype": "f32", "shape": ["N"], "expr": "1234.5 * exp(x[i0]) - 1E-3"}
        ],
        "outputs": ["y"],
        "sizes": {"N": 5},
    }
)


@pytest.fixture
def host(samebits):
    def run(script, code=0, **env):
        env |= {"PYTHONPATH": Path(__file__).parent, "PYTHONDONTWRITEBYTECODE": 1}
        return samebits(script, code=code, env=env, program=[sys.executable, "-c"])

    return run


@pytest.fixture(scope="module")
def bundle(samebits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    (folder / "graph.json").write_text(GRAPH)
    samebits("compile", folder / "graph.json", "--target", "gfx950", "--grad", "-o", folder)
    return folder


def test_nothing_follows_the_locale(host, tmp_path):
    # Only the numbers' category is defined, which localedef warns of.
    source = 'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3;3\nEND LC_NUMERIC\n'
    subprocess.run(["localedef", "-c", tmp_path / "comma"], input=source, text=True, capture_output=True)
    script = f"""
import host, locale
host.write_bundle({GRAPH!r}, '{tmp_path}/plain')
locale.setlocale(locale.LC_NUMERIC, 'comma')
assert locale.str(1.5) == '1,5'
host.write_bundle({GRAPH!r}, '{tmp_path}/german')
assert locale.str(1.5) == '1,5'
"""
    host(script, LOCPATH=tmp_path, LC_NUMERIC="comma", SAMEBITS_CACHE_MAX_MB=0, SAMEBITS_TARGET="gfx942")
    assert (tmp_path / "plain/manifest.json").read_text() == (tmp_path / "german/manifest.json").read_text()


def test_a_bundle_runs_in_eager_only_if_asked(host, bundle):
    script = f"import host; print(host.backend_of('{bundle}'))"
    assert re.match('status 3: .* name the backend "eager"', host(script, code=1, **NO_GPU).stderr)
    assert host(script, SAMEBITS_BACKEND="eager").stdout == "eager\n"


def test_the_command_line_says_when_a_bundles_kernels_do_not_run(samebits, bundle):
    assert "gfx950 kernels do not run" in samebits("run", bundle, env=NO_GPU).stderr
    other = {"ROCM_PATH": STAND_IN, "STAND_IN_TARGET": "gfx942"}
    assert "is gfx942, not gfx950" in samebits("run", bundle, env=other, code=3).stderr
    report = samebits("run", bundle, "--json", env={"ROCM_PATH": STAND_IN})
    assert report["numerics"] == json.loads((bundle / "manifest.json").read_text())["numerics"]


@pytest.mark.parametrize("folder", ["torch/lib", "_rocm_sdk_core/lib"])
@pytest.mark.parametrize("loaded_first", [True, False])
def test_the_process_gets_no_second_hip_runtime(host, bundle, tmp_path, folder, loaded_first):
    """A wheel's runtime wins over ROCM_PATH, whether or not PyTorch has loaded it yet."""
    runtime = tmp_path / folder / "libamdhip64.so"
    runtime.parent.mkdir(parents=True)
    shutil.copy(STAND_IN / "lib/libamdhip64.so", runtime)
    steps = [f"ctypes.CDLL('{runtime}')", f"assert host.backend_of('{bundle}') == 'gpu'"]
    steps = ["import ctypes, host", *steps[:: 1 if loaded_first else -1], "print(*host.hip_runtimes())"]
    found = host(";".join(steps), ROCM_PATH=STAND_IN, SAMEBITS_SITE_PACKAGES="" if loaded_first else tmp_path)
    assert found.stdout == f"{runtime}\n"


def test_the_loaded_runtimes_hiprtc_comes_first_and_is_called_untried(samebits, tmp_path):
    shutil.copy(STAND_IN / "lib/libamdhip64.so", tmp_path / "libamdhip64.so.7")
    shutil.copy(ROOT / "build/lib/libfaulty_hiprtc.so", tmp_path / "libhiprtc.so.7")
    arguments, env = ["doctor", "--target", "gfx950"], {"LD_PRELOAD": tmp_path / "libamdhip64.so.7"}
    report = samebits(*arguments, "--json", env=env)
    assert report["gpus"][0]["runtime"].endswith(str(env["LD_PRELOAD"]))
    first, *others = report["toolchains"]
    assert (first["version"], first["works"], first["tried"]) == (
        "hiprtc 7 (LLVM 23.0.1), untried",
        True,
        False,
    )
    assert any(other["tried"] for other in others if other["works"])


def test_an_nvrtc_that_is_too_new_for_the_driver_goes_last(samebits, tmp_path):
    (tmp_path / "lib64").mkdir()
    for version in 13, 12:
        (tmp_path / f"lib64/libnvrtc.so.{version}").touch()
    env = {"CUDA_HOME": tmp_path, "LD_LIBRARY_PATH": ROOT / "build/old-cuda-driver"}
    found = samebits("doctor", "--json", env=env)["toolchains"]
    ours = [each for each in found if each["path"].startswith(str(tmp_path))]
    assert [each["path"][-2:] for each in ours] == ["12", "13"]
    assert "the driver loads code of CUDA 12 at most: pip install" in ours[1]["problem"]


def test_an_error_from_each_hip_call_is_reported(samebits, bundle):
    declared = set(re.findall(r"X\(\w+, (hip\w+)", (ROOT / "runtime/device/driver_api.h").read_text()))
    assert len(declared) > 20
    # Nothing is lost when letting go fails.
    harmless = {"hipFree", "hipModuleUnload", "hipStreamDestroy", "hipEventDestroy"}
    for function in sorted(declared - {"hipDrvGetErrorName"}):
        env = {"ROCM_PATH": STAND_IN, "STAND_IN_FAIL": function}
        command = "bench" if "Event" in function else "run"
        arguments = [command, bundle, "--grad", "--backend", "gpu", "--device", 1]
        done = samebits(*arguments, env=env, code=0 if function in harmless else 3)
        assert function in harmless or "hipErrorUnknown" in done.stderr, function


def test_the_manuals_program(samebits):
    program = [ROOT / "build/bin/manual_program"]
    assert samebits(program=program).stdout == "the last row starts with 3.5\n"
    failed = samebits(program=program, env={"STAND_IN_FAIL": "hipModuleLoadData"}, code=1)
    assert "could not load the kernels" in failed.stderr
