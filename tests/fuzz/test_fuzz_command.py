from xml.etree import ElementTree


def test_reports(samebits, tmp_path):
    junit, failures = tmp_path / "junit.xml", tmp_path / "failures"
    report = samebits(
        "fuzz", "--backend", "eager", "--seed", 7, "-n", 30, "--json", "--junit", junit, "-o", failures
    )
    assert (report["ok"], report["backend"], report["graphs"], report["failures"]) == (True, "eager", 30, [])
    names = [case.get("name") for case in ElementTree.parse(junit).iter("testcase")]
    assert names == [f"seed {seed}" for seed in range(7, 37)]
    assert not failures.exists()


def test_a_count_of_zero_is_bad_input(samebits):
    assert "--count" in samebits("fuzz", "--count", 0, code=2).stderr
