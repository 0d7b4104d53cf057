"""The schedules that only sm_90 has. `check` holds each to eager, and decoding to the bits of prefill."""

import json
import re

import pytest

CAUSAL = "q_pos >= kv_idx"
WINDOW = "0 <= q_pos - kv_idx < 200"
# Tiles are taken from last to first, so these keys outgrow the reference of every row.
JUMP = "score + (40 if kv_idx < 100 else 0) - (1e30 if h == 1 else 0)"


def attention(heads, lengths, sizes, dtype="bf16", stored=None, grad=False, latent=False, after=None, **node):
    def tensor(side, size, dtype):
        return {"dtype": dtype, "shape": ["B", heads[side], ("Lq", "Lkv")[side], size]}

    inputs = {"q": tensor(0, sizes[0], dtype), "k": tensor(1, sizes[0], stored or dtype)}
    value, out = tensor(1, sizes[1], stored or dtype), tensor(0, sizes[1], dtype)
    nodes = [{"op": "attention", "query": "q", "key": "k", "value": "v", "out": "o", **node}]
    if latent:
        nodes.insert(0, {"op": "map", "out": "v", "expr": "k[i0, i1, i2, i3]", **value})
    else:
        inputs["v"] = value
    if after:
        inputs["x"] = out
        nodes.append({"op": "map", "out": "y", "expr": after, **out})
    return {
        "version": 1,
        "inputs": {name: each | {"grad": grad} for name, each in inputs.items()},
        "nodes": nodes,
        "outputs": [nodes[-1]["out"]],
        "sizes": {"B": 1, "Lq": lengths[0], "Lkv": lengths[1]},
    }


RESIDUAL = "o[i0, i1, i2, i3] + x[i0, i1, i2, i3] * (i3 % 5)"
GRAPHS = {
    "e4m3": attention((4, 1), (80, 2300), (128, 128), stored="e4m3", mask_mod=CAUSAL),
    "e5m2 to f16": attention((4, 2), (80, 700), (64, 96), "f16", stored="e5m2"),
    "foreign fp8": attention((2, 1), (80, 300), (48, 32), stored="e4m3fnuz"),
    "two tiles a step": attention((4, 1), (80, 2300), (192, 128), mask_mod=CAUSAL, dropout=0.2, seed=3),
    "a group too large for a wave": attention((24, 1), (9, 700), (128, 128), mask_mod=CAUSAL),
    "a wrong guess": attention((2, 2), (200, 900), (128, 128), score_mod=JUMP, grad=True),
    "three groups": attention((2, 2), (380, 2300), (64, 64), mask_mod=CAUSAL, score_mod=JUMP, grad=True),
    "a lagging step that does not guess": attention(
        (2, 1), (200, 2300), (128, 96), "f16", mask_mod=CAUSAL, score_mod=JUMP.replace("1e30", "6e4")
    ),
    "softcap": attention((2, 1), (300, 300), (128, 128), score_mod="5 * tanh(score)", grad=True),
    "parts apart": attention((8, 1), (4300, 300), (64, 64), mask_mod="q_idx >= 14 * kv_idx", grad=True),
    "latent": attention((16, 1), (9, 1200), (576, 512), latent=True, mask_mod=CAUSAL, after=RESIDUAL),
    "a wide value apart": attention((2, 1), (100, 1200), (320, 512), mask_mod=CAUSAL),
    "a short view": attention((4, 1), (40, 300), (288, 256), latent=True, grad=True),
    "stored gradients": attention(
        (4, 2), (300, 430), (256, 256), mask_mod=WINDOW, dropout=0.2, seed=3, grad=True
    ),
    "one buffer of values": attention((2, 1), (300, 430), (256, 256), mask_mod=CAUSAL, grad=True),
    "stored gradients in slices": attention(
        (2, 1), (150, 200), (320, 64), "f16", score_mod="5 * tanh(score)", grad=True
    ),
    "long tiles of queries": attention((2, 2), (700, 700), (64, 64), mask_mod=WINDOW, grad=True),
    "a latent jump": attention(
        (16, 1), (9, 1200), (576, 512), latent=True, score_mod=JUMP, dropout=0.2, seed=3
    ),
}


def write(folder, name):
    path = folder / "graph.json"
    path.write_text(json.dumps(GRAPHS[name]))
    return [path, *(["--grad"] if GRAPHS[name]["inputs"]["q"]["grad"] else [])]


def kernels_of(samebits, folder, name, label):
    ir = samebits("compile", *write(folder, name), "--target", "sm_90", "--emit", "tile").stdout
    return [code for code in re.split(r"tile\.(?:for_work|dispatch) ", ir) if code.startswith(f'"{label}"')]


@pytest.mark.parametrize("name", GRAPHS)
def test_it_lowers(samebits, tmp_path, name):
    arguments = *write(tmp_path, name), "--target", "sm_90", "--emit", "source"
    source = samebits("compile", *arguments, env={"SAMEBITS_VERIFY_PASSES": 1}).stdout
    assert max(map(int, re.findall(r"SB_SHARED\((\d+)\)", source))) <= 227 * 1024


def test_a_wide_gradient_may_map_each_of_its_tiles(samebits, nvrtc, tmp_path):
    graph = attention((1, 1), (70, 70), (576, 64), grad=True)
    (path := tmp_path / "graph.json").write_text(json.dumps(graph))
    samebits("compile", path, "--grad", "--target", "sm_90", "-o", tmp_path / "bundle")
    source = samebits("compile", path, "--grad", "--target", "sm_90", "--emit", "source").stdout
    assert max(line.count("SB_TENSOR_MAP") for line in source.splitlines()) == 6


def test_a_latent_value_is_one_attention_and_has_no_tile_of_its_own(samebits, tmp_path):
    for label in ("prefill", "decode"):
        viewing, apart = kernels_of(samebits, tmp_path, "latent", label)
        assert viewing.count("tile.stage") == apart.count("tile.stage") - 1


def test_a_latent_value_is_split_for_the_backward_pass(samebits, tmp_path):
    graph = attention((2, 1), (9, 70), (576, 512), latent=True, grad=True)
    (path := tmp_path / "graph.json").write_text(json.dumps(graph))
    for options, count in ([], 1), (["--grad"], 2):
        ir = samebits("compile", path, *options, "--target", "sm_90", "--emit", "split-values").stdout
        assert ir.count("attn.attention ") == count


def test_one_group_scores_a_latent_key_for_both(samebits, tmp_path):
    viewing, apart = kernels_of(samebits, tmp_path, "latent", "decode")
    assert "tile.broadcast" in viewing and "tile.broadcast" not in apart


def test_stored_gradients_leave_the_keys_one_product(samebits, tmp_path):
    kernels = kernels_of(samebits, tmp_path, "stored gradients", "key_gradient")
    assert {len(re.findall(r"tile\.(?:matmul|issue) ", code)) for code in kernels} == {1, 3}


def test_a_large_head_takes_64_positions_a_step(samebits, tmp_path):
    for label in ("query_gradient", "key_gradient"):
        kernels = kernels_of(samebits, tmp_path, "one buffer of values", label)
        assert kernels
        for code in kernels:
            assert set(re.findall(r"shared<(\d+), 256, bf16>", code)) == {"64"}


def test_all_rounds_share_their_kernels(samebits, tmp_path):
    graph = attention((7, 7), (70, 70), (256, 256), grad=True)
    (path := tmp_path / "graph.json").write_text(json.dumps(graph))
    ir = samebits("compile", path, "--grad", "--target", "sm_90", "--emit", "outline-kernels").stdout
    launched = re.findall(r"tile\.launch @(query_gradient\w+)", ir)
    assert len(launched) > 1 and len(set(launched)) == 1


def test_few_rows_read_fp8_as_it_is_stored(samebits, tmp_path):
    few, many = kernels_of(samebits, tmp_path, "e4m3", "decode")
    assert "shared<128, 128, f8E4M3FN>" in few and "shared<128, 128, f8E4M3FN>" not in many


@pytest.mark.parametrize("name", GRAPHS)
def test_it_keeps_the_promises_on_the_gpu(samebits, gpu, tmp_path, name):
    report = samebits("check", *write(tmp_path, name), "--backend", "gpu", "--target", "sm_90", "--json")
    assert report["ok"]
    assert [each["verdict"] for each in report["promises"] if each["subject"] == "query cuts"] == ["holds"]
