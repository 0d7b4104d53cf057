"""For vLLM 0.36: the attention backend `SAMEBITS`, and a `Worker` that runs a whole model on samebits."""

import importlib
import logging
from typing import Any

NAME = "SAMEBITS"


def register() -> None:
    """vLLM calls this in each of its processes, whichever backend is chosen, so it only adds a name."""
    try:
        from vllm.v1.attention.backends.registry import AttentionBackendEnum
        from vllm.v1.kv_cache_layout import KVCacheLayout  # noqa: F401

        add = AttentionBackendEnum.register
    except (ImportError, AttributeError):
        logging.getLogger("samebits").warning("the attention backend %s needs vLLM 0.36", NAME)
        return
    if NAME not in AttentionBackendEnum.__members__:
        add(NAME, "samebits.vllm._backend.SamebitsBackend")


def __getattr__(name: str) -> Any:
    """Only a worker should import vLLM's workers."""
    if name in ("Worker", "WorkerMixin"):
        return getattr(importlib.import_module("samebits.vllm._worker"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
