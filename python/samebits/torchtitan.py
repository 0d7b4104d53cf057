"""For torchtitan 0.4: `--override samebits.torchtitan.attention` runs its attention on samebits."""

import functools
from typing import Any

from torchtitan.config.override import override
from torchtitan.models.common.attention import attention as theirs
from torchtitan.tools import utils

from samebits.torch import flex_attention, varlen_attn


@functools.cache
def _replace_kernels() -> None:
    """Their subclasses, for context parallelism and windows, all come down to two functions."""
    flex = theirs.FlexInnerAttention
    build = flex.__init__

    @functools.wraps(build)
    def build_on_samebits(layer: Any, config: Any) -> None:
        # Not sooner: the deterministic mode sets this attribute too, before the model is built.
        flex._compiled_flex_attn = flex_attention
        build(layer, config)

    flex.__init__ = build_on_samebits
    theirs._varlen_attn = varlen_attn
    # Each varlen layer would load FlashAttention-3, which need not be installed.
    utils.get_cuda_flash_attention_impl = lambda: None


@override(target=theirs.InnerAttention.Config, description="Flex and varlen attention on samebits")  # type: ignore[untyped-decorator]
def attention(config: Any) -> Any:
    """Holds for the whole process. The layers keep their classes, by which torchtitan finds their masks."""
    _replace_kernels()
    return config
