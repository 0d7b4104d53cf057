"""Runs PyPI's vLLM, which is built for CUDA, on the CPU: its GPU model runner, in Triton's interpreter."""

import torch
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import DeviceCapability


class Platform(CpuPlatform):
    simple_compile_backend = "eager"

    @classmethod
    def import_kernels(cls):
        """The worker calls this one operator of a build for CPUs, to choose a NUMA node."""
        torch.ops._C.init_cpu_memory_env = lambda nodes: None

    @classmethod
    def get_attn_backend_cls(cls, selected_backend, attn_selector_config, num_heads=None):
        """As on CUDA, where the choice is checked and honoured."""
        if reasons := selected_backend.get_class().validate_configuration(
            device_capability=DeviceCapability(9, 0), **attn_selector_config._asdict()
        ):
            raise ValueError(reasons)
        return selected_backend.get_path()
