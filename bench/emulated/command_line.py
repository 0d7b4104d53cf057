"""Runs the samebits command on an attention problem."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from .attention import Shape
from .emulator import BUILD


def attention_graph(shape: Shape, dtype: str = "bf16") -> dict[str, object]:
    def tensor(heads: int) -> dict[str, object]:
        return {"dtype": dtype, "shape": ["B", heads, "S", shape.head_size], "grad": True}

    node = {"op": "attention", "query": "q", "key": "k", "value": "v", "out": "o", "lse": "lse"}
    return {
        "version": 1,
        "inputs": {"q": tensor(shape.heads), "k": tensor(shape.kv_heads), "v": tensor(shape.kv_heads)},
        "nodes": [node | ({"mask_mod": "q_idx >= kv_idx"} if shape.causal else {})],
        "outputs": ["o", "lse"],
        "sizes": {"B": shape.batch, "S": shape.length},
    }


def samebits(command: str, shape: Shape, *options: str | Path, dtype: str = "bf16") -> Any:
    return report_on(attention_graph(shape, dtype), command, *options)


def report_on(graph: dict[str, object], command: str, *options: str | Path) -> Any:
    """The command's JSON report."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.json")
        path.write_text(json.dumps(graph))
        done = subprocess.run(
            [BUILD / "bin/samebits", command, path, "--json", *options], capture_output=True, text=True
        )
    if done.returncode != 0:
        raise RuntimeError(f"samebits {command} failed:\n{done.stderr}{done.stdout}")
    return json.loads(done.stdout)
