"""The attention that people bring, beside the peers that can run it.

python -m bench.h100.work
python -m bench.h100.work --only 8:1 bias --peers --kernels    # some rows, samebits alone, by kernel

Names give batch, query heads : key heads, length and head size.
"""

from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from bench.h100.cases import Case, causal, mixed_lengths
from bench.h100.contenders import CUDNN, EFFICIENT, FLASH2, FLASH3, FLASH3_ORDERED, FLEX, OURS
from bench.h100.measure import BACKWARD, FORWARD, Times, require_gpu
from bench.h100.report import against_best, table
from bench.h100.workers import measure_all, parser_with_options

_COLUMNS = [OURS, FLEX, CUDNN, FLASH3, FLASH3_ORDERED]


def _narrow_window(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
    return (q >= kv) & (q - kv < 128)


def _row(kind: str, batch: int, heads: tuple[int, int], length: int, size: int, **rest: Any) -> Case:
    name = f"{kind} {batch}, {heads[0]}:{heads[1]}, {length}, {size}"
    rest.setdefault("mask", causal if "causal" in kind else None)
    return Case(name, batch=batch, heads=heads, length=length, head_size=size, **rest)


def _also_fast(case: Case) -> list[Case]:
    return [case, replace(case, name=f"{case.name}, fast", fast=True)]


_PACKED = tuple(islice(mixed_lengths(16, 1000), 64))
CASES = [
    _row("causal", 4, (32, 8), 4096, 128),
    _row("causal", 4, (16, 8), 4096, 256),
    _row("causal, values of 128:", 2, (32, 32), 4096, 192, value_size=128),
    _row("causal", 1, (64, 8), 8192, 128),
    _row("causal", 1, (8, 1), 8192, 128),
    _row("causal", 1, (4, 1), 8192, 128),
    _row("causal", 16, (12, 12), 1024, 64),
    _row("full", 256, (12, 12), 197, 64),
    _row("f32 causal", 4, (16, 16), 2048, 64, dtype=torch.float32),
    *_also_fast(_row("causal", 1, (4, 2), 2048, 128)),
    *_also_fast(_row("few keys, 8192 queries:", 1, (32, 8), 128, 128, queries=8192)),
    _row("fixed bias[h, q, k]:", 4, (16, 16), 2048, 64, bias_form="full"),
    _row("learned bias[h, q, k]:", 4, (16, 16), 2048, 64, bias_form="full", learns_bias=True),
    _row("learned table[h, q - k]:", 4, (16, 16), 2048, 64, bias_form="relative", learns_bias=True),
    _row("BlockMask, 16 random blocks:", 1, (8, 8), 65536, 128, random_blocks=16, takes_block_mask=True),
    _row("BlockMask, window of 128:", 1, (8, 8), 65536, 128, mask=_narrow_window, takes_block_mask=True),
    _row("mask_from_mod, window of 128:", 1, (8, 8), 65536, 128, mask=_narrow_window),
    _row("packed, 64 causal of 16 to 1000:", 1, (16, 16), sum(_PACKED), 128, packed=_PACKED),
    *(
        _row("decode", batch, (32, 8), keys, 128, queries=1)
        for batch, keys in [(1, 2048), (1, 8192), (8, 2048), (32, 1024), (256, 1024)]
    ),
]


def _cell(times: Times, name: str) -> str:
    found = [times.seconds[direction].get(name, 0) * 1e6 for direction in (FORWARD, BACKWARD)]
    return " / ".join(f"{time:.{1 if time < 100 else 0}f}" for time in found if time)


def _line(name: str, times: Times) -> list[str]:
    others = [f"{peer} {cell}" for peer in (EFFICIENT, FLASH2) if (cell := _cell(times, peer))]
    ratios = [against_best(times, direction) for direction in (FORWARD, BACKWARD)]
    cells = [_cell(times, column) for column in _COLUMNS]
    return [name, *cells, ", ".join(others), " / ".join(f"{ratio:.2f}" for ratio in ratios if ratio)]


def main() -> None:
    options = parser_with_options(__doc__).parse_args()
    require_gpu()
    run = measure_all(CASES, options)
    head = ["µs, forward / backward", *_COLUMNS, "Other", "Speed ÷ best peer's"]
    print(table(head, [_line(name, times) for name, times in run.times.items()]))
    run.finish()


if __name__ == "__main__":
    main()
