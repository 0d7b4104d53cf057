"""What a release promised stays true: its bits until the numerics version rises, and its bundles for good.

After raising the version, record the new digests with `pytest tests/released --record-digests`, once here
and once on an sm_90 GPU.
"""

import json
from pathlib import Path

import pytest

HERE = Path(__file__).parent
DIGESTS = HERE / "digests.json"
TARGETS = ["gfx942", "gfx950", "sm_90"]
GRAPHS = sorted(path.stem for path in (HERE / "graphs").iterdir())
BUNDLES = sorted(path.parent for path in HERE.glob("bundles/*/*/manifest.json"))


@pytest.fixture
def digests_of(samebits):
    def run(graph, target, grad):
        if target == "sm_90" and not Path("/dev/nvidiactl").exists():
            pytest.skip("sm_90 code runs only on an NVIDIA GPU")
        backend = "gpu" if target == "sm_90" else "emulator"
        report = samebits(
            "run", graph, "--target", target, "--backend", backend, "--json", *["--grad"] * grad
        )
        return {name: result["checksum"] for name, result in report["results"].items()}

    return run


def compare(recorded, version, digests):
    assert recorded["numerics"] == version, "the numerics version has changed: record the digests again"
    assert recorded["digests"] == digests, "bits have changed, so the numerics version must rise"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("graph", GRAPHS)
def test_bits_follow_the_numerics_version(samebits, digests_of, request, graph, target):
    path = HERE / "graphs" / f"{graph}.json"
    digests = digests_of(path, target, '"grad"' in path.read_text())
    version = samebits("doctor", "--target", target, "--json")["numerics"]
    table, key = json.loads(DIGESTS.read_text()), f"{graph} {target}"
    if request.config.getoption("--record-digests") and table.get(key, {}).get("numerics", 0) < version:
        table[key] = {"numerics": version, "digests": digests}
        DIGESTS.write_text(json.dumps(table, indent=1, sort_keys=True) + "\n")
    compare(table[key], version, digests)


def test_a_changed_digest_is_noticed():
    recorded = {"numerics": 2, "digests": {"o": "00"}}
    with pytest.raises(AssertionError, match="must rise"):
        compare(recorded, 2, {"o": "01"})
    with pytest.raises(AssertionError, match="record the digests again"):
        compare(recorded, 3, {"o": "00"})


@pytest.mark.parametrize("bundle", BUNDLES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_released_bundles_give_their_bits(digests_of, bundle):
    manifest = json.loads((bundle / "manifest.json").read_text())
    digests = digests_of(bundle, manifest["target"], manifest["program"]["hasBackward"])
    assert digests == json.loads((bundle.parent / "digests.json").read_text())[bundle.name]
