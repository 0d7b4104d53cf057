"""FlashAttention-2's functions, against dense attention on each sequence, and flex_attention's bits."""

import itertools

import pytest
import torch

from samebits import flash_attn
from samebits.torch import flex_attention, mask_from_mod, options, varlen_attn
from tests.python.devices import on_each_device

SETTINGS = [
    {},
    dict(causal=True, softmax_scale=0.4, alibi_slopes=(4,)),
    dict(causal=True, window_size=(3, 5), softcap=1.5),
    dict(window_size=(-1, 2), alibi_slopes=(3, 4), softcap=2.0),
    dict(window_size=torch.tensor([2, -1])),
]


@pytest.fixture
def noise(device):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape).to(device)


@pytest.fixture(params=SETTINGS, ids=lambda settings: "+".join(settings))
def settings(request, noise):
    return {name: noise(*x).abs() if name == "alibi_slopes" else x for name, x in request.param.items()}


def expected(
    b, q, k, v, softmax_scale=0.25, causal=False, window_size=(-1, -1), softcap=0, alibi_slopes=None
):
    """Out and lse of sequence `b`, from tensors of [length, heads, head size]."""
    q, k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1).transpose(0, 1) for x in (q, k, v))
    scores = q @ k.mT * softmax_scale
    keys = torch.arange(k.shape[1], device=q.device)
    ahead = keys - torch.arange(len(keys) - q.shape[1], len(keys), device=q.device).unsqueeze(1)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    if alibi_slopes is not None:
        scores = scores - alibi_slopes.expand(3, 4)[b].view(4, 1, 1) * ahead.abs()
    left, right = (int(side) if side >= 0 else 999 for side in window_size)
    scores = scores.masked_fill((ahead < -left) | (ahead > (0 if causal else right)), -torch.inf)
    lse = scores.logsumexp(2).float().nan_to_num(neginf=torch.inf)
    return (torch._safe_softmax(scores, 2) @ v).transpose(0, 1).float(), lse


def assert_close(got, want, leaves=()):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=2e-5)
    if leaves:
        weights = torch.randn_like(got)
        gradients = (torch.autograd.grad(x, leaves, weights, retain_graph=True) for x in (got, want))
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=2e-4)


def integers(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


@pytest.mark.parametrize("queries, keys", [(5, 11), (11, 5)])
@on_each_device
def test_dense(queries, keys, settings, noise):
    q, kv = noise(3, queries, 4, 16).requires_grad_(), noise(3, keys, 2, 2, 16).requires_grad_()
    out, lse, _ = flash_attn.flash_attn_func(q, *kv.unbind(2), **settings, return_attn_probs=True)
    want = [expected(b, q[b], *kv[b].unbind(1), **settings) for b in range(3)]
    assert_close(out, torch.stack([each[0] for each in want]), (q, kv))
    assert_close(lse, torch.stack([each[1] for each in want]))
    assert out.is_contiguous() and torch.equal(flash_attn.flash_attn_kvpacked_func(q, kv, **settings), out)


@on_each_device
def test_packed_and_paged(settings, noise, device):
    q, kv = noise(12, 4, 16).requires_grad_(), noise(15, 2, 2, 16).requires_grad_()
    starts = [0, 7, 7, 12], [0, 4, 8, 15]
    tables = *(integers(each, device) for each in starts), 7, 7
    out = flash_attn.flash_attn_varlen_func(q, *kv.unbind(1), *tables, **settings)
    spans = zip(*map(itertools.pairwise, starts), strict=True)
    want = [
        expected(b, q[slice(*i)], *kv[slice(*j)].unbind(1), **settings)[0] for b, (i, j) in enumerate(spans)
    ]
    assert_close(out, torch.cat(want), (q, kv))
    assert torch.equal(flash_attn.flash_attn_varlen_kvpacked_func(q, kv, *tables, **settings), out)
    with torch.no_grad():
        pages = torch.cat([kv, kv[:1] * torch.nan]).view(4, 4, 2, 2, 16).flip(0).unbind(2)
        table = integers([[3, -1], [2, 99], [1, 0]], device)
        assert_close(
            flash_attn.flash_attn_varlen_func(q, *pages, *tables, **settings, block_table=table), out
        )


@on_each_device
def test_pytorchs_varlen_attn(noise, device):
    varlen = pytest.importorskip("torch.nn.attention.varlen", reason="this PyTorch has no varlen_attn")
    q, kv = noise(7, 4, 16).requires_grad_(), noise(12, 2, 2, 16).requires_grad_()
    starts = integers([0, 2, 7], device), integers([0, 4, 12], device)
    settings = dict(window_size=(3, 0), return_aux=varlen.AuxRequest(lse=True), enable_gqa=True)

    def check(got, ends, leaves=()):
        parts = (q[:2], kv[: ends[0]]), (q[2:], kv[4 : ends[1]])
        outs, lses = zip(*(expected(0, x, *y.unbind(1), window_size=(3, 0)) for x, y in parts), strict=True)
        assert_close(got[0], torch.cat(outs), leaves)
        assert_close(got[1], torch.cat(lses, 1))

    check(varlen_attn(q, *kv.unbind(1), *starts, 5, 8, **settings), (4, 12), (q, kv))
    settings["seqused_k"], table = integers([3, 6], device), integers([[0, 9], [1, 2]], device)
    with torch.no_grad():
        check(varlen_attn(q, *kv.unbind(1), *starts, 5, 8, **settings), (3, 10))
        pages = kv.view(3, 4, 2, 2, 16).unbind(2)
        check(varlen_attn(q, *pages, starts[0], None, 5, 8, **settings, block_table=table), (3, 10))
    with pytest.raises(ValueError, match="enable_gqa"):
        varlen_attn(q, *kv.unbind(1), *starts, 5, 8, enable_gqa=False)


@on_each_device
def test_qkvpacked(noise, device):
    qkv = noise(2, 6, 3, 4, 16).requires_grad_()
    want = torch.stack([expected(0, *each.unbind(1), causal=True)[0] for each in qkv])
    assert_close(flash_attn.flash_attn_qkvpacked_func(qkv, causal=True), want, (qkv,))
    out = flash_attn.flash_attn_varlen_qkvpacked_func(
        qkv.flatten(0, 1), integers([0, 6, 12], device), 6, causal=True
    )
    assert_close(out, want.flatten(0, 1), (qkv,))


def turned(x, angles, interleaved):
    """Each pair of the first 8 elements is a complex number."""
    order = [0, 1, 2, 3, 4, 5, 6, 7] if interleaved else [0, 4, 1, 5, 2, 6, 3, 7]
    pairs = torch.view_as_complex(x[..., order].unflatten(2, (4, 2)).contiguous())
    result = x.clone()
    result[..., order] = torch.view_as_real(pairs * torch.exp(1j * angles).unsqueeze(1)).flatten(2)
    return result


@pytest.mark.parametrize("storage", ["rows", "cache_batch_idx", "block_table"])
@on_each_device
def test_kvcache_appends_rotates_and_attends(storage, settings, noise, device):
    q, k, v, angles = noise(3, 2, 4, 16), noise(3, 2, 2, 16), noise(3, 2, 2, 16), noise(12, 4)
    caches, lengths, pads, rows = noise(2, 4, 12, 2, 16), [10, 0, 7], [0, 0, 0], [0, 1, 2]
    given, interleaved, more = caches.clone(), storage == "rows", {}
    if storage == "cache_batch_idx":
        pads, rows = [3, 0, 6], [3, 0, 1]
        more = dict(cache_batch_idx=integers(rows, device), cache_leftpad=integers(pads, device))
    elif storage == "block_table":
        given = caches.view(2, 12, 4, 2, 16).flip(1)
        more = dict(block_table=11 - integers(list(range(9)), device).view(3, 3))
    out, lse = flash_attn.flash_attn_with_kvcache(
        *(q, *given, k, v, angles.cos(), angles.sin(), integers(lengths, device)),
        **dict(rotary_interleaved=interleaved, return_softmax_lse=True, **more, **settings),
    )
    for b, (row, pad, length) in enumerate(zip(rows, pads, lengths, strict=True)):
        new = slice(length, length + 2)
        caches[0, row, new], caches[1, row, new] = turned(k[b], angles[new], interleaved), v[b]
        query = turned(q[b], angles[new][: 2 if settings else 1], interleaved)
        assert_close((out[b], lse[b]), expected(b, query, *caches[:, row, pad : length + 2], **settings))
    assert_close(given.flip(1).view(caches.shape) if storage == "block_table" else given, caches)


@on_each_device
def test_kvcache_with_one_length_or_none(noise):
    q, caches = noise(2, 1, 4, 16), noise(2, 2, 9, 2, 16)
    for length in 5, None:
        want = flash_attn.flash_attn_func(q, *caches[:, :, :length])
        assert_close(flash_attn.flash_attn_with_kvcache(q, *caches, cache_seqlens=length), want)


@pytest.mark.parametrize(
    "lengths, table", [([3, 8], [0, 1]), ([3, -1], [0, 1]), ([3, 3], [0, 2]), ([3, 3], [0, -1])]
)
def test_an_append_that_does_not_fit_changes_nothing(lengths, table):
    q, caches = torch.randn(2, 1, 2, 16), torch.randn(2, 2, 8, 2, 16)
    given, lengths, table = caches.clone(), integers(lengths, "cpu"), integers(table, "cpu")
    with pytest.raises(ValueError, match="cache_seqlens|block_table"):
        flash_attn.flash_attn_with_kvcache(q, *given, q, q, cache_seqlens=lengths, cache_batch_idx=table)
    assert torch.equal(given, caches)


def test_refusals():
    q, starts = torch.randn(1, 4, 2, 16, requires_grad=True), integers([0, 4], "cpu")
    with pytest.raises(NotImplementedError, match="no return_attn_probs with dropout"):
        flash_attn.flash_attn_func(q, q, q, 0.1, return_attn_probs=True)
    paged = flash_attn.flash_attn_varlen_func(q[0], q, q, starts, starts, 4, 4, block_table=starts[None, :1])
    with pytest.raises(NotImplementedError, match="gradient through a block_table"):
        paged.sum().backward()
    with pytest.raises(ValueError, match="rotary_cos and rotary_sin need them"):
        flash_attn.flash_attn_with_kvcache(q, q, q, rotary_cos=q, rotary_sin=q)
    with pytest.raises(ValueError, match="cu_seqlens_q"):
        flash_attn.flash_attn_varlen_func(q[0], q[0], q[0], starts * 2, starts, 4, 4)
    with pytest.raises(ValueError, match="needs 3 before its heads"):
        flash_attn.flash_attn_qkvpacked_func(q[None])


def test_under_compile():
    q, starts = torch.randn(9, 2, 16, requires_grad=True), integers([0, 4, 9], "cpu")

    def run(q):
        return flash_attn.flash_attn_varlen_func(
            q, q, q, starts, starts, 5, 5, window_size=(2, 0), softcap=2.0
        )

    assert_close(torch.compile(run, backend="aot_eager", fullgraph=True)(q), run(q), (q,))


@pytest.mark.parametrize("cap, has_slopes", [(3.0, False), (0.0, True), (0.7, True)])
@pytest.mark.parametrize("causal", [False, True])
@on_each_device
def test_each_score_rounds_as_in_flex_attention(noise, cap, has_slopes, causal):
    """lse shows a score's last bit, which `out` mostly rounds away."""
    q, k, v = noise(3, 1, 40, 2, 32).bfloat16()
    slopes = noise(2).abs() / 10 if has_slopes else None

    def score_mod(score, b, h, i, j):
        score = cap * torch.tanh(score / cap) if cap else score
        return score + slopes[h] * (j - i if causal else -(i - j).abs()) if has_slopes else score

    mask = mask_from_mod(lambda b, h, i, j: i >= j) if causal else None
    settings = dict(causal=causal, softcap=cap, alibi_slopes=slopes, return_attn_probs=True)
    with options(backend="emulator"):
        _, want = flex_attention(*(x.transpose(1, 2) for x in (q, k, v)), score_mod, mask, return_lse=True)
        assert torch.equal(flash_attn.flash_attn_func(q, k, v, **settings)[1], want)


@on_each_device
def test_the_bits_are_flex_attentions(noise, device):
    q, k, v = (noise(1, 144, heads, 32).bfloat16() for heads in (2, 1, 1))
    settings, cap = dict(causal=True, window_size=(99, 0), softcap=3.0), 3.0
    starts, table = integers([0, 5, 149], device), integers([list(range(8, -1, -1))], device)
    with options(backend="emulator"):
        want = flex_attention(
            *(x.transpose(1, 2) for x in (q, k, v)),
            lambda s, b, h, i, j: cap * torch.tanh(s / cap),
            mask_from_mod(lambda b, h, i, j: (i >= j) & (i - j < 100)),
            enable_gqa=True,
        ).transpose(1, 2)
        packed = [torch.cat([x[0, -5:], x[0]]) for x in (q, k, v)]
        out = flash_attn.flash_attn_varlen_func(*packed, starts, starts, 144, 144, **settings)
        assert torch.equal(out[5:], want[0])
        pages = [x.view(9, 16, 1, 32).flip(0) for x in (k, v)]
        out = flash_attn.flash_attn_with_kvcache(q[:, -1:], *pages, block_table=table, **settings)
        assert torch.equal(out, want[:, -1:])
        padded = [x[None] for x in packed[1:]]
        out = flash_attn.flash_attn_with_kvcache(q[:, -1:], *padded, cache_leftpad=starts[1:2], **settings)
        assert torch.equal(out, want[:, -1:])
