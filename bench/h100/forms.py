"""Dropout, wide heads and fp8, each beside the plain form.

python -m bench.h100.forms
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

import samebits.torch as ours
from bench.h100 import flash3
from bench.h100.contenders import FLASH3, OURS
from bench.h100.measure import median_seconds, require_close, require_gpu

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
_LATENT = replace(_DECODING, name="decoding, latent", heads=(128, 1), sizes=(576, 512), is_latent=True)
_FORMS = [
    Form("causal"),
    Form("causal, dropout", dropout=0.1),
    Form("causal, fp8", stored=torch.float8_e4m3fn),
    Form("causal, heads of 192 and 128", sizes=(192, 128)),
    Form("causal, heads of 512", batch=1, sizes=(512, 512)),
    _DECODING,
    replace(_DECODING, name="decoding, fp8", stored=torch.float8_e4m3fn),
    _LATENT,
    replace(_LATENT, name="decoding, latent, batch 128", batch=128),
    replace(_LATENT, name="decoding, latent, batch 8", batch=8),
]


def _timed(call: Callable[[], object], teraflop: float) -> str:
    call()
    seconds = median_seconds(call)
    return f"{seconds * 1e6:.0f} µs, {teraflop / seconds:.0f} TFLOPS"


def _check_latent(name: str, out: Tensor, tensors: dict[str, Tensor]) -> None:
    query, key, value = (each[-1].float() for each in tensors.values())
    weights = (query.squeeze(1) @ key[0].T * key.shape[-1] ** -0.5).softmax(-1)
    require_close(f"latent decoding of {name}", out[-1].flatten(0, 1), weights @ value[0])


def _flash3_latent(tensors: dict[str, Tensor]) -> Callable[[], Tensor]:
    """It takes the part of a query that meets the value apart, as `qv`."""
    query, key, value = (each.transpose(1, 2) for each in tensors.values())
    size = value.shape[-1]
    decode = flash3.interface().flash_attn_with_kvcache
    return partial(decode, query[..., size:], key[..., size:], value, qv=query[..., :size])


def _report(form: Form) -> str:
    tensors = form.tensors()
    forward = partial(ours.run_graph, form.graph(tensors), tensors)
    line = f"{form.name}: {_timed(forward, form.teraflop())}"
    if (out := forward()["out"]).requires_grad:
        backward = partial(torch.autograd.grad, out, [*tensors.values()], out.detach(), retain_graph=True)
        line += f"; backward {_timed(backward, 2.5 * form.teraflop())}"
    if form.is_latent:
        _check_latent(OURS, out, tensors)
        if flash3.is_installed():
            peer = _flash3_latent(tensors)
            _check_latent(FLASH3, peer(), tensors)
            line += f"; {FLASH3} {_timed(peer, form.teraflop())}"
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="forms whose names hold one")
    texts = parser.parse_args().only
    if not (forms := [form for form in _FORMS if any(text in form.name for text in texts)]):
        raise SystemExit(f"no form's name holds {texts}; the forms are {[form.name for form in _FORMS]}")
    require_gpu()
    for form in forms:
        print(_report(form))


if __name__ == "__main__":
    main()
