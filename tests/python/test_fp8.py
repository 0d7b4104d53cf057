import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from samebits.torch import flex_attention, run_graph
from tests.python.devices import assert_same_bits, on_each_device, operands, with_gradients

FORMS = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz


def graph_of(tensors):
    inputs = {name: {"dtype": str(each.dtype), "shape": each.shape} for name, each in tensors.items()}
    node = {"op": "attention", "out": "out"} | {name: name for name in tensors}
    return json.dumps({"version": 1, "inputs": inputs, "nodes": [node], "outputs": ["out"]})


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_every_byte_means_what_it_means_to_pytorch(form):
    """With one key, the output is its value."""
    value, zeros = torch.arange(256, dtype=torch.uint8).view(form).view(1, 1, 1, 256), torch.zeros(1, 1, 1, 8)
    out = flex_attention(zeros, zeros.to(form), value)
    torch.testing.assert_close(out, value.float(), rtol=0, atol=0, equal_nan=True)


@on_each_device
def test_the_bits_are_those_of_the_widened_tensors(device):
    q, k, v = operands(device, 2, 2, 300, 64, dtype=torch.bfloat16)
    q, k, v = q.requires_grad_(), k.to(FORMS[0]), v.to(FORMS[3])
    assert_same_bits(
        with_gradients(flex_attention(q, k, v), [q]), with_gradients(flex_attention(q, k.to(q), v.to(q)), [q])
    )


def test_scales_multiply_keys_and_values_by_head():
    q, k, v = operands("cpu")
    tensors = {"query": q, "key": k.to(FORMS[0]), "value": v.to(FORMS[1])}
    tensors |= {"key_scale": torch.tensor([0.5, 4]), "value_scale": torch.tensor(0.125)}
    key = tensors["key"].float() * tensors["key_scale"].view(2, 1, 1)
    assert_same_bits(
        run_graph(graph_of(tensors), tensors)["out"], flex_attention(q, key, tensors["value"].float() / 8)
    )


def test_one_form_is_never_read_as_another():
    q, k, v = operands("cpu")
    tensors = {"query": q, "key": k.to(FORMS[0]), "value": v.to(FORMS[0])}
    with pytest.raises(ValueError, match="'key' is torch.float8_e4m3fnuz"):
        run_graph(graph_of(tensors), tensors | {"key": k.to(FORMS[2])})


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_the_command_line_reads_them_from_files(samebits, tmp_path, form):
    q, k, v = operands("cpu")
    tensors = {"query": q, "key": k.to(form), "value": v.to(form)}
    (tmp_path / "graph.json").write_text(graph_of(tensors))
    save_file(tensors, tmp_path / "in")
    samebits(
        "run",
        tmp_path / "graph.json",
        "--inputs",
        tmp_path / "in",
        "--out",
        tmp_path / "out",
        "--backend",
        "eager",
    )
    assert_same_bits(load_file(tmp_path / "out")["out"], flex_attention(*tensors.values()))
