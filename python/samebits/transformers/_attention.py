"""The attention function that Transformers calls in each layer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_mask
from transformers.utils.output_capturing import _active_collector

from samebits.torch import mask_from_mod
from samebits.torch._attention import attend
from samebits.torch._broadcast import both, reader
from samebits.torch._flash_layouts import Scores
from samebits.torch._mode_stack import lifted
from samebits.transformers._batching import attend_packed
from samebits.transformers._keywords import refuse_unknown
from samebits.transformers._loading import is_causal_layer
from samebits.transformers._mask import MaskMod, intact_rule
from samebits.transformers._positions import causal, everything, read_mask, same_document, selected

ScoreMod = Callable[..., Tensor]


@lifted
def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: BlockMask | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    *,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    position_bias: Tensor | None = None,
    s_aux: Tensor | None = None,
    sinks: Tensor | None = None,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    indices: Tensor | None = None,
    block_indices: Tensor | None = None,
    output_attentions: bool | None = None,
    **keywords: Any,
) -> tuple[Tensor, Tensor | None]:
    """`s_aux` holds a sink for each head, and `sinks` one for each row of the scores."""
    refuse_unknown(module, keywords)
    dropout = dropout if module.training else 0.0
    try:
        if query.dim() != 4 or key.dim() != 4:
            raise ValueError(f"query and key have shapes {list(query.shape)} and {list(key.shape)}")
        shape = query.size(0), query.size(1), query.size(2), key.size(2)
        if keywords.get("write_index") is not None:
            if (
                keywords.get("cache") is not None
                and isinstance(attention_mask, Tensor)
                and intact_rule(attention_mask)
            ):
                # Transformers 5.17 still makes a mask there, which knows nothing of the cache.
                attention_mask = None
            if any(
                each is not None for each in (attention_mask, position_bias, sinks, indices, block_indices)
            ):
                raise ValueError("continuous batching needs a layer that has no mask or bias of its own")
            scores = Scores(
                scaling,
                True,
                (sliding_window - 1 if sliding_window else -1, -1),
                softcap or 0,
                None,
                s_aux,
                dropout,
            )
            return attend_packed(
                module, query, key, value, cu_seq_lens_q, cu_seq_lens_k, scores, keywords
            ), None
        if block_indices is not None:
            indexer: Any = module.get_submodule("indexer")
            if not isinstance(attention_mask, Tensor):
                raise ValueError(
                    "block_indices came with no mask for the padding; call set_attn_implementation"
                )
            if hasattr(indexer, "build_block_mask"):
                # In Transformers 5.17 a query may be left with no key, and then takes the mean of all.
                where = key.shape[2], key.dtype, key.device, keywords.get("position_ids")
                attention_mask, block_indices = (
                    indexer.build_block_mask(block_indices, attention_mask, *where),
                    None,
                )
        mask_mod, bias, origin = None, None, None
        if isinstance(attention_mask, Tensor):
            mask_mod, bias, origin = read_mask(attention_mask, shape)
        elif attention_mask is not None and not isinstance(attention_mask, BlockMask):
            raise ValueError(f"attention_mask must be a tensor or a BlockMask, not {type(attention_mask)}")
        elif attention_mask is None and (is_causal_layer(module) if is_causal is None else is_causal):
            mask_mod = causal(shape, sliding_window)
        if (cu_seq_lens_q is not None or cu_seq_lens_k is not None) and not _is_tower(module):
            packing = same_document(attention_mask, cu_seq_lens_q, cu_seq_lens_k, shape, query.device)
            mask_mod, origin = both(mask_mod, packing), None
        if indices is not None:
            mask_mod = both(mask_mod, selected("indices", indices, 1, shape))
        if block_indices is not None:
            mask_mod = both(mask_mod, selected("block_indices", block_indices, indexer.block_size, shape))
        wants_weights = output_attentions or _weights_are_collected()
        mask: BlockMask | MaskMod | None = mask_mod
        if origin is not None:
            mask = mask_from_mod(everything if mask_mod is None else mask_mod, origin)
        if isinstance(attention_mask, BlockMask):
            if wants_weights:
                raise ValueError("output_attentions needs a mask that is a tensor, not a BlockMask")
            # A full block asks no mask_mod.
            mask, bias = attention_mask, None if mask_mod is None else _as_bias(mask_mod)
        by_position = None if position_bias is None else reader("position_bias", position_bias, shape)
        score_mod = _score_mod(softcap, by_position, bias)

        dtype = common = value.dtype
        if torch.is_autocast_enabled(device := "cuda" if query.is_cuda else "cpu"):
            dtype = common = torch.get_autocast_dtype(device)
        elif not query.dtype == key.dtype == dtype:
            common = torch.promote_types(torch.promote_types(query.dtype, key.dtype), dtype)
        if not query.dtype == key.dtype == value.dtype == common:
            query, key, value = query.to(common), key.to(common), value.to(common)
        out, *lse = attend(query, key, value, score_mod, mask, scaling, s_aux, sinks is not None, dropout)
    except ValueError as error:
        raise ValueError(f"samebits cannot run {type(module).__name__}: {error}") from error
    if sinks is not None:
        out = out * torch.sigmoid(lse[0].unsqueeze(3) - sinks)
    if out.dtype != dtype:
        out = out.to(dtype)
    weights = None
    if wants_weights:
        each_row = sinks if s_aux is None else s_aux.view(-1, 1, 1)
        weights = _weights(query, key, score_mod, mask_mod, scaling, each_row).to(out.dtype)
    return out.transpose(1, 2).contiguous(), weights


def _is_tower(module: torch.nn.Module) -> bool:
    """An encoder of images or sound is handed the keywords of the text, whose packing is not its own."""
    config = getattr(module, "config", None)
    return not (config is None or hasattr(config, "vocab_size") or getattr(module, "is_causal", False))


def _as_bias(mask_mod: MaskMod) -> ScoreMod:
    return lambda b, h, q_idx, kv_idx: torch.where(mask_mod(b, h, q_idx, kv_idx), 0.0, -torch.inf)


def _score_mod(softcap: float | None, first: ScoreMod | None, second: ScoreMod | None) -> ScoreMod | None:
    if softcap is None and first is None and second is None:
        return None

    def score_mod(score: Tensor, b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
        if softcap is not None:
            score = softcap * torch.tanh(score / softcap)
        for bias in first, second:
            if bias is not None:
                score = score + bias(b, h, q_idx, kv_idx)
        return score

    return score_mod


def _weights_are_collected() -> bool:
    """Not every model hands `output_attentions` down to its layers."""
    collector: Any = _active_collector
    collected = collector.global_var if torch.compiler.is_dynamo_compiling() else collector.get()
    return bool(collected) and any(name.endswith("attentions") for name in collected)


def _weights(
    query: Tensor,
    key: Tensor,
    score_mod: ScoreMod | None,
    mask_mod: MaskMod | None,
    scale: float | None,
    sinks: Tensor | None,
) -> Tensor:
    """The kernels never hold these, so PyTorch computes them beside the result."""
    key = key.repeat_interleave(query.shape[1] // key.shape[1], 1)
    scores = query.float() @ key.float().mT * (query.shape[3] ** -0.5 if scale is None else scale)
    if score_mod is not None:
        axes = [torch.arange(extent, device=query.device) for extent in scores.shape]
        scores = score_mod(scores, *torch.meshgrid(axes, indexing="ij"))
    if mask_mod is not None:
        batch, heads, queries, keys = scores.shape
        scores = scores.where(create_mask(mask_mod, batch, heads, queries, keys, query.device), -torch.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks.float().expand(*scores.shape[:3], 1)], 3)
    empty = scores.isneginf().all(3, keepdim=True)
    return scores.masked_fill(empty, 0).softmax(3).masked_fill(empty, 0)[..., : key.shape[2]]
