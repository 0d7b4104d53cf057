"""Continuous batching, which hands each layer packed queries, and packed keys gathered from its pages."""

import functools
from typing import Any

from torch import Tensor
from transformers.generation.continuous_batching.continuous_api import ContinuousBatchingManager

from samebits.torch._flash_layouts import Scores, attend
from samebits.torch._options import _bound


def attend_packed(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    starts: tuple[Tensor, Tensor],
    positions: Tensor | None,
    scale: float | None,
    window: int | None,
    softcap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    tables = {"cu_seqlens_q": starts[0], "cu_seqlens_k": starts[1]}
    if window is not None and positions is not None:
        # The keys that have left the window are not gathered.
        first = positions.flatten()[starts[0][:-1].clamp(max=query.shape[2] - 1)]
        tables["origins"] = (starts[1].diff() - starts[0].diff() - first).int()
    scores = Scores(scale, True, (-1 if window is None else window - 1, -1), softcap or 0.0, None, sinks)
    q, k, v = (each[0].transpose(0, 1) for each in (query, key, value))
    return attend(q, k, v, tables, scores)[0].unsqueeze(0)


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
