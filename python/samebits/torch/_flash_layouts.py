"""One attention node for each of FlashAttention's layouts."""

import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from samebits.torch._dropout import draw_seed
from samebits.torch._graph import DTYPE_NAMES
from samebits.torch._mode_stack import lifted
from samebits.torch._run_graph import run_graph

Window = Sequence[int] | Tensor

# For each table: the node's key for it, and its shape.
_TABLES = {
    "cu_seqlens_q": ("cu_seqlens_q", ["Starts"]),
    "cu_seqlens_k": ("cu_seqlens_kv", ["Starts"]),
    "block_table": ("page_table", ["B", "Columns"]),
    "seqlens_k": ("kv_lens", ["B"]),
    "cache_seqlens": ("kv_lens", ["B"]),
    "cache_leftpad": (None, ["B"]),
    "origins": (None, ["B"]),
}
_WIDEST = 1 << 31


class Scores(NamedTuple):
    scale: float | None
    causal: bool
    window: Window
    softcap: float
    slopes: Tensor | None
    sinks: Tensor | None = None
    dropout_p: float = 0.0


def check_rank(name: str, tensor: Tensor, rank: int) -> None:
    if tensor.dim() != rank:
        raise ValueError(f"{name} has shape {list(tensor.shape)}, and needs {rank} axes")


def flash_lse(lse: Tensor) -> Tensor:
    """FlashAttention marks a row that keeps no key with plus infinity."""
    return lse.masked_fill(lse.isneginf(), torch.inf)


@functools.lru_cache(maxsize=1024)
def _text(
    dtype: torch.dtype,
    extents: tuple[int, int, int, int],
    grads: tuple[bool, bool, bool],
    names: tuple[str, ...],
    slopes_by_batch: bool,
    causal: bool,
    scale: float | None,
) -> str:
    heads, kv_heads, size, value_size = extents
    packed, paged = "cu_seqlens_q" in names, "block_table" in names
    queries = ["Tq", heads] if packed else ["B", heads, "Lq"]
    keys = ["Pages", "PageSize", kv_heads] if paged else ["Tk", kv_heads] if packed else ["B", kv_heads, "Lk"]
    shapes = [*queries, size], [*keys, size], [*keys, value_size]
    inputs: dict[str, Any] = {
        name: {"dtype": DTYPE_NAMES[dtype], "shape": shape, "grad": grad}
        for name, shape, grad in zip("qkv", shapes, grads, strict=True)
    }
    node: dict[str, Any] = {
        "op": "attention",
        "query": "q",
        "key": "k",
        "value": "v",
        "out": "out",
        "lse": "lse",
    }
    for name, (role, table_shape) in _TABLES.items():
        if name in names:
            inputs[name] = {"dtype": "i32", "shape": table_shape}
            node |= {role: name} if role else {}
    for name, kind in ("left", "i32"), ("right", "i32"), ("softcap", "f32"), ("dropout", "f32"):
        if name in names:
            inputs[name] = {"dtype": kind, "shape": [], "host": True}

    kept = ["kv_idx <= q_pos"] if causal else []
    kept += ["kv_idx <= q_pos + right"] if "right" in names else []
    kept += ["kv_idx >= q_pos - left"] if "left" in names else []
    kept += ["kv_idx >= cache_leftpad[b]"] if "cache_leftpad" in names else []
    score = "softcap * tanh(score / softcap)" if "softcap" in names else "score"
    if "alibi_slopes" in names:
        inputs["alibi_slopes"] = {"dtype": "f32", "shape": ["B", heads] if slopes_by_batch else [heads]}
        distance = "(kv_idx - q_pos)" if causal else "-abs(q_pos - kv_idx)"
        score += f" + alibi_slopes[{'b, h' if slopes_by_batch else 'h'}] * {distance}"
    if "sinks" in names:
        inputs["sinks"], node["sinks"] = {"dtype": "f32", "shape": [heads]}, "sinks"
    if "dropout" in names:
        inputs["seed"] = {"dtype": "i64", "shape": []}
        node |= {"dropout": "dropout", "seed": "seed"}
    node |= {"origin": "origins[b]"} if "origins" in names else {}
    node |= {"mask_mod": " and ".join(kept)} if kept else {}
    node |= {"score_mod": score} if score != "score" else {}
    node |= {"scale": scale} if scale is not None else {}
    return json.dumps({"version": 1, "inputs": inputs, "nodes": [node], "outputs": ["out", "lse"]})


def _graph(*form: Any) -> str:
    return _text(*form)


# What torch.compiler.assume_constant_result does, without its import of Dynamo.
_graph._dynamo_marked_constant = True  # type: ignore[attr-defined]


class _ForwardOnly(torch.autograd.Function):
    """As with FlashAttention, a paged call needs no `no_grad`; only its backward pass is refused."""

    @staticmethod
    def forward(ctx: Any, out: Tensor, lse: Tensor, *operands: Tensor) -> tuple[Tensor, Tensor]:
        return out.clone(), lse.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        raise NotImplementedError("samebits has no gradient through a block_table or seqused_k")


@lifted
def attend(
    q: Tensor, k: Tensor, v: Tensor, tables: dict[str, Tensor], scores: Scores
) -> tuple[Tensor, Tensor]:
    """Takes and gives FlashAttention's layouts. `tables` says which."""
    packed, paged = "cu_seqlens_q" in tables, "block_table" in tables
    check_rank("q", q, 3 if packed else 4)
    check_rank("k", k, 3 if packed and not paged else 4)
    check_rank("v", v, k.dim())
    if not q.dtype == k.dtype == v.dtype or q.dtype not in (torch.bfloat16, torch.float16, torch.float32):
        raise ValueError(
            f"q, k and v must all be bfloat16, float16 or float32, not {q.dtype}, {k.dtype} and {v.dtype}"
        )
    if paged and torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad):
        with torch.no_grad():
            computed = attend(q, k, v, tables, scores)
        return _ForwardOnly.apply(*computed, q, k, v)  # type: ignore[no-any-return, no-untyped-call]
    extents = int(q.shape[-2]), int(k.shape[-2]), int(q.shape[-1]), int(v.shape[-1])
    inputs: dict[str, Any] = {"q": q if packed else q.transpose(1, 2), "k": k, "v": v, **tables}
    if not packed and not paged:
        inputs["k"], inputs["v"] = k.transpose(1, 2), v.transpose(1, 2)
    left, right = (min(int(side), _WIDEST - 1) for side in scores.window)
    causal = bool(scores.causal) or right == 0
    if left >= 0:
        inputs["left"] = left
    if right > 0 and not causal:
        inputs["right"] = right
    if scores.softcap > 0:
        inputs["softcap"] = float(scores.softcap)
    by_batch = scores.slopes is not None and scores.slopes.dim() == 2
    if scores.slopes is not None:
        if by_batch and packed and len(scores.slopes) != len(tables["cu_seqlens_q"]) - 1:
            raise ValueError(
                f"alibi_slopes has shape {list(scores.slopes.shape)}, not a row for each sequence"
            )
        # FlashAttention gives the slopes no gradient.
        inputs["alibi_slopes"] = scores.slopes.detach()
    if scores.sinks is not None:
        inputs["sinks"] = scores.sinks.float()
    if scores.dropout_p:
        inputs |= {"dropout": float(scores.dropout_p), "seed": draw_seed(scores.dropout_p, q.device)}
    grads = tuple(each.requires_grad and torch.is_grad_enabled() for each in (q, k, v))
    scale = None if scores.scale is None else float(scores.scale)
    results = run_graph(_graph(q.dtype, extents, grads, tuple(inputs), by_batch, causal, scale), inputs)
    out = results["out"] if packed else results["out"].transpose(1, 2)
    return out.contiguous(), results["lse"]
