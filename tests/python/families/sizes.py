"""The settings that make a default configuration tiny."""

from transformers.configuration_utils import ALLOWED_LAYER_TYPES


def named(value, names):
    return dict.fromkeys(names.split(), value)


DEPTHS = named(
    2,
    """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers depth
    num_encoder_layers encoder_num_hidden_layers decoder_num_hidden_layers speech_encoder_layers
    t2u_encoder_layers t2u_decoder_layers num_local_layers num_global_layers""",
)
# Small enough to matter in a short prompt.
PATTERNS = (
    named(6, "sliding_window attention_chunk_size local_attention window_size_left keep_window_size")
    | named(4, "index_block_size local_radius num_experts num_local_experts n_routed_experts moe_num_experts")
    | named(2, "num_experts_per_tok num_experts_per_token moe_topk moe_k top_k_experts index_topk_blocks")
    | named(1, "n_group num_expert_group topk_group first_k_dense_replace index_local_blocks")
    | named(0, "num_kv_shared_layers num_nextn_predict_layers")
    | named(8, "index_topk")
)
INNER_WIDTHS = named(
    64,
    """intermediate_size ffn_dim d_ff n_inner encoder_ffn_dim decoder_ffn_dim moe_intermediate_size mlp_dim
    shared_expert_intermediate_size shared_intermediate_size intermediate_size_mlp ffn_hidden_size d_inner
    dense_intermediate_size expert_ffn_hidden_size dim_feedforward moe_shared_expert_intermediate_size""",
)
WIDTHS = (
    named(
        64,
        """hidden_size d_model n_embd embed_dim dim emb_dim embedding_size word_embed_proj_dim out_hidden_size
        projection_dim hidden_dim encoder_hidden_size decoder_hidden_size cross_attention_hidden_size
        output_hidden_size d_embed text_hidden_size attention_hidden_size lru_width""",
    )
    | named(
        4,
        """num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads
        attention_heads encoder_num_attention_heads decoder_num_attention_heads swa_num_attention_heads
        linear_num_value_heads linear_num_key_heads linear_num_heads index_n_heads""",
    )
    | named(2, "num_key_value_heads num_kv_heads swa_num_key_value_heads num_global_key_value_heads o_groups")
    | named(
        16,
        """head_dim d_kv d_head v_head_dim global_head_dim swa_head_dim kv_channels attention_head_dim
        qk_head_dim q_lora_rank kv_lora_rank o_lora_rank index_head_dim linear_key_head_dim linear_head_dim
        linear_value_head_dim hidden_size_per_layer_input mamba_d_state mamba_d_head mamba_head_dim
        ssm_state_size mamba_chunk_size""",
    )
    | named(8, "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_n_heads mamba_num_heads")
    | named(128, "mamba_d_ssm")
)
UNGROUPED = named(4, "num_key_value_heads num_kv_heads swa_num_key_value_heads")
OWN_HEAD_SIZES = {
    name: value for name, value in WIDTHS.items() if "head_dim" not in name and "rotary" not in name
}
HYBRID = {"layer_types": ["linear_attention", "full_attention"]}
INDEXED = "indexed_attention" if "indexed_attention" in ALLOWED_LAYER_TYPES else "minimax_m3_sparse"
ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 2, 4]}
UNSET = named(4, "n_routed_experts num_experts") | named(2, "num_experts_per_tok top_k_experts")
# By model type: what its defaults leave unset, or leave out of the first two layers.
EXTRAS = {
    **named(UNSET | {"n_shared_experts": 1}, "dots1 deepseek_v2"),
    **named({"vocabulary_map": {"<image>": 100, "<|extra_200|>": 101}}, "chameleon emu3"),
    **named(HYBRID, "granitemoehybrid"),
    **named({"prediction_length": 4}, "informer time_series_transformer"),
    **named({"upsample_groups": 64, "codebook_dim": 64}, "mimi mimi_decoder"),
    **named({"layers_block_type": ["hybrid", "hybrid"], "hybrid_layer_ids": [0, 1]}, "zamba zamba2"),
    "blt": {"encoder_hash_byte_group_vocab": 128},
    "bamba": {"attn_layer_indices": [1]},
    "cohere_compass_text": {"rope_parameters": {"full_attention": ROPE}},
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8}, "ffn_config": {"ffn_hidden_size": 64}},
    "diffusion_gemma_text": UNSET | {"moe_intermediate_size": 64},
    "esm": {"vocab_size": 128, "pad_token_id": 1},
    "glm5_next_text": {"index_kpool": 2},
    "hunyuan_vl_text": {"rope_parameters": ROPE},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "minimax_m3_vl_text": {"layer_types": ["full_attention", INDEXED], "index_n_heads": 2},
    "qwen4_exp_text": named(16, "indexer_head_dim")
    | named(4, "indexer_n_heads indexer_budget")
    | {"indexer_kv_heads": 1, "indexer_compress_ratio": 2},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"], "attention_window_size": 6},
    "xmod": {"default_language": "en_XX"},
    "zaya": {"num_experts_per_tok": 1},
}
# Tried in turn.
RECIPES = [
    DEPTHS | PATTERNS | INNER_WIDTHS | WIDTHS,
    DEPTHS | PATTERNS | INNER_WIDTHS | WIDTHS | UNGROUPED | {"head_dim": 8},
    DEPTHS | PATTERNS | INNER_WIDTHS | WIDTHS | UNGROUPED,
    DEPTHS | PATTERNS | INNER_WIDTHS | OWN_HEAD_SIZES | UNGROUPED,
    DEPTHS
    | PATTERNS
    | INNER_WIDTHS
    | named(512, "hidden_size")
    | named(4, "num_attention_heads")
    | UNGROUPED,
    PATTERNS | INNER_WIDTHS | WIDTHS,
    DEPTHS | INNER_WIDTHS,
    {},
]
