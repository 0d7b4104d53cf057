"""Serving from shuffled pages: decoding alone, and in one batch with a prefill.

python -m bench.h100.paged
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

import samebits.torch as ours
from bench.h100 import flash3
from bench.h100.cases import GROUP, HEADS, KEY_HEADS
from bench.h100.contenders import FLASH3, OURS
from bench.h100.measure import median_seconds, require_close, require_gpu, same_bits
from bench.h100.report import table

_PAGE, _HEAD_SIZE = 16, 128
_DECODED = [(64, 4096), (8, 32768), (128, 1024), (16, 8192), (1, 131072), (8, 2048), (1, 8192), (1, 2048)]
_COPIED_BYTES = 1 << 29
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
        self._check(OURS, out)
        return out, median_seconds(run)

    def flash3_decoding_seconds(self) -> float:
        """Its plan of the work is made ahead, as a server does once for all layers."""
        interface = flash3.interface()
        query, key, value, lengths, pages = (
            self.tensors[name] for name in ("query", "key", "value", "kv_lens", "page_table")
        )
        sizes = len(query), 1, pages.shape[1] * _PAGE, HEADS, KEY_HEADS, _HEAD_SIZE
        run = partial(
            interface.flash_attn_with_kvcache,
            query.unsqueeze(1),
            key,
            value,
            cache_seqlens=lengths,
            page_table=pages,
            scheduler_metadata=interface.get_scheduler_metadata(*sizes, lengths, page_size=_PAGE),
        )
        run()
        seconds = median_seconds(run)
        # Checked last, in case the plan does not outlast a call.
        self._check(FLASH3, run().squeeze(1))
        return seconds

    def _check(self, name: str, out: Tensor) -> None:
        pages = self.tensors["page_table"][-1, : int(self.tensors["kv_lens"][-1]) // _PAGE]
        key, value = (self.tensors[name][pages, :, -1].flatten(0, 1).float() for name in ("key", "value"))
        scores = self.tensors["query"][-1, -GROUP:].float() @ key.T * _HEAD_SIZE**-0.5
        require_close(f"paged attention of {name}", out[-1, -GROUP:], scores.softmax(-1) @ value)


def _copy_bandwidth() -> float:
    """Bytes read and written in a second."""
    source, target = torch.randn(2, _COPIED_BYTES // 4, device="cuda")
    return 2 * _COPIED_BYTES / median_seconds(partial(target.copy_, source))


def _decoding_table() -> str:
    bandwidth, rows = _copy_bandwidth(), []
    for count, length in _DECODED:
        batch = Batch.of([1] * count, [length] * count)
        key_bytes, seconds = batch.tensors["key"].nbytes, batch.measure()[1]
        rate = 2 * key_bytes / seconds
        row = [f"{count} × {length}", f"{key_bytes >> 20}", f"{seconds * 1e6:.1f}", f"{rate / 1e12:.2f}"]
        peer = batch.flash3_decoding_seconds() if flash3.is_installed() else None
        compared = [f"{peer * 1e6:.1f}", f"{peer / seconds:.2f}"] if peer else ["", ""]
        rows.append([*row, f"{rate / bandwidth:.0%}", *compared])
    head = ["Sequences × keys", "Keys, MiB", "µs", "TB/s", f"Of a copy's {bandwidth / 1e12:.2f} TB/s"]
    return table([*head, f"{FLASH3}, µs", f"Speed ÷ {FLASH3}'s"], rows)


def report_paged() -> Iterator[str]:
    yield _decoding_table()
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


def main() -> None:
    require_gpu()
    for line in report_paged():
        print(line)


if __name__ == "__main__":
    main()
