"""Masks that do not fit a call, or that PyTorch has cut, sliced or moved."""

import copy

import pytest
import torch
from torch.distributed.pipelining import microbatch
from torch.nn.attention import flex_attention as pytorch
from torch.nn.attention.flex_attention import BlockMask, and_masks, create_block_mask
from torch.utils import _pytree

from samebits.torch import flex_attention, mask_from_mod, options
from tests.python.devices import (
    Calls,
    assert_close,
    assert_same_bits,
    causal,
    on_each_device,
    operands,
    plain_attention,
    with_gradients,
)

DOCUMENTS = torch.arange(12) // torch.tensor([[12], [2], [3], [5], [7]])
cuts_masks = pytest.mark.skipif(
    not hasattr(microbatch, "_split_block_mask"), reason="this PyTorch does not cut a BlockMask"
)


def own_document(b, h, q_idx, kv_idx):
    return DOCUMENTS[b, q_idx] == DOCUMENTS[b, kv_idx]


def widening(b, h, q_idx, kv_idx):
    return kv_idx <= q_idx + b


def in_micro_batches(tensors, mask, count):
    parts = microbatch.split_args_kwargs_into_chunks(tuple(tensors), {"block_mask": mask}, count)
    return torch.cat([flex_attention(*each, **named) for each, named in zip(*parts, strict=True)])


@cuts_masks
@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.parametrize("mod, batch", [(causal, None), (own_document, None), (widening, 5)])
def test_micro_batches_follow_their_rows(mod, batch, count):
    tensors, mask = operands("cpu", 5, 2, 12, 16), mask_from_mod(mod, batch=batch)
    assert_same_bits(in_micro_batches(tensors, mask, count), flex_attention(*tensors, block_mask=mask))


@cuts_masks
@pytest.mark.parametrize("mod", [own_document, widening])
def test_micro_batches_of_an_unknown_batch_are_refused(mod):
    with pytest.raises(ValueError, match=r"mask_from_mod\(mod, batch="):
        in_micro_batches(operands("cpu", 4, 2, 12, 16), mask_from_mod(mod), 2)


@pytest.mark.parametrize("mod", [causal, own_document, widening])
def test_a_mask_from_a_mod_survives_being_moved(mod):
    tensors, mask = operands("cpu", 5, 2, 12, 16), mask_from_mod(mod)
    expected = flex_attention(*tensors, block_mask=mask)
    rebuilt = BlockMask.to(mask, "cpu")
    for moved in (
        mask.to("cpu"),
        rebuilt,
        copy.deepcopy(mask),
        _pytree.tree_map_only(torch.Tensor, torch.clone, mask),
    ):
        assert_same_bits(flex_attention(*tensors, block_mask=moved), expected)


def test_pytorch_takes_a_mask_from_a_mod_too():
    tensors, mask = operands("cpu", 5, 2, 12, 16), mask_from_mod(own_document)
    assert_close(pytorch.flex_attention(*tensors, block_mask=mask), flex_attention(*tensors, block_mask=mask))
    assert mask.to("meta").kv_indices.is_meta


def test_a_slice_needs_a_mod_of_its_own():
    query, key, value = operands("cpu")
    last = mask_from_mod(causal)[:, :, 0]
    with pytest.raises(ValueError, match="sliced"):
        flex_attention(query[:, :, 7:], key, value, block_mask=last)
    last.mask_mod = lambda b, h, q_idx, kv_idx: q_idx + 7 >= kv_idx
    whole = flex_attention(query, key, value, block_mask=mask_from_mod(causal))
    assert_same_bits(flex_attention(query[:, :, 7:], key, value, block_mask=last), whole[:, :, 7:])


def listed(batch=1, heads=1, rows=3, lengths=(12, 12)):
    counts = torch.ones(batch, heads, rows, dtype=torch.int32)
    indices = torch.zeros(batch, heads, rows, 3, dtype=torch.int32)
    return BlockMask.from_kv_blocks(counts, indices, BLOCK_SIZE=4, seq_lengths=lengths)


@pytest.mark.parametrize(
    "mask",
    [
        listed(batch=2),
        listed(heads=3),
        listed(rows=2),
        listed(lengths=(11, 12)),
        listed(lengths=(12, 16)),
        mask_from_mod(causal, batch=4),
    ],
    ids=["batch", "heads", "rows", "queries", "keys", "stated batch"],
)
def test_a_mask_of_the_wrong_size_is_refused(mask):
    with pytest.raises(ValueError, match="block_mask"):
        flex_attention(*operands("cpu", 3, 2, 12, 16), block_mask=mask)


def test_a_tensor_that_is_narrower_than_the_keys_is_refused():
    kept = torch.ones(12, 6, dtype=torch.bool)
    with pytest.raises(ValueError, match="out of range for 'kept'"):
        flex_attention(*operands("cpu"), block_mask=mask_from_mod(lambda b, h, q, k: kept[q, k]))


@on_each_device
def test_lists_are_honoured_and_read_at_each_call(device):
    tensors = operands(device, grad=True)
    mask = create_block_mask(causal, 2, 2, 12, 12, device, BLOCK_SIZE=4)
    kept = torch.ones(2, 2, 12, 12, dtype=torch.bool, device=device).tril()
    for _ in range(2):
        ours = with_gradients(flex_attention(*tensors, block_mask=mask), tensors)
        assert_close(ours, with_gradients(plain_attention(*tensors, kept=kept), tensors))
        mask.full_kv_num_blocks[1, 0, 2] = 1
        kept[1, 0, 8:, 4:8] = False


def test_lists_reach_the_kernels_in_place():
    mask = create_block_mask(causal, None, None, 12, 12, "cpu", BLOCK_SIZE=4)
    tensors = operands("cpu")
    flex_attention(*tensors, block_mask=mask)
    with Calls(namespace=None) as calls:
        flex_attention(*tensors, block_mask=mask)
    ((_, (_, _, _, inputs, *_)),) = calls.seen
    lists = mask.kv_num_blocks, mask.kv_indices, mask.full_kv_num_blocks, mask.full_kv_indices
    assert [each.data_ptr() for each in inputs[3:]] == [each.data_ptr() for each in lists]


@on_each_device
def test_lists_give_the_bits_of_their_mod(device):
    tensors = operands(device, 1, 2, 200, 16, dtype=torch.bfloat16, grad=True)
    masks = create_block_mask(causal, None, None, 200, 200, device, BLOCK_SIZE=64), mask_from_mod(causal)
    with options(backend="emulator"):
        assert_same_bits(*(with_gradients(flex_attention(*tensors, None, mask), tensors) for mask in masks))


def by_ids(first, positions):
    ids = (positions >= first).to(torch.int16)[None]
    return and_masks(causal, lambda b, h, q, k: ids[b][q] == ids[b][k])


def by_padding(first, positions):
    kept = (positions >= first).long()[None]
    return lambda b, h, q, k: kept[b, k].bool() & (q >= k)


def by_first_key(first, positions):
    return lambda b, h, q, k: (k >= first) & (q >= k)


@on_each_device
@pytest.mark.parametrize("form, has_lists", [(by_ids, True), (by_padding, False), (by_first_key, False)])
def test_a_document_keeps_its_bits_behind_other_tokens(device, form, has_lists):
    row = operands(device, 1, 2, 167, 16, dtype=torch.bfloat16)
    # Only the form with ids is trained, as a backward pass takes long to compile.
    leaves = [each.requires_grad_(has_lists) for each in row]

    def document(first):
        length = 150 + first
        mod = form(first, torch.arange(length, device=device))
        mask = create_block_mask(mod, 1, 1, length, length, device, 32) if has_lists else mask_from_mod(mod)
        out = flex_attention(*(each[:, :, -length:] for each in row), block_mask=mask)[:, :, first:]
        return with_gradients(out, leaves) if has_lists else out

    with options(backend="emulator"):
        assert_same_bits(document(17), document(0))


@on_each_device
@pytest.mark.parametrize("shape", [None, (), (1,), (1, 1)])
def test_an_origin_keeps_the_bits_when_a_cache_drops_keys(device, shape):
    query, key, value = operands(device, 1, 2, 200, 16, dtype=torch.bfloat16)

    def last_row(dropped, origin):
        mask = mask_from_mod(lambda b, h, q_idx, kv_idx: kv_idx + dropped >= 50, origin)
        return flex_attention(query[:, :, -1:], key[:, :, dropped:], value[:, :, dropped:], None, mask, 0.5)

    with options(backend="emulator"):
        whole = last_row(0, 0)
        assert_same_bits(last_row(37, -37 if shape is None else torch.full(shape, -37)), whole)
        assert not torch.equal(last_row(37, 0), whole)


@pytest.mark.parametrize(
    "origin", [torch.zeros(2), torch.zeros(3, dtype=int), torch.zeros(2, 12, 1, dtype=int)]
)
def test_an_origin_of_the_wrong_kind_is_refused(origin):
    with pytest.raises(ValueError, match="origin must be integers of shape"):
        flex_attention(*operands("cpu"), block_mask=mask_from_mod(causal, origin))
