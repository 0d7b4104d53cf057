"""`--worker-cls samebits.vllm.Worker`: vLLM's worker, with the whole model on samebits."""

import dataclasses
from typing import Any

from vllm.config import CompilationMode
from vllm.v1.attention.backends.registry import AttentionBackendEnum
from vllm.v1.worker import gpu_worker

from samebits.vllm import NAME, _layers, register


def _configure(config: Any) -> None:
    register()
    chosen, compilation = config.attention_config.backend, config.compilation_config
    if chosen is not None and chosen.name != NAME:
        raise ValueError(f"samebits' worker needs the attention backend {NAME}, not {chosen.name}")
    if compilation.mode != CompilationMode.NONE:
        raise ValueError(
            "samebits' worker needs -cc.mode=none, in Python compilation_config={'mode': 0}: "
            "a compiled model rounds in other places than its trainer. CUDA graphs stay on."
        )
    config.attention_config.backend = AttentionBackendEnum[NAME]
    # vLLM's fused kernels have each a form in PyTorch's operators, which `enabled()` can see.
    compilation.custom_ops, compilation.ir_enable_torch_wrap = ["none"], False
    priority = config.kernel_config.ir_op_priority
    for operator in dataclasses.fields(priority):
        setattr(priority, operator.name, ["native"])
    if config.lora_config is not None:
        _layers.warn("LoRA")


class WorkerMixin:
    """Goes before a worker class of vLLM's, or of your own."""

    def __init__(self: Any, vllm_config: Any, *arguments: Any, **named: Any) -> None:
        _configure(vllm_config)
        super().__init__(vllm_config, *arguments, **named)  # type: ignore[call-arg]

    def load_model(self: Any, *arguments: Any, **named: Any) -> None:
        super().load_model(*arguments, **named)  # type: ignore[misc]
        _layers.cover(self.get_model())


class Worker(WorkerMixin, gpu_worker.Worker):
    """For CUDA and ROCm."""
