"""Continuous batching, which hands each layer packed queries, and packed keys gathered from its pages."""

import functools
from typing import Any

from torch import Tensor
from transformers.generation.continuous_batching.continuous_api import ContinuousBatchingManager

from samebits.torch._flash_layouts import Scores, attend
from samebits.torch._options import _bound


def attend_packed(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    starts_q: Any,
    starts_k: Any,
    scores: Scores,
    keywords: dict[str, Any],
) -> Tensor:
    has_window = scores.window[0] >= 0
    if isinstance(starts_k, dict):
        starts_k = starts_k["sliding_attention" if has_window else "full_attention"]
    if (cache := keywords.get("cache")) is None:
        key, value = key[0].transpose(0, 1), value[0].transpose(0, 1)
    else:
        # Transformers 5.17 leaves the cache to the attention function; 5.27 updates it in the layer.
        key, value = cache.update(
            key, value, module.layer_idx, keywords["read_index"], keywords["write_index"]
        )
    tables = {"cu_seqlens_q": starts_q, "cu_seqlens_k": starts_k}
    if has_window and (positions := keywords.get("position_ids")) is not None:
        # The keys that have left the window are not gathered.
        first = positions.flatten()[starts_q[:-1].clamp(max=query.shape[2] - 1)]
        tables["origins"] = (starts_k.diff() - starts_q.diff() - first).int()
    return attend(query[0].transpose(0, 1), key, value, tables, scores)[0].unsqueeze(0)


def allow_continuous_batching() -> None:
    """Transformers takes only the implementations on its own list, and would rather switch to another."""
    manager: Any = ContinuousBatchingManager
    switch, start = getattr(manager, "switch_to_cb_friendly_attn", None), manager.start
    if switch is None:
        return

    @functools.wraps(switch)
    def switch_to_cb_friendly_attn(self: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        if model.config._attn_implementation != "samebits":
            switch(self, model, *args, **kwargs)
        elif not model._supports_flash_attn:
            raise ValueError(
                f"samebits cannot run {type(model).__name__} with continuous batching: "
                "like FlashAttention it gets no mask there, and this model needs one"
            )

    @functools.wraps(start)
    def start_with_callers_settings(self: Any, *args: Any, **kwargs: Any) -> Any:
        self._run_generation_loop = _bound(self._run_generation_loop)
        try:
            return start(self, *args, **kwargs)
        finally:
            del self._run_generation_loop

    manager.switch_to_cb_friendly_attn = switch_to_cb_friendly_attn
    manager.start = start_with_callers_settings
