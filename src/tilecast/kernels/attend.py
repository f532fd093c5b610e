"""Attention, in memory that grows with the length and not with its square."""

import tilecast as tc
from tilecast.kernels.operands import Array, require_floats, require_shape, result, working_type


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
    if m == 1 and heads != shared_heads:
        # One query sees every key, so the heads that share keys can be the rows of one product, and read them once.
        rows = (batches, shared_heads, heads // shared_heads)
        _attend(q.reshape((*rows, d)), k, v, y.reshape((*rows, width)), False, scale)
    else:
        _attend(q, k, v, y, causal, scale)
    return y


def _attend(q: Array, k: Array, v: Array, y: Array, causal: bool, scale: float) -> None:
    (batches, heads, m, width), (shared_heads, n) = y.shape, k.shape[1:3]
    dtype = working_type(tc.result_type(q.dtype, k.dtype))
    group = 1 if heads == shared_heads else heads // shared_heads
    past = n - m if causal and n != m else 0
    for b, h, i in tc.grid(tc.each(batches), tc.each(heads), m):
        query, shared = q[b, h, i, :], h // group
        top = tc.full((i,), -tc.inf, dtype)
        total = tc.zeros((i,), dtype)
        acc = tc.zeros((i, width), dtype)
        for j in tc.tiles(i.stop + past if causal else n):
            score = query @ k[b, shared, j, :].T * scale
            if causal:
                score = tc.where(i.index[:, None] + past >= j.index[None, :], score, -tc.inf)
            new_top = tc.maximum(top, tc.max(score, axis=1))
            weight = tc.exp(score - new_top[:, None])
            decay = tc.exp(top - new_top)
            total = total * decay + tc.sum(weight, axis=1)
            acc = acc * decay[:, None] + weight.astype(v.dtype) @ v[b, shared, j, :]
            top = new_top
        y[b, h, i, :] = acc / total[:, None]
