"""Tells a keyword that a model means for its attention from one that only passes by on its way elsewhere."""

import ast
import functools
import inspect
import sys
import textwrap
from typing import Any

import torch

# These say again what the mask says, tune other kernels, or belong to other layers.
_WITHOUT_EFFECT = frozenset(
    {
        *("position_ids", "cache_position", "seq_idx", "max_length_q", "max_length_k"),
        *("deterministic", "kernel_options", "read_index", "write_index", "logits_indices"),
        *("use_cache", "return_dict", "output_hidden_states", "output_router_logits", "num_items_in_batch"),
    }
)
# Transformers no longer applies these, but a caller who gives one expects an effect.
_HEAD_MASKS = ("head_mask", "decoder_head_mask", "cross_attn_head_mask", "layer_head_mask")


@functools.cache
def _meant_for_attention(layer: type) -> frozenset[str] | None:
    """What the layer names in its call of the attention function, and what its eager attention reads.

    None if there is no telling.
    """
    calls, read = [], set[Any](_HEAD_MASKS)
    for base in layer.__mro__:
        if base is torch.nn.Module:
            break
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(base)))
        except (OSError, TypeError, SyntaxError):
            continue
        calls += [
            node
            for node in ast.walk(tree)
            if isinstance(node, ast.Call) and node.args and ast.unparse(node.args[0]) == "self"
        ]
        for name, function in vars(sys.modules[base.__module__]).items():
            if "eager_attention" in name and inspect.isfunction(function):
                code = inspect.unwrap(function).__code__
                read.update(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], code.co_consts)
    if not calls:
        return None
    return frozenset(read.union(keyword.arg for call in calls for keyword in call.keywords if keyword.arg))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _matters(layer: Any, name: str) -> bool:
    meant = _meant_for_attention(layer)
    return meant is None or name in meant


def refuse_unknown(module: torch.nn.Module, keywords: dict[str, Any]) -> None:
    """A model hands its caller's keywords down to every layer; eager attention has no use for most."""
    for name, value in keywords.items():
        if value is not None and name not in _WITHOUT_EFFECT and _matters(type(module), name):
            raise NotImplementedError(
                f"samebits cannot apply '{name}', which {type(module).__name__} gives to its attention; "
                'use attn_implementation="eager" for this model'
            )
