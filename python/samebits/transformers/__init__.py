"""Importing this package registers `attn_implementation="samebits"` with Hugging Face Transformers."""

from transformers import AttentionInterface, AttentionMaskInterface

from samebits.transformers._attention import attention_forward
from samebits.transformers._batching import allow_continuous_batching
from samebits.transformers._loading import watch_models
from samebits.transformers._mask import make_mask

AttentionInterface.register("samebits", attention_forward)
AttentionMaskInterface.register("samebits", make_mask)
watch_models()
allow_continuous_batching()
