"""Every mask and score mod of the attn-gym package, unchanged."""

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask

from samebits.torch import flex_attention
from tests.python import reference

if torch.__version__ < (2, 9):
    pytest.skip("attn-gym cannot be imported with PyTorch 2.8", allow_module_level=True)

from attn_gym import masks, mods
from attn_gym.masks import vsa
from attn_gym.masks.causal import create_causal_block_mask_fast

LENGTH = 64
torch.manual_seed(0)
OFFSETS = torch.tensor([0, 20, 21, 64])
ADJACENCY = torch.rand(2, LENGTH, LENGTH) < 0.05
TOP_TILES = torch.rand(2, 4, 4, 4).topk(2).indices

MASKS = {
    "causal_mask": masks.causal_mask,
    "batchify_mask_mod": masks.batchify_mask_mod(masks.causal_mask, 24),
    "generate_block_diffusion_mask": masks.generate_block_diffusion_mask(32, 4),
    "generate_dilated_sliding_window": masks.generate_dilated_sliding_window(20, 3),
    "generate_doc_mask_mod": masks.generate_doc_mask_mod(masks.causal_mask, OFFSETS),
    "generate_packed_causal_doc_mask_mod": masks.generate_packed_causal_doc_mask_mod(OFFSETS),
    "generate_vision_cross_attention_mask_mod": masks.generate_vision_cross_attention_mask_mod(
        torch.tensor([[3, 30], [20, 60]]), 32
    ),
    "generate_global_sliding_window": masks.generate_global_sliding_window(5, torch.arange(LENGTH) % 30 == 0),
    "generate_jetspec_training_mask_mod": masks.generate_jetspec_training_mask_mod(10, 8),
    "generate_jetspec_tree_causal_mask_mod": masks.generate_jetspec_tree_causal_mask_mod(
        10, masks.build_tree_ancestor_matrix([-1, *(i // 2 for i in range(LENGTH - 1))], "cpu")
    ),
    "generate_natten": masks.generate_natten(8, 8, 3, 5),
    "generate_tiled_natten": masks.generate_tiled_natten(8, 8, 3, 5, 2, 4),
    "generate_morton_natten": masks.generate_morton_natten(8, 8, 3, 5),
    "generate_prefix_lm_mask": masks.generate_prefix_lm_mask(10),
    "generate_shared_prefix_mask_mod": masks.generate_shared_prefix_mask_mod(
        OFFSETS, torch.tensor([0, 0, 0])
    ),
    "generate_sliding_window": masks.generate_sliding_window(10),
    "generate_sta_mask_mod_2d": masks.generate_sta_mask_mod_2d((6, 8), (2, 6), (2, 2), 10),
    "generate_sta_mask_mod_3d": masks.generate_sta_mask_mod_3d((2, 4, 6), (2, 2, 4), (1, 2, 2), 10),
    "generate_spatial_head_mask_mod": masks.generate_spatial_head_mask_mod(4, 6, 10, 2, True, 8),
    "generate_temporal_head_mask_mod": masks.generate_temporal_head_mask_mod(4, 6, 10, 2),
    "generate_vsa_mask_mod": masks.generate_vsa_mask_mod(TOP_TILES, 16),
    "generate_vsa_padding_mask_mod": vsa.generate_vsa_padding_mask_mod(torch.tensor([16, 3, 16, 9]), 16),
}

SPATIAL, EDGES, QUERY_ROPE, KEY_ROPE = (
    torch.randn(shape, requires_grad=True)
    for shape in ((4, 7), (4, 3, 5), (2, 4, LENGTH, 8), (2, 1, LENGTH, 8))
)
PATHS = mods.shortest_path_edge_types(ADJACENCY, torch.randint(5, ADJACENCY.shape), 3)
# Each mod, and the tensors that it learns.
SCORE_MODS = {
    "generate_activation_score_mod": (mods.generate_activation_score_mod(), []),
    "generate_alibi_bias": (mods.generate_alibi_bias(4), []),
    "generate_graphormer_spatial_bias": (
        mods.generate_graphormer_spatial_bias(SPATIAL, mods.shortest_path_distances(ADJACENCY, 5)),
        [SPATIAL],
    ),
    "generate_graphormer_edge_bias": (mods.generate_graphormer_edge_bias(EDGES, *PATHS), [EDGES]),
    "generate_mla_rope_score_mod": (
        mods.generate_mla_rope_score_mod(QUERY_ROPE, KEY_ROPE, 4, 0.3),
        [QUERY_ROPE, KEY_ROPE],
    ),
    "generate_sandwich_bias": (mods.generate_sandwich_bias(4, LENGTH, 16), []),
    "generate_tanh_softcap": (mods.generate_tanh_softcap(2), []),
    "approximate softcap": (mods.generate_tanh_softcap(2, approx=True), []),
}


def test_none_is_left_out():
    offered = {name for module in (masks, vsa, mods) for name in dir(module) if name.startswith("generate_")}
    assert offered - set(MASKS) - set(SCORE_MODS) == set()


@pytest.mark.parametrize("name", MASKS)
def test_mask(name):
    tensors = reference.operands(grad=True)
    block_mask = create_block_mask(MASKS[name], 2, 4, LENGTH, LENGTH, "cpu", BLOCK_SIZE=16)
    out = flex_attention(*tensors, block_mask=block_mask, enable_gqa=True)
    reference.assert_same_with_gradients(out, reference.attention(*tensors, mask_mod=MASKS[name]), tensors)


@pytest.mark.parametrize("name", SCORE_MODS)
def test_score_mod(name):
    tensors = reference.operands(grad=True)
    score_mod, learnt = SCORE_MODS[name]
    out = flex_attention(*tensors, score_mod, enable_gqa=True)
    reference.assert_same_with_gradients(out, reference.attention(*tensors, score_mod), tensors + learnt)


@pytest.mark.parametrize(
    "block_mask, mask_mod",
    [
        (masks.create_vsa_block_mask(TOP_TILES, 16, 4), MASKS["generate_vsa_mask_mod"]),
        (create_causal_block_mask_fast(None, None, LENGTH, LENGTH, "cpu", 16), masks.causal_mask),
    ],
)
def test_block_lists(block_mask, mask_mod):
    tensors = reference.operands()
    out = flex_attention(*tensors, block_mask=block_mask, enable_gqa=True)
    torch.testing.assert_close(out, reference.attention(*tensors, mask_mod=mask_mod))
