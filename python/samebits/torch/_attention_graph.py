"""The graph of one call of attention. Only head counts, head sizes, types and the mods are compiled in."""

import functools
import json
from typing import Any

import torch

from samebits.torch._graph import DTYPE_NAMES, Signature, signature_of
from samebits.torch._mods import Mods

# A number that comes with each launch, and one that is known to be 0.
HOST, ZERO = "host", "zero"
_LISTS = "counts", "indices", "full_counts", "full_indices"


@functools.lru_cache(maxsize=1024)
def attention_graph(
    mods: Mods,
    dtypes: tuple[torch.dtype, ...],
    sizes: tuple[int, ...],
    key_batch: str | int | None,
    scale: float | str | None,
    has_sinks: bool,
    has_dropout: bool,
    with_lse: bool,
    blocks: tuple[int, int, int, bool] | None,
    origin: str | int | None,
) -> Signature:
    """The inputs are the operands, block lists, cu_seqlens, sinks, scale, dropout, origin, and the mods'.

    sizes: the head count and head size of the query, the key and the value.
    key_batch: "B" or 1, or None for packed sequences.
    scale: a literal or HOST.
    blocks: a block's queries and keys, the count of lists, and whether they differ by head.
    origin: ZERO, HOST or a tensor's rank.
    """
    inputs: dict[str, Any] = {}
    results = {"out": "out", "lse": "lse"} if with_lse else {"out": "out"}
    node: dict[str, Any] = {"op": "attention", **results, "bounds": "error", **mods.node}

    def declare(name: str, dtype: str, *shape: str | int, **more: bool) -> str:
        inputs[name] = {"dtype": dtype, "shape": shape, **more}
        return name

    operands = ("query", "B", "Lq"), ("key", key_batch, "Lkv"), ("value", key_batch, "Lkv")
    for (name, batch, length), dtype, heads, size in zip(
        operands, dtypes, sizes[::2], sizes[1::2], strict=True
    ):
        shape = (length, heads, size) if batch is None or key_batch is None else (batch, heads, length, size)
        node[name] = declare(name, DTYPE_NAMES[dtype], *shape)
    if blocks:
        *block_size, count, by_head = blocks
        node["blocks"] = {"size": block_size}
        # Grouped heads share tiles only if they are known to share lists.
        rows = "_mask_batch", "_mask_heads" if by_head else 1, "_mask_rows"
        for role in _LISTS[:count]:
            entries = [f"_{role}_entries"] if role.endswith("indices") else []
            node["blocks"][role] = declare(f"_{role}", "i32", *rows, *entries)
    for role in ("cu_seqlens_q", "cu_seqlens_kv") if key_batch is None else ():
        node[role] = declare(f"_{role}", "i32", "_starts")
    if has_sinks:
        node["sinks"] = declare("_sinks", "f32", sizes[0])
    if scale is not None:
        node["scale"] = declare("_scale", "f32", host=True) if scale == HOST else scale
    if has_dropout:
        node |= {"dropout": declare("_dropout", "f32", host=True), "seed": declare("_seed", "i64")}
    if isinstance(origin, int):
        declare("_origin", "i64", *("_origin_batch", "_origin_queries")[:origin])
        node["origin"] = "_origin" + ("", "[b]", "[b, q_idx]")[origin]
    elif origin is not None:
        node["origin"] = "0" if origin == ZERO else declare("_origin", "i64", host=True)
    graph = {"version": 1, "inputs": inputs | mods.inputs, "nodes": [node], "outputs": list(results)}
    return signature_of(json.dumps(graph))
