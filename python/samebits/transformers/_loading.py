"""Prepares the models that choose by the name of their attention, and reports those that keep their own.

Transformers has no hook for this, so three methods of PreTrainedModel are wrapped.
"""

import copy
import functools
import logging
import sys
from typing import Any

import torch
from transformers import PreTrainedModel

from samebits.transformers._fused import fuse_family

_log = logging.getLogger("samebits")
# The Python modules of families that are written for eager attention alone, which never reads `is_causal`.
_eager_only: set[str] = set()
_RECURRENT = {"linear_attention", "hybrid", "hybrid_sliding"}


def is_causal_layer(layer: torch.nn.Module) -> bool:
    return bool(getattr(layer, "is_causal", False)) and type(layer).__module__ not in _eager_only


@functools.cache
def _adopt_family(source: str) -> None:
    """`source` is the Python module that defines a model."""
    names = vars(sys.modules[source]) if source in sys.modules else {}
    fuse_family(names)
    own = []
    for name, value in names.items():
        if name.endswith("ATTENTION_CLASSES") and isinstance(value, dict) and "eager" in value:
            value["samebits"] = value["eager"]
            own.append(value["eager"].__name__)
    if not own and "ALL_ATTENTION_FUNCTIONS" not in names:
        own = [
            name
            for name, value in names.items()
            if isinstance(value, type) and issubclass(value, torch.nn.Module)
            if value.__module__ == source and "Attention" in name
        ]
    if own:
        _log.warning(
            "samebits does not run in %s, which does not use Transformers' attention interface: "
            "PyTorch computes it, as for eager attention, and its bits may vary",
            " or ".join(own),
        )


@functools.cache
def _report_recurrent_layers(family: str) -> None:
    _log.warning(
        "samebits does not run in the recurrent layers of %s: they use one algorithm for a prompt "
        "and another for a token, so sampled and trained bits may differ",
        family,
    )


def _ask_for_masks(model: PreTrainedModel) -> None:
    """MiniMax's indexer leaves out the padding unless it selects keys for eager attention or SDPA."""
    for layer in model.modules():
        indexer: Any = getattr(layer, "indexer", None)
        if type(indexer).__name__ == "MiniMaxM3VLIndexer":
            indexer.config = layer.config
            if indexer.config._attn_implementation == "samebits":
                indexer.config = copy.copy(indexer.config)
                indexer.config._attn_implementation = "eager"


def watch_models() -> None:
    base: Any = PreTrainedModel
    choose, finish, switch = (
        base.get_correct_attn_implementation,
        base.post_init,
        base.set_attn_implementation,
    )

    @functools.wraps(choose)
    def get_correct_attn_implementation(model: PreTrainedModel, *args: Any, **kwargs: Any) -> Any:
        chosen = choose(model, *args, **kwargs)
        if chosen == "samebits":
            for each in type(model).__mro__:
                if issubclass(each, PreTrainedModel):
                    _adopt_family(each.__module__)
            if _RECURRENT.intersection(getattr(model.config, "layer_types", None) or ()):
                _report_recurrent_layers(model.config.model_type)
            source = type(model).__module__
            if source.startswith("transformers.") and not (
                model._supports_sdpa or model._supports_flash_attn
            ):
                _eager_only.add(source)
        return chosen

    @functools.wraps(finish)
    def post_init(model: PreTrainedModel) -> None:
        finish(model)
        if model.config._attn_implementation == "samebits":
            _ask_for_masks(model)

    @functools.wraps(switch)
    def set_attn_implementation(model: PreTrainedModel, *args: Any, **kwargs: Any) -> None:
        switch(model, *args, **kwargs)
        _ask_for_masks(model)

    base.get_correct_attn_implementation = get_correct_attn_implementation
    base.post_init = post_init
    base.set_attn_implementation = set_attn_implementation
