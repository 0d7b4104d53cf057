import json
from pathlib import Path

STAND_IN = {"ROCM_PATH": Path(__file__).parents[2] / "build/stand-in"}
TINY = ["--length", 4, "--only", "paged,decoding"]


def test_qualify_on_the_stand_in_runtime(samebits, tmp_path):
    printed = samebits("qualify", *TINY, "-o", tmp_path / "report.json", env=STAND_IN).stdout
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["verdict"] == "passed" and "Qualification passed" in printed
    assert report["launches_of_the_load"] > 0
    assert [": holds: " in line for line in report["checks"][0]["promises"]] == [True] * 8
    assert min(report["timings"][0]["forward"].values()) > 0


def test_a_partition_has_no_model(samebits, tmp_path):
    arguments = ["--length", 4, "--only", "decoding", "--device", 1, "-o", tmp_path / "report.json"]
    assert "this GPU has 32" in samebits("qualify", *arguments, env=STAND_IN).stdout


def test_wrong_results_and_lack_of_time_do_not_pass(samebits, tmp_path):
    arguments = ["qualify", *TINY, "-o", tmp_path / "report.json", "--json"]
    report = samebits(*arguments, env=STAND_IN | {"STAND_IN_FLIP": 1}, code=1)
    assert [row["state"] for row in report["checks"] + report["timings"]] == ["failed"] * 2
    assert "1 run: broken" in str(report["checks"][0]["messages"])
    assert samebits(*arguments, "--seconds", 0.001, env=STAND_IN, code=1)["verdict"] == "not finished"


def test_a_gpu_that_fails_still_leaves_a_report(samebits, tmp_path):
    path = tmp_path / "report.json"
    samebits("qualify", *TINY, "-o", path, env=STAND_IN | {"STAND_IN_FAIL": "hipModuleLoadData"}, code=3)
    assert "could not load the kernels" in json.loads(path.read_text())["error"]
    assert (
        "no usable GPU"
        in samebits(
            "qualify", env=STAND_IN | {"STAND_IN_FAIL": "hipInit", "CUDA_VISIBLE_DEVICES": -1}, code=3
        ).stderr
    )
