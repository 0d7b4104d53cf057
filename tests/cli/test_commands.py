import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).parents[2]
SMALL = ["examples/causal.json", "--size", "S=70", "--size", "B=1"]
EMULATED = [*SMALL, "--backend", "emulator", "--target", "gfx950"]
TINY = ["examples/c/causal.json", "--backend", "emulator"]
STAND_IN = {"ROCM_PATH": ROOT / "build/stand-in"}
NO_GPU = {"HIP_VISIBLE_DEVICES": -1, "CUDA_VISIBLE_DEVICES": -1}
needs_hip = pytest.mark.skipif(not STAND_IN["ROCM_PATH"].exists(), reason="conda-forge's HIP has no headers")


def test_defaults_say_what_ran(samebits):
    notices = samebits("run", *SMALL, "--schedule-seed", 1, env=NO_GPU).stderr
    assert "backend eager (no GPU" in notices and "no effect" in notices
    checked = samebits("check", TINY[0], env=NO_GPU)
    assert "backend emulator" in checked.stderr and "gfx942, compiled by hiprtc" in checked.stderr
    assert checked.stdout.endswith("Passed in the gfx942 emulator\n")
    report = samebits(
        "run", *SMALL, "--json", env={"SAMEBITS_BACKEND": "emulator", "SAMEBITS_TARGET": "gfx950"}
    )
    assert (report["backend"], report["target"]) == ("emulator", "gfx950")


@pytest.mark.parametrize(
    "arguments, code, message",
    [
        (["chek"], 2, "did you mean 'check'"),
        ([], 2, "a command is needed"),
        (["run"], 2, "GRAPH is required"),
        (["run", "absent.json"], 2, "absent.json: cannot read"),
        (["run", "CMakeLists.txt"], 2, "CMakeLists.txt:1:1"),
        (["run", "examples"], 2, "manifest.json"),
        (["run", *SMALL, "--sise", "1"], 2, "--sise"),
        (["run", *SMALL, "--size", "S=-1"], 2, "S=4096"),
        (["run", *SMALL, "--size", "S=99999999999999999999"], 2, "S=4096"),
        (["run", *SMALL, "--size", "Z=1"], 2, "'Z'"),
        (["run", *SMALL, "--target", "gfx951"], 2, "gfx951"),
        (["run", *SMALL, "--compute-units", "0"], 2, "--compute-units"),
        (["run", *SMALL, "--backend", "emulator", "--target", "sm_90"], 2, "the emulator runs"),
        (["run", *SMALL, "--out", "absent/out"], 2, "cannot write"),
        (["run", *SMALL, "--out", ""], 2, "the path is empty"),
        (["run", *SMALL, "--backend", "gpu"], 3, "no usable GPU"),
        (["check", *SMALL, "--target", "sm_90"], 3, "no usable GPU"),
        (["compile", *SMALL], 2, "-o DIR"),
        (["compile", *SMALL, "--emit", "ptx"], 2, "source or asm"),
        (["audit", "CMakeLists.txt"], 2, "CMakeLists.txt: "),
    ],
)
def test_errors(samebits, arguments, code, message):
    assert message in samebits(*arguments, code=code, env=NO_GPU).stderr
    if len(arguments) > 1:
        assert message in samebits(*arguments, "--json", code=code, env=NO_GPU)["error"]["message"]


def test_files_in_and_out(samebits, tmp_path):
    inputs, out = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    q, k, v = torch.randn(3, 1, 1, 9, 16, generator=torch.Generator().manual_seed(0))
    save_file({"q": q.clone(), "k": k.clone(), "v": v.clone()}, inputs)
    samebits("run", *TINY, "--inputs", inputs, "--out", out)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    torch.testing.assert_close(load_file(out)["o"], expected)
    assert "overwrite" in samebits("run", *TINY, "--inputs", inputs, "--out", inputs, code=2).stderr
    save_file({"doc": q.clone()}, inputs)
    notices = samebits("run", *SMALL, "--backend", "eager", "--grad", "--inputs", inputs).stderr
    assert "no 'q', so it is made up" in notices and "no 'grad_o', so it is zero" in notices


@pytest.mark.parametrize("stage, text", [("mlir", "attn."), ("source", 'extern "C"'), ("asm", "v_mfma")])
def test_emit(samebits, stage, text):
    assert text in samebits("compile", TINY[0], "--target", "gfx942", "--emit", stage).stdout


def test_bundles(samebits, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    samebits("compile", SMALL[0], "--target", "gfx950", "-o", first, "--backend", "emulator")
    samebits("compile", ROOT / SMALL[0], "--target", "gfx950", "-o", second, "--no-cache")
    contents = [{file.name: file.read_bytes() for file in folder.iterdir()} for folder in (first, second)]
    assert contents[0] == contents[1]
    assert samebits("audit", first, *first.glob("*.co"), "--json")["findings"] == []
    bundled = [first, *SMALL[1:], "--backend", "emulator"]
    assert samebits("run", *bundled, "--json")["results"] == samebits("run", *EMULATED, "--json")["results"]
    assert "--grad" in samebits("run", *bundled, "--grad", code=2).stderr
    assert "gfx950" in samebits("run", *bundled, "--target", "gfx942", code=2).stderr


def test_clang_is_a_second_toolchain(samebits):
    report = samebits("run", *TINY, "--toolchain", "clang", "--json")
    assert report["toolchain"].startswith("clang 22")
    assert report["results"] == samebits("run", *TINY, "--json")["results"]


def test_a_cache_hit_needs_no_worker_and_survives_new_sizes(samebits, tmp_path):
    env = {"SAMEBITS_CACHE_DIR": tmp_path / "cache", "XDG_CACHE_HOME": tmp_path}
    assert not samebits("run", *TINY, "--json", env=env)["cached"]
    alone = tmp_path / "bin/samebits"
    alone.parent.mkdir()
    alone.write_bytes((ROOT / "build/bin/samebits").read_bytes())
    alone.chmod(0o755)
    (tmp_path / "lib").symlink_to(ROOT / "build/lib")
    assert samebits("run", *TINY, "--size", "S=33", "--json", env=env, program=[alone])["cached"]
    assert (
        "samebits-worker is neither"
        in samebits("run", *TINY, "--no-cache", env=env, program=[alone], code=3).stderr
    )


def test_eight_processes_share_a_cold_cache(samebits, tmp_path):
    env = os.environ | {"SAMEBITS_CACHE_DIR": str(tmp_path)}
    command = [ROOT / "build/bin/samebits", "run", *TINY, "--json"]
    running = [subprocess.Popen(command, stdout=subprocess.PIPE, env=env, cwd=ROOT) for _ in range(8)]
    results = [json.loads(process.communicate()[0])["results"] for process in running]
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    repaired, hit = (samebits("run", *TINY, "--json", env=env) for _ in range(2))
    assert (repaired["cached"], hit["cached"]) == (False, True)
    assert results == [repaired["results"]] * 8 == [hit["results"]] * 8


def test_a_cache_that_cannot_be_written_is_only_a_warning(samebits, tmp_path):
    (tmp_path / "file").touch()
    assert "not cached" in samebits("run", *TINY, env={"SAMEBITS_CACHE_DIR": tmp_path / "file/cache"}).stderr


def test_check_and_bench(samebits):
    report = samebits("check", *EMULATED, "--grad", "--json")
    assert [row["name"] for row in report["parity"]] == ["o", "lse", "grad_q", "grad_k", "grad_v"]
    assert [row["verdict"] for row in report["promises"]] == ["holds"] * 8
    counts = samebits("bench", *EMULATED, "--json")["forward"]
    assert counts["mfma"] == sum(kernel["mfma"] for kernel in counts["kernels"]) > 0


def test_a_sampled_launch_counts_no_second_pass(samebits):
    sizes = ["--size", "B=4", "--size", "S=8192"]
    counts = samebits("bench", "examples/causal.json", "--backend", "emulator", *sizes, "--json")["forward"]
    assert counts["sampled"] and [kernel["name"].split("_")[0] for kernel in counts["kernels"]] == ["prefill"]


@needs_hip
def test_the_gpu_path_on_the_stand_in_runtime(samebits):
    report = samebits("run", *SMALL, "--grad", "--json", env=STAND_IN)
    assert (report["backend"], report["target"], report["device"]) == ("gpu", "gfx950", "stand-in GPU")
    assert report["results"] == samebits("run", *EMULATED, "--grad", "--json")["results"]
    promises = samebits("check", TINY[0], "--json", env=STAND_IN)["promises"]
    assert (promises[1]["verdict"], promises[1]["detail"]) == ("holds", "2 GPUs")
    assert samebits("bench", TINY[0], "--json", env=STAND_IN)["forward"]["measured_seconds"] > 0
    assert samebits("run", TINY[0], "--size", "S=0", "--json", env=STAND_IN)["results"]["o"]["shape"][2] == 0
    mismatch = samebits("run", *SMALL, "--backend", "gpu", "--target", "gfx942", env=STAND_IN, code=3)
    assert "is gfx950, not gfx942" in mismatch.stderr


@needs_hip
def test_doctor_and_the_real_hip_runtime(samebits):
    report = samebits("doctor", "--target", "gfx950", "--json", env=STAND_IN)
    assert [gpu["compute_units"] for gpu in report["gpus"][:2]] == [256, 32]
    hiprtc = next(each for each in report["toolchains"] if each["name"] == "hiprtc")
    assert hiprtc["works"] and "no-packed-f32" in hiprtc["workarounds"]

    # libamdhip64 lies beside hiprtc. A privately unpacked one needs its own loader.
    folder = Path(hiprtc["path"]).parent
    loader = folder / "ld-linux-x86-64.so.2"
    program = [*([loader, "--library-path", folder] if loader.exists() else []), ROOT / "build/bin/samebits"]
    failed = samebits("run", *SMALL, "--backend", "gpu", code=3, env=NO_GPU, program=program)
    assert "libamdhip64" in failed.stderr and "reports no device" in failed.stderr
