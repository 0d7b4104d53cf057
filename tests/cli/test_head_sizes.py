import itertools
import json

import pytest

WIDE = [(288, 256), (512, 512), (576, 512), (576, 576), (32, 576)]


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
@pytest.mark.parametrize("target", ["gfx942", "gfx950", "sm_90"])
def test_all_head_sizes_fit_shared_memory(samebits, tmp_path, target, dtype):
    """Heads are padded to multiples of 32, so these are all the narrow tiles, and the largest wide ones."""
    node = {"op": "attention", "query": "q", "key": "k", "value": "v", "out": "o"}
    path = tmp_path / "graph.json"
    for head_size, value_size in [*itertools.product(range(32, 257, 32), repeat=2), *WIDE]:
        sizes = {"q": head_size, "k": head_size, "v": value_size}
        inputs = {name: {"dtype": dtype, "shape": [1, 1, "S", n], "grad": True} for name, n in sizes.items()}
        path.write_text(json.dumps({"version": 1, "inputs": inputs, "nodes": [node], "outputs": ["o"]}))
        done = samebits("compile", path, "--grad", "--target", target, "--emit", "pipeline-sweeps")
        assert "@key_gradient" in done.stdout and "tile.sweep" not in done.stdout
