"""The three classes that make an attention backend of vLLM."""

import dataclasses
from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm.platforms import current_platform
from vllm.v1.attention.backend import (
    AttentionBackend,
    AttentionCGSupport,
    AttentionImpl,
    AttentionMetadataBuilder,
    AttentionType,
    CommonAttentionMetadata,
    MultipleOf,
)

from samebits.torch._mode_stack import lifted
from samebits.vllm import NAME, _attention

_LARGEST_HEAD = 576
_WITHOUT_CACHE = AttentionType.ENCODER, AttentionType.ENCODER_ONLY


@dataclasses.dataclass
class SamebitsMetadata:
    """vLLM's own buffers, which it refills before it replays a CUDA graph, under the names it expects."""

    num_actual_tokens: int
    max_query_len: int
    max_seq_len: int
    query_start_loc: Tensor
    seq_lens: Tensor
    block_table: Tensor
    slot_mapping: Tensor
    causal: bool | Tensor


class SamebitsMetadataBuilder(AttentionMetadataBuilder):
    # The kernels read every length themselves, so one graph serves any mix of prefill and decoding.
    _cudagraph_support = AttentionCGSupport.ALWAYS
    supports_draft_decode_metadata_update = True

    def __init__(self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: Any) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)

    def build(
        self, common_prefix_len: int, common_attn_metadata: CommonAttentionMetadata, fast_build: bool = False
    ) -> SamebitsMetadata:
        common = common_attn_metadata
        return SamebitsMetadata(
            common.num_actual_tokens,
            common.max_query_len,
            common.max_seq_len,
            common.query_start_loc,
            common.seq_lens,
            common.block_table_tensor,
            common.slot_mapping,
            common.causal,
        )

    def update_draft_decode_metadata(self, metadata: SamebitsMetadata) -> None:
        """Nothing is derived from the buffers, so nothing goes stale."""


def _fp8_scales(layer: Any) -> list[Tensor | None]:
    """Of keys and of values. A scale of 1 is left out, since applying it would move the scores' rounding."""
    scales = (layer._k_scale, layer._k_scale_float), (layer._v_scale, layer._v_scale_float)
    return [None if tensor.numel() == 1 and number == 1 else tensor for tensor, number in scales]


class SamebitsImpl(AttentionImpl):
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int | None = None,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        sinks: Tensor | None = None,
        use_alibi_sqrt: bool = False,
        **others: Any,
    ) -> None:
        if others:
            raise NotImplementedError(f"the attention backend {NAME} has no {', '.join(others)}")
        if not SamebitsBackend.supports_kv_cache_dtype(kv_cache_dtype):
            raise NotImplementedError(f"the attention backend {NAME} has no cache of type {kv_cache_dtype}")
        self.num_heads, self.num_kv_heads = num_heads, num_kv_heads or num_heads
        self.head_size, self.scale = head_size, float(scale)
        self.kv_cache_dtype, self.attn_type = kv_cache_dtype, attn_type
        self.kv_sharing_target_layer_name = kv_sharing_target_layer_name
        # The sinks are a weight, which is loaded later.
        self.sinks = sinks
        self.alibi_slopes = None if alibi_slopes is None else torch.tensor(alibi_slopes, dtype=torch.float32)
        self.scores = _attention.Scores(self.scale, sliding_window, logits_soft_cap, use_alibi_sqrt)
        self.fp8: torch.dtype | None = None
        if kv_cache_dtype.startswith("fp8"):
            e5m2 = torch.float8_e5m2fnuz if current_platform.is_fp8_fnuz() else torch.float8_e5m2
            self.fp8 = e5m2 if kv_cache_dtype == "fp8_e5m2" else current_platform.fp8_dtype()

    @lifted
    def do_kv_cache_update(
        self, layer: Any, key: Tensor, value: Tensor, kv_cache: Tensor, slot_mapping: Tensor
    ) -> None:
        if self.attn_type in _WITHOUT_CACHE or not kv_cache.numel():
            return
        if self.fp8 is not None:
            key_scale, value_scale = _fp8_scales(layer)
            key = _attention.to_fp8(key, key_scale, self.fp8)
            value = _attention.to_fp8(value, value_scale, self.fp8)
            kv_cache = kv_cache.view(torch.uint8)
        _attention.store(kv_cache, key, value, slot_mapping)

    @lifted
    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: SamebitsMetadata | None,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        if output_scale is not None or output_block_scale is not None:
            raise NotImplementedError(f"the attention backend {NAME} has no quantized output")
        if attn_metadata is None:
            # vLLM is measuring the model's memory.
            return output.zero_()
        if self.alibi_slopes is not None:
            self.alibi_slopes = self.alibi_slopes.to(query.device)
        by_head = {"slopes": self.alibi_slopes, "sinks": None if self.sinks is None else self.sinks.detach()}
        if self.attn_type not in _WITHOUT_CACHE:
            key, value = _attention.split(kv_cache, self.head_size, self.fp8)
            if self.fp8 is not None:
                by_head["key_scale"], by_head["value_scale"] = _fp8_scales(layer)
        given = attn_metadata
        batch = _attention.Batch(given.query_start_loc, given.seq_lens, given.block_table, given.causal)
        # Rows of padding get zeros.
        return output.copy_(_attention.attend(query, key, value, batch, self.scores, **by_head))


class SamebitsBackend(AttentionBackend):
    """vLLM refuses by name whatever is not claimed here."""

    supported_dtypes: ClassVar[list[torch.dtype]] = [torch.bfloat16, torch.float16, torch.float32]
    supported_kv_cache_dtypes: ClassVar[list[str]] = "auto bfloat16 float16 fp8 fp8_e4m3 fp8_e5m2".split()  # noqa: SIM905
    forward_includes_kv_cache_update = False

    @staticmethod
    def get_name() -> str:
        return NAME

    @staticmethod
    def get_impl_cls() -> type[SamebitsImpl]:
        return SamebitsImpl

    @staticmethod
    def get_builder_cls() -> type[SamebitsMetadataBuilder]:
        return SamebitsMetadataBuilder

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: Any = None) -> list[MultipleOf]:
        return [MultipleOf(16)]

    @classmethod
    def supports_head_size(cls, head_size: int) -> bool:
        # The kernels would copy the whole cache to align rows of other sizes.
        return 0 < head_size <= _LARGEST_HEAD and head_size % 8 == 0

    @classmethod
    def supports_head_size_v(cls, head_size: int, head_size_v: int) -> bool:
        return cls.supports_head_size(head_size_v)

    @classmethod
    def supports_combination(
        cls, head_size: int, dtype: torch.dtype, kv_cache_dtype: str | None, *others: Any, **named: Any
    ) -> str | None:
        if kv_cache_dtype in ("bfloat16", "float16") and dtype != getattr(torch, kv_cache_dtype):
            return f"a cache in {kv_cache_dtype} needs a model of that type, not {dtype}"
        if (kv_cache_dtype or "").startswith("fp8") and head_size % 16:
            return f"a cache in fp8 needs a head size that is a multiple of 16, not {head_size}"
        return None

    @classmethod
    def supports_compute_capability(cls, capability: Any) -> bool:
        return tuple(capability) in ([(9, 4), (9, 5)] if current_platform.is_rocm() else [(9, 0)])

    @classmethod
    def supports_attn_type(cls, attn_type: str) -> bool:
        return attn_type in (AttentionType.DECODER, AttentionType.ENCODER_DECODER, *_WITHOUT_CACHE)

    @classmethod
    def supports_alibi_sqrt(cls) -> bool:
        return True

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True

    @classmethod
    def supports_non_causal(cls) -> bool:
        return True

    @classmethod
    def supports_per_head_quant_scales(cls) -> bool:
        return True

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True
