"""The sm_90 kernels: compiled wherever NVRTC is, and run wherever such a GPU is."""

import importlib.util
import json
import os
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted(path.stem for path in (ROOT / "examples").glob("*.json"))
ATTENTIONS = [name for name in EXAMPLES if name != "log_softmax"]
SOURCE = ["--target", "sm_90", "--emit", "source"]


def write_attention(folder, dtype, head_size, value_size):
    def tensor(size):
        return {"dtype": dtype, "shape": ["B", 2, "S", size], "grad": True}

    node = {
        "op": "attention",
        "query": "q",
        "key": "k",
        "value": "v",
        "out": "o",
        "mask_mod": "q_idx >= kv_idx",
    }
    inputs = {"q": tensor(head_size), "k": tensor(head_size), "v": tensor(value_size)}
    path = folder / "graph.json"
    graph = {"version": 1, "inputs": inputs, "nodes": [node], "outputs": ["o"], "sizes": {"B": 2, "S": 300}}
    path.write_text(json.dumps(graph))
    return path


def write_computed_query(folder, outputs):
    """Key and value are one tensor, so the backward pass loads one tile for two products."""
    tensor = {"dtype": "bf16", "shape": [2, 4, 700, 128], "grad": True}
    nodes = [
        {
            "op": "map",
            "out": "q",
            "dtype": "bf16",
            "shape": tensor["shape"],
            "expr": "x[i0, i1, i2, i3 ^ 64] * 0.7",
        },
        {"op": "attention", "query": "q", "key": "k", "value": "k", "out": "o"},
    ]
    path = folder / f"{len(outputs)}.json"
    path.write_text(
        json.dumps({"version": 1, "inputs": {"x": tensor, "k": tensor}, "nodes": nodes, "outputs": outputs})
    )
    return path


def arguments_for(example):
    return [f"examples/{example}.json", *([] if example.startswith("paged") else ["--grad"])]


def assembly_of(samebits, *arguments):
    """The label and the code of each kernel."""
    tools = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin"
    path = {"PATH": f"{os.environ['PATH']}:{tools}"}
    assembly = samebits("compile", *arguments, "--target", "sm_90", "--emit", "asm", env=path).stdout
    return re.findall(r"\.text\.(\w+?)_\d+:(.*?)(?=\.text\.\w+:|\Z)", assembly, re.DOTALL)


def longest_run_of_products(assembly):
    """The most matrix instructions that are started with no wait among them."""
    return max(part.count("HGMMA") for part in assembly.split("WARPGROUP.DEPBAR"))


@pytest.mark.parametrize("example", ATTENTIONS)
def test_every_example_lowers_to_group_products(samebits, example):
    source = samebits("compile", *arguments_for(example), *SOURCE).stdout
    assert re.search(r"= sb_group_matrix<\d", source) and re.search(r"  sb_copy<16>\(", source)


def stale_operands(ir):
    """Those in registers that an asynchronous product takes without settling them in its own step."""
    stale, makers = [], {}
    for name, op, rest in re.findall(r"(%\w+) = ([\w.]+)(.*)", ir):
        operand = re.match(r" (%\w+),.*: \(!tile\.registers", rest) if op == "tile.issue" else None
        if operand and makers.get(operand[1]) != "tile.settle":
            stale.append(operand[1])
        makers[name] = op
    return stale


@pytest.mark.parametrize("arguments", [["examples/llama_block.json"], *map(arguments_for, ATTENTIONS)])
def test_no_product_keeps_an_operand_in_registers_across_steps(samebits, arguments):
    """NVRTC 13.0 overwrites such registers."""
    ir = samebits("compile", *arguments, "--target", "sm_90", "--emit", "pipeline-sweeps").stdout
    assert not stale_operands(ir)
    assert stale_operands(ir.replace("tile.settle", "tile.convert"))


@pytest.mark.parametrize(
    "dtype, head_size, value_size",
    [("bf16", 1, 1), ("bf16", 96, 160), ("f16", 256, 256), ("bf16", 256, 8), ("f32", 256, 256)],
)
def test_tiles_fit_shared_memory(samebits, tmp_path, dtype, head_size, value_size):
    source = samebits("compile", write_attention(tmp_path, dtype, head_size, value_size), "--grad", *SOURCE)
    sizes = [int(size) for size in re.findall(r"SB_SHARED\((\d+)\)", source.stdout)]
    assert len(sizes) >= 4 and max(sizes) <= 227 * 1024


@pytest.mark.parametrize("options", [[], ["--grad"]])
def test_no_operand_stays_in_registers_for_a_sweep(samebits, tmp_path, options):
    """ptxas 13.0 overwrote such a query with the weights."""
    source = samebits("compile", write_computed_query(tmp_path, ["o"]), *options, *SOURCE).stdout
    for kernel in source.split("KERNEL(")[1:]:
        for operand in re.findall(r"= sb_group_matrix<0, \d, \d, \d>\((v\d+)", kernel):
            assert re.search(rf" u32 {operand} =", kernel)
    assert "  sb_meet_group();" in source or options


def test_a_fused_query_has_the_unfused_bits_on_the_gpu(samebits, gpu, tmp_path):
    fused, apart = (write_computed_query(tmp_path, outputs) for outputs in (["o"], ["o", "q"]))
    results = [
        samebits("run", graph, "--backend", "gpu", "--json")["results"]["o"] for graph in (fused, apart)
    ]
    assert results[0]["checksum"] == results[1]["checksum"]
    assert samebits("check", fused, "--grad", "--backend", "gpu", "--json")["ok"]


def spills_in(samebits, label, path, *options):
    (code,) = (code for name, code in assembly_of(samebits, path, *options) if name == label)
    return code.count("STL")


def test_a_producer_has_the_registers_to_widen_fp8(samebits, nvrtc, tmp_path):
    graph = json.loads((path := write_attention(tmp_path, "bf16", 128, 128)).read_text())
    for name in "kv":
        graph["inputs"][name] |= {"dtype": "e4m3", "grad": False}
    path.write_text(json.dumps(graph))
    assert spills_in(samebits, "prefill", path) == 0


@pytest.mark.parametrize(
    "shape, indices", [([2, 599], "h, q_idx - kv_idx + 299"), ([2, "S", "S"], "h, q_idx, kv_idx")]
)
def test_the_walk_by_queries_has_the_registers_to_read_a_table(samebits, nvrtc, tmp_path, shape, indices):
    graph = json.loads((path := write_attention(tmp_path, "bf16", 64, 64)).read_text())
    graph["inputs"]["table"] = {"dtype": "f32", "shape": shape}
    graph["nodes"][0]["score_mod"] = f"score + table[{indices}]"
    path.write_text(json.dumps(graph))
    assert spills_in(samebits, "query_gradient", path, "--grad") == 0


@pytest.mark.parametrize(
    "size, value_size, options", [(128, 128, ["--grad"]), (64, 64, ["--grad"]), (576, 512, [])]
)
def test_products_stay_asynchronous(samebits, nvrtc, tmp_path, size, value_size, options):
    """Where it cannot follow their registers, ptxas waits after each instruction, at half the speed."""
    kernels = assembly_of(samebits, write_attention(tmp_path, "bf16", size, value_size), *options)
    grouped = [(name, code) for name, code in kernels if "HGMMA" in code]
    wanted = {"prefill", "decode", *(["query_gradient", "key_gradient"] if options else [])}
    assert wanted <= {name for name, _ in grouped}
    for name, code in grouped:
        assert longest_run_of_products(code) >= 8, name
        # The only atomic is the integer addition that draws an item.
        assert re.findall(r" ((?:RED|REDG|ATOM|ATOMG)\b\S*)", code) in ([], ["ATOMG.E.ADD.STRONG.GPU"]), name
        assert longest_run_of_products(code.replace("HGMMA", "WARPGROUP.DEPBAR HGMMA")) == 1


def waits_before_memory(code):
    """ACQBULK is the wait for earlier kernels. A load that is CONSTANT may see what they had not written."""
    before, wait, _ = code.partition("ACQBULK")
    return bool(wait) and not re.search(r" (LDG|STG|ATOMG|RED|UTMA)", before) and ".CONSTANT" not in code


@pytest.mark.parametrize("example", ["paged_decode", "llama_block"])
def test_each_kernel_waits_for_the_one_before(samebits, nvrtc, example):
    kernels = assembly_of(samebits, f"examples/{example}.json")
    assert len(kernels) > 3 and [name for name, code in kernels if not waits_before_memory(code)] == []
    code = dict(kernels)["merge"]
    for planted in code.replace("ACQBULK", "NOP") + "ACQBULK", code.replace("LDG.E", "LDG.E.CONSTANT"):
        assert not waits_before_memory(planted)


def test_a_lagging_step_starts_its_weights_under_the_product_before(samebits, nvrtc, tmp_path):
    """Left to itself, ptxas moves the wait for that product ahead of them all."""
    code = dict(assembly_of(samebits, write_attention(tmp_path, "bf16", 128, 128)))["prefill"]
    first_wait, second_wait = [found.start() for found in re.finditer("WARPGROUP.DEPBAR", code)][:2]
    assert code.count("MUFU.EX2", first_wait, second_wait) >= 32


@pytest.mark.parametrize("example", ["paged_decode", "relative_bias", "llama_block", "log_softmax", "f32"])
def test_nvrtc_accepts(samebits, nvrtc, tmp_path, example):
    graph = [write_attention(tmp_path, "f32", 32, 32)] if example == "f32" else arguments_for(example)
    samebits("compile", *graph, "--target", "sm_90", "-o", tmp_path / "bundle")
    objects = [path.read_bytes() for path in (tmp_path / "bundle").glob("*.cubin")]
    assert objects and all(code.startswith(b"\x7fELF") for code in objects)


@pytest.mark.parametrize("example", ATTENTIONS)
def test_promises_hold_on_the_gpu(samebits, gpu, example):
    report = samebits("check", *arguments_for(example), "--backend", "gpu", "--target", "sm_90", "--json")
    assert report["ok"]
    assert all(each["verdict"] == "holds" for each in report["promises"] if each["subject"] != "device")


@pytest.mark.parametrize("length", [9, 300, 5000])
def test_reductions_match_eager_on_the_gpu(samebits, gpu, length):
    assert samebits(
        "check", *arguments_for("log_softmax"), "--size", f"N={length}", "--backend", "gpu", "--json"
    )["ok"]


def test_random_graphs_pass_on_the_gpu(samebits, gpu, tmp_path):
    assert samebits("fuzz", "--backend", "gpu", "--target", "sm_90", "--out", tmp_path, "--json")["ok"]
