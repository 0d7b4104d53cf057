"""Serving from shuffled pages: decoding alone, and in one batch with a prefill."""

import json
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

import samebits.torch as ours
from bench.h100.cases import GROUP, HEADS, KEY_HEADS
from bench.h100.measure import device_seconds, require_close, same_bits

_PAGE, _HEAD_SIZE = 16, 128
_DECODED = [(64, 4096), (8, 32768), (1, 131072), (1, 8192)]
_PREFILL, _NEIGHBOURS = 8192, 127
_POOL = ["Pages", _PAGE, KEY_HEADS, _HEAD_SIZE]
_INPUTS = {
    "query": {"dtype": "bf16", "shape": ["T", HEADS, _HEAD_SIZE]},
    "key": {"dtype": "bf16", "shape": _POOL},
    "value": {"dtype": "bf16", "shape": _POOL},
    "cu_seqlens_q": {"dtype": "i32", "shape": ["Offsets"]},
    "page_table": {"dtype": "i32", "shape": ["B", "P"]},
    "kv_lens": {"dtype": "i32", "shape": ["B"]},
}


@dataclass
class Batch:
    tensors: dict[str, Tensor]
    mask: str | None

    @staticmethod
    def of(queries: list[int], keys: list[int], mask: str | None = None) -> "Batch":
        noise = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
        integers = partial(torch.tensor, device="cuda", dtype=torch.int32)
        pages = torch.randperm(sum(keys) // _PAGE, device="cuda").int()
        rows = list(torch.split(pages, [length // _PAGE for length in keys]))
        tensors = {
            "query": noise(sum(queries), HEADS, _HEAD_SIZE),
            "key": noise(len(pages), _PAGE, KEY_HEADS, _HEAD_SIZE),
            "value": noise(len(pages), _PAGE, KEY_HEADS, _HEAD_SIZE),
            "cu_seqlens_q": integers([0, *queries]).cumsum(0).int(),
            "page_table": torch.nn.utils.rnn.pad_sequence(rows, batch_first=True),
            "kv_lens": integers(keys),
        }
        return Batch(tensors, mask)

    def part(self, first: int, end: int) -> "Batch":
        offsets = self.tensors["cu_seqlens_q"][first : end + 1]
        own = {name: self.tensors[name][first:end] for name in ("page_table", "kv_lens")}
        own["query"] = self.tensors["query"][int(offsets[0]) : int(offsets[-1])]
        own["cu_seqlens_q"] = offsets - offsets[0]
        own["page_table"] = own["page_table"][:, : int(own["kv_lens"].max()) // _PAGE]
        return Batch(self.tensors | own, self.mask)

    def measure(self) -> tuple[Tensor, float]:
        """The result, whose last token is checked, and the seconds that it takes."""
        inputs, tensors = dict(_INPUTS), dict(self.tensors)
        if self.mask is None:
            # One token a sequence needs no offsets.
            del inputs["cu_seqlens_q"], tensors["cu_seqlens_q"]
            inputs["query"] = {"dtype": "bf16", "shape": ["B", HEADS, 1, _HEAD_SIZE]}
            tensors["query"] = tensors["query"].unsqueeze(2)
        node = {"op": "attention", "out": "out", "mask_mod": self.mask} | {name: name for name in inputs}
        graph = json.dumps({"version": 1, "inputs": inputs, "nodes": [node], "outputs": ["out"]})
        run = partial(ours.run_graph, graph, tensors)
        out = run()["out"].view_as(self.tensors["query"])
        pages = self.tensors["page_table"][-1, : int(self.tensors["kv_lens"][-1]) // _PAGE]
        key, value = (self.tensors[name][pages, :, -1].flatten(0, 1).float() for name in ("key", "value"))
        scores = self.tensors["query"][-1, -GROUP:].float() @ key.T * _HEAD_SIZE**-0.5
        require_close("paged attention", out[-1, -GROUP:], scores.softmax(-1) @ value)
        return out, statistics.median(time for _ in range(3) for time in device_seconds(run))


def report_paged() -> Iterator[str]:
    for count, length in _DECODED:
        batch = Batch.of([1] * count, [length] * count)
        rate = 2 * batch.tensors["key"].nbytes / batch.measure()[1] / 1e12
        yield f"decoding {count} sequences of {length} keys: {rate:.2f} TB/s"
    for length in (1024, 4096, 8192):
        queries, keys = [_PREFILL] + [1] * _NEIGHBOURS, [_PREFILL] + [length] * _NEIGHBOURS
        batch = Batch.of(queries, keys, "q_pos >= kv_idx")
        (whole, together), (first, prefill), (rest, decoding) = (
            each.measure() for each in (batch, batch.part(0, 1), batch.part(1, len(keys)))
        )
        if not same_bits([whole], [torch.cat([first, rest])]):
            raise SystemExit("a mixed batch has other bits than its parts")
        yield (
            f"a prefill of {_PREFILL} and {_NEIGHBOURS} tokens over {length} keys: "
            f"{together * 1e6:.0f} µs together, {prefill * 1e6:.0f} + {decoding * 1e6:.0f} apart, "
            f"ratio {together / (prefill + decoding):.2f}"
        )
