"""Attention, in memory that grows with the length and not with its square."""

from typing import Any

import tilecast as tc
from tilecast.kernels.operands import Array, require_floats, require_shape, result, working_type

_LONG, _FEW, _SHARES = 4096, 64, 16


@tc.kernel(fast_math=True)
def attention(
    q: Array, k: Array, v: Array, causal: bool = False, scale: float | None = None, out: Array | None = None
) -> Array:
    """`softmax(q @ k.T * scale) @ v` on [batch, heads, length, dim]. `scale` defaults to `dim ** -0.5`.

    K and V may have another length, and fewer heads, each shared by a run of neighbouring query heads. With `causal`,
    the queries are the last positions of the sequence, as when decoding from a cache: the last query sees every key.
    """
    require_floats(q=q, k=k, v=v)
    assert q.ndim == k.ndim == v.ndim == 4, "q, k and v must each have four axes: batch, heads, length and dim"
    (batches, heads, m, d), (shared_heads, n), width = q.shape, k.shape[1:3], v.shape[3]
    require_shape("k", k, (batches, shared_heads, n, d))
    require_shape("v", v, (batches, shared_heads, n, width))
    assert n > 0, "attention needs at least one key"
    assert shared_heads > 0 and heads % shared_heads == 0, f"q's {heads} heads cannot share k's {shared_heads} evenly"
    assert not causal or m <= n, f"causal attention needs a key for each query, but has {n} for {m}"
    y = result(out, (batches, heads, m, width), q.dtype)
    scale = tc.static(d) ** -0.5 if scale is None else scale
    if m != 1:
        _attend(q, k, v, y, causal, scale)
        return y
    # One query sees every key, so the heads that share keys can be the rows of one product, and read them once.
    rows = (batches, shared_heads, heads // shared_heads)
    q, outputs = q.reshape((*rows, d)), y.reshape((*rows, width))
    if n >= _LONG and batches * shared_heads < _FEW:
        _attend_in_shares(q, k, v, outputs, scale)
    else:
        _attend(q, k, v, outputs, False, scale)
    return y


def _attend(q: Array, k: Array, v: Array, y: Array, causal: bool, scale: float) -> None:
    (batches, heads, m, _), (shared_heads, n) = y.shape, k.shape[1:3]
    group = 1 if heads == shared_heads else heads // shared_heads
    past = n - m if causal and n != m else 0
    for b, h, i in tc.grid(tc.each(batches), tc.each(heads), m):
        keys = tc.tiles(i.stop + past if causal else n)
        _, total, acc = _weigh(q[b, h, i, :], k, v, (b, h // group, i), keys, scale, past if causal else None)
        y[b, h, i, :] = acc / total[:, None]


def _attend_in_shares(q: Array, k: Array, v: Array, y: Array, scale: float) -> None:
    """Too few programs to fill a GPU each take a share of the keys, and a second grid joins the shares."""
    (batches, heads, m, width), n = y.shape, k.shape[2]
    dtype, length = working_type(tc.result_type(q.dtype, k.dtype)), n // _SHARES
    sums, logs = tc.empty((batches, heads, _SHARES, m, width), dtype), tc.empty((batches, heads, _SHARES, m), dtype)
    for b, h, share, i in tc.grid(tc.each(batches), tc.each(heads), tc.each(_SHARES), m):
        keys = tc.tiles(share * length, n if share == _SHARES - 1 else (share + 1) * length)
        top, total, acc = _weigh(q[b, h, i, :], k, v, (b, h, i), keys, scale, None)
        sums[b, h, share, i, :], logs[b, h, share, i] = acc / total[:, None], top + tc.log(total)
    for b, h, row in tc.grid(tc.each(batches), tc.each(heads), tc.each(m)):
        weight = tc.exp(logs[b, h, :, row] - tc.max(logs[b, h, :, row]))
        y[b, h, row, :] = tc.sum(weight[:, None] * sums[b, h, :, row, :], axis=0) / tc.sum(weight)


def _weigh(
    query: Array, k: Array, v: Array, place: tuple[Any, ...], keys: Any, scale: float, past: int | None
) -> tuple[Array, Array, Array]:
    """Each row's top score, its sum of weights relative to that, and its weighted sum of values."""
    (b, h, i), dtype = place, working_type(tc.result_type(query.dtype, k.dtype))
    top = tc.full((i,), -tc.inf, dtype)
    total = tc.zeros((i,), dtype)
    acc = tc.zeros((i, v.shape[3]), dtype)
    for j in keys:
        score = query @ k[b, h, j, :].T * scale
        if past is not None:
            score = tc.where(i.index[:, None] + past >= j.index[None, :], score, -tc.inf)
        new_top = tc.maximum(top, tc.max(score, axis=1))
        weight = tc.exp(score - new_top[:, None])
        decay = tc.exp(top - new_top)
        total = total * decay + tc.sum(weight, axis=1)
        acc = acc * decay[:, None] + weight.astype(v.dtype) @ v[b, h, j, :]
        top = new_top
    return top, total, acc
