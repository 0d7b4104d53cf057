"""Dropout, wide heads and fp8, each beside the plain form.

python -m bench.h100.forms
"""

import json
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

import samebits.torch as ours
from bench.h100.measure import device_seconds

_KEYS = 4096


@dataclass(frozen=True)
class Form:
    name: str
    batch: int = 4
    heads: tuple[int, int] = 32, 8
    sizes: tuple[int, int] = 128, 128
    queries: int = _KEYS
    stored: torch.dtype = torch.bfloat16
    dropout: float = 0
    is_latent: bool = False

    def tensors(self) -> dict[str, Tensor]:
        noise = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
        query = noise(self.batch, self.heads[0], self.queries, self.sizes[0])
        key, value = (noise(self.batch, self.heads[1], _KEYS, size).to(self.stored) for size in self.sizes)
        tensors = {
            "query": query,
            "key": key,
            "value": key[..., : self.sizes[1]] if self.is_latent else value,
        }
        trains = self.queries > 1 and self.stored == query.dtype
        return {name: each.requires_grad_(trains) for name, each in tensors.items()}

    def graph(self, tensors: dict[str, Tensor]) -> str:
        inputs = {
            name: {"dtype": str(each.dtype), "shape": each.shape, "grad": each.requires_grad}
            for name, each in tensors.items()
        }
        node: dict[str, Any] = {"op": "attention", "out": "out", **{name: name for name in inputs}}
        if self.queries > 1:
            node["mask_mod"] = "q_idx >= kv_idx"
        if self.dropout:
            node |= {"dropout": self.dropout, "seed": 1}
        return json.dumps({"version": 1, "inputs": inputs, "nodes": [node], "outputs": ["out"]})

    def teraflop(self) -> float:
        kept = _KEYS if self.queries == 1 else _KEYS * (_KEYS + 1) // 2
        return 2 * self.batch * self.heads[0] * kept * sum(self.sizes) / 1e12


_DECODING = Form("decoding", batch=64, queries=1)
_FORMS = [
    Form("causal"),
    Form("causal, dropout", dropout=0.1),
    Form("causal, fp8", stored=torch.float8_e4m3fn),
    Form("causal, heads of 192 and 128", sizes=(192, 128)),
    Form("causal, heads of 512", batch=1, sizes=(512, 512)),
    _DECODING,
    replace(_DECODING, name="decoding, fp8", stored=torch.float8_e4m3fn),
    replace(_DECODING, name="decoding, latent", heads=(128, 1), sizes=(576, 512), is_latent=True),
]


def _timed(call: Callable[[], object], teraflop: float) -> str:
    call()
    seconds = statistics.median(device_seconds(call))
    return f"{seconds * 1e6:.0f} µs, {teraflop / seconds:.0f} TFLOPS"


def _report(form: Form) -> str:
    tensors = form.tensors()
    forward = partial(ours.run_graph, form.graph(tensors), tensors)
    line = f"{form.name}: {_timed(forward, form.teraflop())}"
    if (out := forward()["out"]).requires_grad:
        backward = partial(torch.autograd.grad, out, [*tensors.values()], out.detach(), retain_graph=True)
        line += f"; backward {_timed(backward, 2.5 * form.teraflop())}"
    return line


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs an NVIDIA GPU, and a PyTorch that can use it")
    print(torch.cuda.get_device_name())
    for form in _FORMS:
        print(_report(form))


if __name__ == "__main__":
    main()
