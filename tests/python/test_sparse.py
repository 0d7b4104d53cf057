"""sparse_attention, against a gather in plain PyTorch."""

import pytest
import torch

import samebits.torch as ours
from tests.python.devices import assert_close, assert_same_bits, causal, on_each_device, with_gradients


def problem(device, list_heads=2, entries=9, block=1, dtype=torch.float32):
    """Lists repeat keys, and have entries on both sides of those that exist."""
    generator = torch.Generator().manual_seed(0)
    shapes = (2, 4, 7, 16), (2, 2, 30, 16), (2, 2, 30, 8)
    leaves = [torch.randn(each, generator=generator).to(device, dtype).requires_grad_() for each in shapes]
    indices = torch.randint(-2, 30 // block + 2, (2, list_heads, 7, entries), generator=generator)
    indices[..., 0] = 0
    return leaves, indices.to(device)


def gathered(query, key, value, indices, block=1, bias=None, keeps=None):
    heads, length = query.shape[1], key.shape[2]
    keys = (indices[..., None] * block + torch.arange(block, device=indices.device)).flatten(3)
    keys = keys.repeat_interleave(heads // keys.shape[1], 1)
    kept = (keys >= 0) & (keys < length)
    if keeps:
        kept &= keeps(None, None, torch.arange(query.shape[2], device=keys.device)[:, None], keys)
    keys = keys.clamp(0, length - 1)
    key, value = (
        each.repeat_interleave(heads // each.shape[1], 1)[:, :, None].take_along_dim(keys[..., None], 3)
        for each in (key, value)
    )
    scores = (key @ query[..., None])[..., 0] / 4 + (0 if bias is None else bias[keys])
    return (scores.masked_fill(~kept, -torch.inf).softmax(-1)[..., None, :] @ value)[..., 0, :]


@on_each_device
@pytest.mark.parametrize("list_heads, block", [(1, 1), (2, 4), (4, 1)])
def test_matches_a_gather(device, list_heads, block):
    leaves, indices = problem(device, list_heads, block=block)
    found = with_gradients(ours.sparse_attention(*leaves, indices, block_size=block), leaves)
    assert_close(found, with_gradients(gathered(*leaves, indices, block), leaves))
    with pytest.raises(AssertionError):
        assert_close(found[0], gathered(*leaves, indices[..., :-1], block))


@on_each_device
def test_mods_see_the_keys_own_index(device):
    operands, indices = problem(device)
    bias = torch.linspace(-2, 2, 30, device=device, requires_grad=True)
    out = ours.sparse_attention(
        *operands, indices, score_mod=lambda score, b, h, q_idx, kv_idx: score + bias[kv_idx], mask_mod=causal
    )
    leaves = [*operands, bias]
    expected = gathered(*operands, indices, bias=bias, keeps=causal)
    assert_close(with_gradients(out, leaves), with_gradients(expected, leaves))


@on_each_device
def test_only_listed_keys_can_be_out_of_a_mods_range(device):
    operands, indices = problem(device)
    bias = torch.zeros(20, device=device)

    def attend(lists):
        with ours.options(backend="emulator" if device == "cpu" else None), torch.no_grad():
            ours.sparse_attention(*operands, lists, score_mod=lambda s, b, h, q_idx, kv_idx: s + bias[kv_idx])
        ours.synchronize()

    attend(indices.clamp(max=19))
    with pytest.raises(ValueError, match="out of range"):
        attend(indices.clamp(max=20))


def test_a_huge_index_names_no_key():
    leaves, indices = problem("cpu")
    huge = torch.cat([indices, torch.full_like(indices, 2**32 + 3)], 3)
    assert_same_bits(ours.sparse_attention(*leaves, huge), ours.sparse_attention(*leaves, indices.int()))


def test_compiles_whole():
    leaves, indices = problem("cpu")

    def attend(*operands):
        return ours.sparse_attention(*operands, indices, mask_mod=causal, scale=0.3, return_lse=True)[0]

    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager")
    assert_same_bits(with_gradients(compiled(*leaves), leaves), with_gradients(attend(*leaves), leaves))


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda indices: indices.float(), "int32 or int64"),
        (lambda indices: indices[0], "batch, heads, queries, entries"),
        (lambda indices: indices[:, :, :3], "Lq"),
        (lambda indices: indices[:, :1].expand(-1, 3, -1, -1), "must divide"),
    ],
)
def test_bad_lists_are_refused(change, message):
    leaves, indices = problem("cpu")
    with pytest.raises(ValueError, match=message):
        ours.sparse_attention(*leaves, change(indices))
