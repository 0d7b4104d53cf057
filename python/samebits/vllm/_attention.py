"""Attention on tensors as vLLM lays them out. Nothing here imports vLLM, or reads a tensor on the host.

A cache is [blocks, key heads, block size, key size + value size], with any strides.
"""

import functools
import json
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.torch import run_graph
from samebits.torch._graph import DTYPE_NAMES


class Scores(NamedTuple):
    """A window counts the query's own key. Without a causal mask it reaches as far on the other side."""

    scale: float
    window: int | None = None
    softcap: float | None = None
    slopes_take_root: bool = False


class Batch(NamedTuple):
    """`causal` may be a tensor with a flag for each request."""

    query_start_loc: Tensor
    seq_lens: Tensor
    block_table: Tensor
    causal: bool | Tensor


def _mods(scores: Scores, causal: bool | None, has_slopes: bool) -> dict[str, str]:
    kept = {True: ["kv_idx <= q_pos"], False: [], None: ["(kv_idx <= q_pos or not causal[b])"]}[causal]
    if scores.window is not None:
        kept.append(f"kv_idx > q_pos - {int(scores.window)}")
        kept += [] if causal else [f"kv_idx < q_pos + {int(scores.window)}"]
    score = "softcap * tanh(score / softcap)" if scores.softcap else "score"
    if has_slopes and scores.slopes_take_root:
        score += " - slopes[h] * sqrt(max(q_pos - kv_idx, 0))"
    elif has_slopes:
        score += " + slopes[h] * " + ("(kv_idx - q_pos)" if causal else "-abs(q_pos - kv_idx)")
    mods = {"mask_mod": " and ".join(kept), "score_mod": "" if score == "score" else score}
    return {name: text for name, text in mods.items() if text}


@functools.lru_cache(maxsize=256)
def _graph(
    scores: Scores,
    causal: bool | None,
    sizes: tuple[int, int, int, int],
    tensors: tuple[tuple[str, torch.dtype, int], ...],
) -> str:
    """`tensors` has each input's name, type and rank. `causal` is None where a tensor gives it."""
    heads, kv_heads, size, value_size = sizes
    names = [name for name, _, _ in tensors]
    keys = ["Blocks", "BlockSize"] if "page_table" in names else ["Tokens"]
    shapes: dict[str, list[Any]] = {
        "query": ["Tokens", heads, size],
        "key": [*keys, kv_heads, size],
        "value": [*keys, kv_heads, value_size],
        "cu_seqlens_q": ["Starts"],
        "page_table": ["Requests", "Columns"],
        "kv_lens": ["Requests"],
        "causal": ["Requests"],
        "slopes": [heads],
        "sinks": [heads],
        "key_scale": [kv_heads],
        "value_scale": [kv_heads],
    }
    inputs: dict[str, Any] = {
        name: {"dtype": DTYPE_NAMES[dtype], "shape": shapes[name] if rank else []}
        for name, dtype, rank in tensors
    }
    if scores.softcap:
        inputs["softcap"] = {"dtype": "f32", "shape": [], "host": True}
    node = {name: name for name in names if name not in ("causal", "slopes")}
    node |= {} if "page_table" in names else {"cu_seqlens_kv": "cu_seqlens_q"}
    node |= {"op": "attention", "out": "out", **_mods(scores, causal, "slopes" in names)}
    nodes = [{**node, "scale": scores.scale}]
    return json.dumps({"version": 1, "inputs": inputs, "nodes": nodes, "outputs": ["out"]})


def attend(
    query: Tensor, key: Tensor, value: Tensor, batch: Batch, scores: Scores, **by_head: Tensor | None
) -> Tensor:
    """`key` and `value` are packed as the query is, or are what `split` gives.

    by_head: `slopes`, `sinks`, and for fp8 `key_scale` and `value_scale`.
    """
    tensors = {"query": query, "key": key, "value": value, "cu_seqlens_q": batch.query_start_loc}
    if key.dim() == 4:
        tensors |= {"page_table": batch.block_table, "kv_lens": batch.seq_lens}
    if isinstance(batch.causal, Tensor):
        tensors["causal"] = batch.causal
    for name, each in by_head.items():
        if each is not None:
            tensors[name] = (each.squeeze() if name.endswith("scale") else each).float()
    graph = _graph(
        scores,
        None if isinstance(batch.causal, Tensor) else bool(batch.causal),
        (query.shape[1], key.shape[-2], query.shape[2], value.shape[-1]),
        tuple((name, each.dtype, each.dim()) for name, each in tensors.items()),
    )
    return run_graph(graph, {**tensors, "softcap": scores.softcap} if scores.softcap else tensors)["out"]


def split(cache: Tensor, key_size: int, fp8: torch.dtype | None) -> tuple[Tensor, Tensor]:
    """Views of the keys and the values, as pages."""
    pages = (cache if fp8 is None else cache.view(fp8)).transpose(1, 2)
    return pages[..., :key_size], pages[..., key_size:]


def to_fp8(rows: Tensor, scale: Tensor | None, fp8: torch.dtype) -> Tensor:
    """As bytes. Like vLLM's own kernels it saturates, where PyTorch's conversion would give NaN."""
    largest = torch.finfo(fp8).max
    scaled = rows if scale is None else rows.float() / scale.reshape(-1, 1)
    return scaled.clamp(-largest, largest).to(fp8).view(torch.uint8)


def store(cache: Tensor, key: Tensor, value: Tensor, slots: Tensor) -> None:
    """A slot of -1 is padding. It rewrites slot 0 as it was: vLLM gives block 0 to no request."""
    pages, count = cache.transpose(1, 2), min(len(slots), len(key))
    slots, rows = slots[:count], torch.cat([key[:count], value[:count]], -1)
    rows = torch.where((slots >= 0).view(-1, 1, 1), rows.to(cache.dtype), pages[0, 0])
    places = slots.clamp(min=0)
    pages[places // pages.shape[1], places % pages.shape[1]] = rows
