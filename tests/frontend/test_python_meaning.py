"""Random expressions, mostly without parentheses, must mean in a graph what they mean to Python."""

import json
import random

from safetensors.numpy import load_file

INFIX = ["+", "-", "*", "//", "%", "&", "|", "^", "<", "<=", ">", ">=", "==", "!=", "and", "or"]
LENGTH = 7


def operand(rng, depth):
    kind = rng.randrange(8) if depth else 0
    if kind < 4:
        return rng.choice(["i0", "i0", "-i0", "~i0", "i0 ** 2", "-3 ** 2", "True", "2", "5", "-7", "0x1f"])
    if kind == 4:
        return f"{rng.choice(['min', 'max'])}({expression(rng, depth - 1)}, {expression(rng, depth - 1)})"
    if kind == 5:
        return f"{rng.choice(['sum', 'any', 'all'])}({expression(rng, depth - 1)} for i0 in range(3))"
    return f"({expression(rng, depth - 1)}{rng.choice(['', '', ' << 2', ' >> 1'])})"


def expression(rng, depth):
    text = rng.choice(["", "", "", "not "]) + operand(rng, depth)
    for _ in range(rng.randrange(4)):
        text += f" {rng.choice(INFIX)} {operand(rng, depth)}"
    if depth and rng.random() < 0.2:
        text += f" if {operand(rng, depth - 1)} else {expression(rng, depth - 1)}"
    return text


def test_integer_expressions(samebits, tmp_path):
    rng = random.Random(0)
    expected = {}
    while len(expected) < 1000:
        text = expression(rng, 2)
        try:
            expected[text] = [int(eval(text, {"i0": i})) for i in range(LENGTH)]
        except ZeroDivisionError:
            continue
    names = {text: f"y{number}" for number, text in enumerate(expected)}
    nodes = [
        {"op": "map", "out": name, "dtype": "i64", "shape": [LENGTH], "expr": text}
        for text, name in names.items()
    ]
    graph, out = tmp_path / "graph.json", tmp_path / "out.safetensors"
    graph.write_text(
        json.dumps({"version": 1, "inputs": {}, "nodes": nodes, "outputs": list(names.values())})
    )
    samebits("run", graph, "--backend", "eager", "--out", out)
    results = load_file(out)
    assert {text: results[name].tolist() for text, name in names.items()} == expected
