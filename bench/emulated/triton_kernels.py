"""Matmul and attention kernels in Triton. Attention takes contiguous [batch, heads, length, D].

Attention's grid is (batch x heads, tiles), so that long tiles start first and every die gets as many of them.
"""

import triton
import triton.language as tl

LOG2E = tl.constexpr(1.4426950408889634)
LN2 = tl.constexpr(0.6931471805599453)


@triton.jit
def matmul(a, b, c, m, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr, SPLITS: tl.constexpr):
    """c = a b. With several splits of k, they add to c through float atomics."""
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(tl.program_id(2) * DEPTH, k, DEPTH * SPLITS):
        inner = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * k + inner[None, :], (rows < m) & (inner[None, :] < k), 0.0)
        right = tl.load(b + inner[:, None] * n + columns, (inner[:, None] < k) & (columns < n), 0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    if SPLITS == 1:
        tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))
    else:
        tl.atomic_add(c + rows * n + columns, total, (rows < m) & (columns < n), sem="relaxed")


@triton.jit
def _tile(first, ROWS: tl.constexpr, D: tl.constexpr):
    return (first + tl.arange(0, ROWS))[:, None] * D + tl.arange(0, D)[None, :]


@triton.jit
def _heads(group, length, D: tl.constexpr):
    """Where this program's query head starts, in rows, and its KV head, in elements."""
    head = tl.program_id(0)
    return head * length, head // group * length * D


@triton.jit
def _attend(out, top, total, query, k, v, rows, first, last, scale, N: tl.constexpr, MASKED: tl.constexpr):
    for start in range(first, last, N):
        offsets = _tile(tl.multiple_of(start, N), N, query.shape[1])
        scores = tl.dot(query, tl.trans(tl.load(k + offsets)))
        if MASKED:
            scores = tl.where(rows[:, None] >= start + tl.arange(0, N)[None, :], scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1) * scale)
        weights = tl.exp2(scores * scale - new_top[:, None])
        decay = tl.exp2(top - new_top)
        total = total * decay + tl.sum(weights, 1)
        out = tl.dot(weights.to(query.dtype), tl.load(v + offsets), out * decay[:, None])
        top = new_top
    return out, top, total


@triton.jit
def forward(
    q,
    k,
    v,
    o,
    lse,
    scale,
    group,
    length,
    D: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
    CAUSAL: tl.constexpr,
):
    """M queries for each program, the longest rows first. The length is a multiple of M and N."""
    head, kv = _heads(group, length, D)
    first = (tl.num_programs(1) - 1 - tl.program_id(1)) * M
    rows = first + tl.arange(0, M)
    query = tl.load(q + _tile(head + first, M, D))
    out, top, total = (
        tl.zeros((M, D), tl.float32),
        tl.full((M,), float("-inf"), tl.float32),
        tl.zeros((M,), tl.float32),
    )
    unmasked = first if CAUSAL else length
    out, top, total = _attend(
        out, top, total, query, k + kv, v + kv, rows, 0, unmasked, scale * LOG2E, N, False
    )
    if CAUSAL:
        out, top, total = _attend(
            out, top, total, query, k + kv, v + kv, rows, first, first + M, scale * LOG2E, N, True
        )
    tl.store(o + _tile(head + first, M, D), (out * (1 / total)[:, None]).to(query.dtype))
    tl.store(lse + head + rows, (top + tl.log2(total)) * LN2)


@triton.jit
def _add_to_dq(
    dq, query, dout, lse, delta, k, v, rows, first, last, scale, N: tl.constexpr, MASKED: tl.constexpr
):
    for start in range(first, last, N):
        offsets = _tile(tl.multiple_of(start, N), N, query.shape[1])
        keys = tl.load(k + offsets)
        weights = tl.exp2(tl.dot(query, tl.trans(keys)) * scale - lse[:, None])
        if MASKED:
            weights = tl.where(rows[:, None] >= start + tl.arange(0, N)[None, :], weights, 0.0)
        dscores = weights * (tl.dot(dout, tl.trans(tl.load(v + offsets))) - delta[:, None])
        dq = tl.dot(dscores.to(query.dtype), keys, dq)
    return dq


@triton.jit
def backward_dq(
    q, k, v, o, do, lse, delta, dq, scale, group, length,
    D: tl.constexpr, M: tl.constexpr, N: tl.constexpr, CAUSAL: tl.constexpr,
):  # fmt: skip
    """dQ for M queries, and their rows' sums of O dO for backward_dkdv."""
    head, kv = _heads(group, length, D)
    first = (tl.num_programs(1) - 1 - tl.program_id(1)) * M
    rows = first + tl.arange(0, M)
    own = _tile(head + first, M, D)
    query, dout = tl.load(q + own), tl.load(do + own)
    sums = tl.sum(tl.load(o + own).to(tl.float32) * dout.to(tl.float32), 1)
    tl.store(delta + head + rows, sums)
    tops = tl.load(lse + head + rows) * LOG2E
    total = tl.zeros((M, D), tl.float32)
    unmasked = first if CAUSAL else length
    total = _add_to_dq(
        total, query, dout, tops, sums, k + kv, v + kv, rows, 0, unmasked, scale * LOG2E, N, False
    )
    if CAUSAL:
        total = _add_to_dq(
            total, query, dout, tops, sums, k + kv, v + kv, rows, first, first + M, scale * LOG2E, N, True
        )
    tl.store(dq + own, (total * scale).to(query.dtype))


@triton.jit
def _add_to_dkdv(
    dk,
    dv,
    keys,
    values,
    q,
    do,
    lse,
    delta,
    columns,
    first,
    last,
    scale,
    M: tl.constexpr,
    MASKED: tl.constexpr,
):
    for start in range(first, last, M):
        rows = tl.multiple_of(start, M) + tl.arange(0, M)
        offsets = _tile(tl.multiple_of(start, M), M, keys.shape[1])
        query, dout = tl.load(q + offsets), tl.load(do + offsets)
        weights = tl.exp2(tl.dot(keys, tl.trans(query)) * scale - tl.load(lse + rows)[None, :] * LOG2E)
        if MASKED:
            weights = tl.where(rows[None, :] >= columns[:, None], weights, 0.0)
        dv = tl.dot(weights.to(keys.dtype), dout, dv)
        dscores = weights * (tl.dot(values, tl.trans(dout)) - tl.load(delta + rows)[None, :])
        dk = tl.dot(dscores.to(keys.dtype), query, dk)
    return dk, dv


@triton.jit
def backward_dkdv(
    q, k, v, do, lse, delta, dk, dv, scale, group, length,
    D: tl.constexpr, M: tl.constexpr, N: tl.constexpr, CAUSAL: tl.constexpr,
):  # fmt: skip
    """dK and dV for N keys of one KV head, summed over its query heads in order."""
    kv_head = tl.program_id(0)
    first = tl.program_id(1) * N
    columns = first + tl.arange(0, N)
    own = _tile(kv_head * length + first, N, D)
    keys, values = tl.load(k + own), tl.load(v + own)
    dkeys, dvalues = tl.zeros((N, D), tl.float32), tl.zeros((N, D), tl.float32)
    for member in range(group):
        head = (kv_head * group + member) * length
        if CAUSAL:
            dkeys, dvalues = _add_to_dkdv(
                dkeys, dvalues, keys, values, q + head * D, do + head * D, lse + head, delta + head,
                columns, first, first + N, scale * LOG2E, M, True,
            )  # fmt: skip
        dkeys, dvalues = _add_to_dkdv(
            dkeys, dvalues, keys, values, q + head * D, do + head * D, lse + head, delta + head,
            columns, first + N if CAUSAL else 0, length, scale * LOG2E, M, False,
        )  # fmt: skip
    tl.store(dk + own, (dkeys * scale).to(keys.dtype))
    tl.store(dv + own, dvalues.to(keys.dtype))
